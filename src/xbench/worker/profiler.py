"""One profile of a started cell, from several passes under its backend's profiler."""

from collections import Counter, defaultdict
from dataclasses import replace

from xbench.backends.base import Kernel, Profiling, Unsupported
from xbench.harness.timer import Run, timed
from xbench.protocol.messages import Profiled, TakeProfile
from xbench.workloads.compared import ComparedWorkload

PROFILED_MS, FEWEST_PASSES, MOST_PASSES = 1000, 4, 20


def profile(workload: ComparedWorkload, request: TakeProfile) -> Profiled:
    walls_ms: list[float] = []

    def load() -> Run:
        run = workload.load_for_profile()

        def timed_run() -> object:
            ns, result = timed(run)
            walls_ms.append(ns / 1e6)
            return result

        return timed_run

    count = min(max(round(PROFILED_MS / request.ms), FEWEST_PASSES), MOST_PASSES)
    restore = workload.restore or (lambda: None)
    task = Profiling(load, count, request.stem, restore, workload.named_modules())
    passes = list(workload.backend.profile(task))
    if not (kernels := _typical(passes)):
        raise Unsupported("its profiler saw no work")
    if all(kernel.kind != "overhead" for kernel in kernels):
        # The overhead is the smaller of two upper bounds: a pass's gaps, which the profiler adds
        # to, and what the kernels leave of the cell's time, which a slow spell adds to.
        pairs = zip(reversed(walls_ms), reversed(passes), strict=False)  # warm-ups have no pass
        gap_ms = min((wall_ms - _total_ms(one_pass) for wall_ms, one_pass in pairs), default=0)
        overhead_ms = min(gap_ms, request.ms - _total_ms(kernels))
        if overhead_ms > 0:
            kernels.append(Kernel("outside its kernels", float(overhead_ms), kind="overhead"))
    return Profiled(kernels)


def _total_ms(kernels: list[Kernel]) -> float:
    return sum(kernel.ms for kernel in kernels)


def _typical(passes: list[list[Kernel]]) -> list[Kernel]:
    """Each kernel with the lower quartile of its times, as other programs only ever add to one."""
    # By the kernel without its time, and by which of its calls in a pass this is.
    times: dict[tuple[Kernel, int], list[float]] = defaultdict(list)
    for kernels in passes:
        calls: Counter[Kernel] = Counter()
        for kernel in kernels:
            untimed = replace(kernel, ms=0, nodes=tuple(kernel.nodes))
            calls[untimed] += 1
            times[untimed, calls[untimed]].append(float(kernel.ms))
    typical = []
    for (kernel, _), kernel_times in times.items():
        absences = len(passes) - len(kernel_times)
        ms = max(0.0, sorted(kernel_times + [0.0] * absences)[len(passes) // 4])
        if ms or not absences:  # a kernel too short to time still tells what was fused
            typical.append(replace(kernel, ms=ms))
    return typical if _total_ms(typical) else []

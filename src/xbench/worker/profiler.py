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
        gap_ms = min((ms - sum(kernel.ms for kernel in own) for ms, own in pairs), default=0)
        if (rest_ms := min(gap_ms, request.ms - sum(kernel.ms for kernel in kernels))) > 0:
            kernels.append(Kernel("outside its kernels", float(rest_ms), kind="overhead"))
    return Profiled(kernels)


def _typical(passes: list[list[Kernel]]) -> list[Kernel]:
    """Each kernel with the lower quartile of its times, as other programs only ever add to one."""
    times: dict[tuple[Kernel, int], list[float]] = defaultdict(list)
    for kernels in passes:
        seen: Counter[Kernel] = Counter()
        for kernel in kernels:
            same = replace(kernel, ms=0, nodes=tuple(kernel.nodes))
            seen[same] += 1
            times[same, seen[same]].append(float(kernel.ms))
    found = []
    for (kernel, _), own in times.items():
        in_each_pass = sorted(own + [0.0] * (len(passes) - len(own)))
        ms = max(0.0, in_each_pass[len(passes) // 4])
        if ms or len(own) == len(passes):  # a kernel too short to time still tells what was fused
            found.append(replace(kernel, ms=ms))
    return found if any(kernel.ms for kernel in found) else []

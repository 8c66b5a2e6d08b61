"""Take samples of one workload."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import astuple, dataclass
from operator import mul, sub
from statistics import fmean, median
from time import process_time_ns

from xbench.backends.base import Tensor
from xbench.harness import system
from xbench.harness.timer import now_ns, run_ns, timed
from xbench.protocol.messages import Calibration, Samples
from xbench.worker.threads import Threads, waiting_share
from xbench.workloads.base import Workload

SAMPLE_NS = 3e6  # long beside the sync, short beside another program's turn on a core
READING_NS = 50e3  # shorter runs are timed several at once, to hide the timer's own cost

# After a switch the caches hold another cell's data, and a last-level cache admits new data
# slowly: times keep falling over some ten passes through it.
WAKING_NS, REFILL_LAYERS, REFILL_BYTES_PER_NS = 1.5e6, 12, 2
SELF_WARMING_NS = 10e6  # a run this long does not notice waking up

STRAY_FAULTS = 8  # in a sample
HARMLESS_GROWTH = 256 << 10  # bytes of heap, in a sample
OWN_ROOM = 1.1  # free heap beyond this many times what a run leaves is from other work
MOST_RETAKES, RETAKE_NS = 12, 1e9  # in each round
OVERRUN = 2  # a disturbed visit ends after this many times its length
CHECKING_SHARE = 0.05  # of the sampling time


@dataclass(frozen=True)
class _Cost:
    faults: int
    kernel_ns: float
    cpu_ns: float

    @classmethod
    def so_far(cls) -> _Cost:
        return cls(system.page_faults(), system.kernel_ns(), process_time_ns())

    def __sub__(self, other: _Cost) -> _Cost:
        return _Cost(*map(sub, astuple(self), astuple(other)))


class Sampler:
    def __init__(
        self, workload: Workload, calibration: Calibration, block: bool, cache_bytes: int
    ) -> None:
        self.workload = workload
        self._run, self._warm_run = workload.runs(calibration, cache_bytes)
        self._sync = workload.sync
        self._restore = workload.restore or (lambda: None)
        self._block = block and not calibration.lazy
        self._layers = calibration.piece_layers or workload.depth
        self._restore_ns = timed(self._restore)[0] if workload.restore else 0
        self._own_free_bytes = self._heap_end = 0
        self._restore()
        self._sync(self._warm_run())  # a first call compiles, tunes and grows the heap
        system.fill_small_bins()
        self._fastest_ns = self._mean_ns = calibration.run_ms * 1e6 * self._layers / workload.depth
        self._refill_ns = min(workload.bytes, cache_bytes) / REFILL_BYTES_PER_NS
        self._retakes = MOST_RETAKES
        self._check_debt_ns = 0.0  # spent on checks, beyond their share of the sampling time

    def warm_up(self) -> None:
        if self.workload.backend.settings.allocator == "settled":
            self._forget_other_work()
        if self._fastest_ns > max(SELF_WARMING_NS, 10 * self._refill_ns):
            return
        refill_ns = min(self._refill_ns, REFILL_LAYERS * self._fastest_ns / self._layers)
        until = now_ns() + max(WAKING_NS, refill_ns)
        while now_ns() < until:
            self._restore()
            self._sync(self._warm_run())

    def _forget_other_work(self) -> None:
        """A check or another cell may have left the heap roomier than this cell's runs would."""
        if system.free_heap_bytes() >= max(system.LARGE_BLOCK, OWN_ROOM * self._own_free_bytes):
            system.discard_free_heap()
            self._restore()
            self._sync(self._warm_run())
            self._own_free_bytes = system.free_heap_bytes()

    def sample(self, seconds: float, fewest: int, threads: Threads) -> Samples:
        """Samples of the same number of runs."""
        runs_per_reading, readings = self._shape_of_sample()
        samples: list[list[float]] = []
        waits: list[float] = []
        # Ending on the clock would often end on a slow call, and so fall in step with a rhythm.
        reading_ns = self._mean_ns * runs_per_reading + self._restore_ns
        wanted = round(seconds * 1e9 / (reading_ns * readings))
        costs: list[_Cost] = []
        start = now_ns()
        is_last = False
        self._heap_end = max(self._heap_end, system.heap_end())
        while not (is_last and len(samples) >= fewest):
            enough = len(samples) + 1 >= wanted or now_ns() - start > OVERRUN * seconds * 1e9
            is_last = enough and len(samples) + 1 >= fewest
            check = is_last and self._check_debt_ns <= 0
            usage_before = threads.usage()
            began = now_ns()
            self._cost_before = _Cost.so_far()
            times = self._readings(runs_per_reading, readings, check)
            cost = _Cost.so_far() - self._cost_before
            wall_ns = now_ns() - began
            waited = waiting_share(usage_before, threads.usage(), wall_ns, len(threads.cores))
            if self._heap_grew() and self._retakes > 0:  # it grows by fits, and then settles
                sample_ns = sum(times) * runs_per_reading
                self._retakes -= max(1, int(MOST_RETAKES * sample_ns / RETAKE_NS))
            else:
                samples.append(times)
                waits.append(waited)
                costs.append(cost)
        self._check_debt_ns -= CHECKING_SHARE * (now_ns() - start)
        fastest_ns, fastest_waited = min(zip(map(median, samples), waits, strict=True))
        self._fastest_ns = min(self._fastest_ns, fastest_ns)
        means = list(map(fmean, samples))
        mean_ns = fmean(means)
        self._mean_ns = (self._mean_ns + mean_ns) / 2
        to_ms = self.workload.depth / self._layers / 1e6
        return Samples(
            runs=runs_per_reading * readings,
            ms=[float(f"{median(times) * to_ms:.6g}") for times in samples],
            mean_ms=mean_ns * to_ms,
            waited=sum(map(mul, waits, means)) / sum(means),
            fastest_waited=fastest_waited,
            fault_share=_fault_share(costs),
        )

    def _shape_of_sample(self) -> tuple[int, int]:
        """The runs in each reading of the clock, and an odd count of readings in each sample."""
        runs = max(1, round((SAMPLE_NS if self._block else READING_NS) / self._fastest_ns))
        runs = 1 if self.workload.restore else runs
        return runs, int(SAMPLE_NS / (runs * self._fastest_ns + self._restore_ns)) | 1

    def _readings(self, runs: int, count: int, check: bool) -> list[float]:
        """Each reading's ns for one run. With `check`, the very last result is verified."""
        run, sync, block, times = self._run, self._sync, self._block, []
        for left in reversed(range(count)):
            if self.workload.restore:
                self._unaccounted(self.workload.restore)
            times.append(
                run_ns(run, sync, runs, block, self._check if check and not left else None)
            )
        return times

    def _heap_grew(self) -> bool:
        before = self._heap_end
        self._heap_end = max(before, system.heap_end())
        return self._heap_end - before > HARMLESS_GROWTH

    def _check(self, result: Tensor) -> None:
        self._check_debt_ns += timed(self._unaccounted, lambda: self.workload.verify(result))[0]

    def _unaccounted(self, work: Callable[[], None]) -> None:
        """Does work whose page faults, and the heap that it takes, are not the cell's."""
        before = _Cost.so_far()
        work()
        self._cost_before -= before - _Cost.so_far()
        self._heap_end = max(self._heap_end, system.heap_end())


def _fault_share(costs: list[_Cost]) -> float:
    """The kernel's share of the CPU time. Without page faults, that is threads that wait."""
    cpu_ns = sum(cost.cpu_ns for cost in costs)
    if min(cost.faults for cost in costs) <= STRAY_FAULTS or not cpu_ns:
        return 0.0
    return min(1.0, sum(cost.kernel_ns for cost in costs) / cpu_ns)

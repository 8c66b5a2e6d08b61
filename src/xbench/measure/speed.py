"""How fast the host was during a window, beside how fast it has lately been.

A slow spell that fills a window cannot be seen in the window's own samples. This only labels such
a window, and keeps it from stopping early. It never changes a time or an interval.
"""

from collections.abc import Sequence
from statistics import fmean, median

from xbench.runtime.host import Host
from xbench.runtime.probe import Reading

HELD_READINGS = 15  # one reading can catch a burst of speed too short for any operator
SLOW = 1.3
PARALLEL_CORES = 1.5


def held(times: Sequence[float]) -> float:
    """The fastest time that lasted: the best median of readings in a row."""
    starts = range(max(1, len(times) - HELD_READINGS + 1))
    return min(median(times[start : start + HELD_READINGS]) for start in starts)


class HostSpeed:
    def __init__(self, host: Host, cpu_threads: int) -> None:
        """With no threads on the CPU, the host only launches a card's work and is never slow."""
        self.readings: list[Reading] = []
        self._busy_cores: list[float] = []
        self._host, self._threads = host, cpu_threads

    def read(self, busy_cores: float) -> None:
        """Call this after each visit, with the number of cores that it kept busy."""
        self._busy_cores.append(busy_cores)
        self.readings.append(self._host.probe(max(1, self._threads)))

    def _probe(self) -> tuple[int, list[float]]:
        """The threads and the times of the probe that is most like the work.

        A hypervisor may park an idle virtual core on a busy one's physical core. A probe of both
        then slows itself, while serial work runs at full speed.
        """
        if self._threads > 1 and median(self._busy_cores) > PARALLEL_CORES:
            return self._threads, [reading.probe_ms for reading in self.readings]
        return 1, [reading.reference_ms for reading in self.readings]

    @property
    def _can_tell(self) -> bool:
        return self._threads > 0 and len(self.readings) >= HELD_READINGS

    @property
    def slowness(self) -> float:
        """The probe's time in this window, over its best time of the past day."""
        if not self._can_tell:
            return 1.0
        threads, times = self._probe()
        return max(1.0, held(times) / self._host.best_probe_ms(threads))

    @property
    def is_slow(self) -> bool:
        return self.slowness > SLOW

    @property
    def slow_share(self) -> float:
        if not self._can_tell:
            return 0.0
        _, times = self._probe()
        best_ms = held(times) / self.slowness
        return fmean(ms > SLOW * best_ms for ms in times)

    def remember(self) -> None:
        if self._can_tell:
            threads, times = self._probe()
            self._host.remember_probe_ms(threads, held(times))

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


def held(times: Sequence[float]) -> float:
    """The fastest time that lasted: the best median of readings in a row."""
    starts = range(max(1, len(times) - HELD_READINGS + 1))
    return min(median(times[start : start + HELD_READINGS]) for start in starts)


class HostSpeed:
    def __init__(self, host: Host, cpu_threads: int) -> None:
        """With no threads on the CPU, the host only launches a card's work and is never slow."""
        self.readings: list[Reading] = []
        self._host, self._threads = host, cpu_threads
        self._lately_ms = host.best_probe_ms(cpu_threads)

    def read(self) -> None:
        self.readings.append(self._host.probe(max(1, self._threads)))

    @property
    def _held_ms(self) -> float | None:
        if not self._threads or len(self.readings) < HELD_READINGS:
            return None
        return held([reading.probe_ms for reading in self.readings])

    @property
    def slowness(self) -> float:
        """The probe's time in this window, over its best time of the past day."""
        return max(1.0, (self._held_ms or 0) / self._lately_ms)

    @property
    def is_slow(self) -> bool:
        return self.slowness > SLOW

    @property
    def slow_share(self) -> float:
        if not self._held_ms:
            return 0.0
        best_ms = min(self._held_ms, self._lately_ms)
        return fmean(reading.probe_ms > SLOW * best_ms for reading in self.readings)

    def remember(self) -> None:
        if self._held_ms:
            self._host.remember_probe_ms(self._threads, self._held_ms)

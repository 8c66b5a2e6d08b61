"""The seam between measuring and the real machine: its clock, its processes and its speed.

The tests put a simulated Host in its place, and run whole commands on that.
"""

from __future__ import annotations

from collections.abc import Iterable

from xbench.measure.host import history
from xbench.measure.host.clock import Clock
from xbench.measure.host.neighbours import Neighbours, free_cores
from xbench.measure.host.probe import SpeedProbe, serial_ms
from xbench.measure.host.processes import Worker
from xbench.worker.protocol import Load

BOOST = 1.10  # a core's clock may briefly rise by this much above the speed that it can hold


class Host:
    def __init__(self) -> None:
        self.clock = Clock()
        self._probe = SpeedProbe()

    def start_worker(self, python: str, variables: dict[str, str], load: Load) -> Worker:
        return Worker(python, variables, load, self.clock)

    def free_cores(self, wanted: int) -> list[int] | None:
        return free_cores(wanted)

    def watch_neighbours(self, own: Iterable[int]) -> Neighbours:
        return Neighbours(own)

    def probe_ms(self, threads: int) -> float:
        return self._probe.ms(threads)

    def serial_probe_ms(self) -> float:
        return serial_ms()

    def usual_probe_ms(self, threads: int) -> float:
        """The probe's time at full speed, as recent windows saw it, or single fast sums show."""
        return min(history.usual(threads), BOOST * self._probe.glimpsed_ms(threads))

    def remember_probe_ms(self, threads: int, ms: float) -> None:
        history.add(threads, ms)

    def close(self) -> None:
        self._probe.close()

"""The seam between measuring and the real machine: its clock, its processes and its speed.

The tests put a simulated Host in its place, and run whole commands on that.
"""

from __future__ import annotations

from collections.abc import Iterable

from xbench.runtime.host import history
from xbench.runtime.host.cards import Card, find_card
from xbench.runtime.host.clock import Clock
from xbench.runtime.host.neighbours import Neighbours, free_cores
from xbench.runtime.host.probe import Reading, SpeedProbe
from xbench.runtime.host.processes import Worker
from xbench.worker.protocol import Load


class Host:
    def __init__(self) -> None:
        self.clock = Clock()
        self._probe = SpeedProbe()

    def start_worker(self, python: str, variables: dict[str, str], load: Load) -> Worker:
        return Worker(python, variables, load, self.clock)

    def find_card(self, device: str, name: str | None, variables: dict[str, str]) -> Card | None:
        return find_card(device, name, variables)

    def free_cores(self, wanted: int) -> list[int] | None:
        return free_cores(wanted)

    def watch_neighbours(self, own: Iterable[int]) -> Neighbours:
        return Neighbours(own)

    def probe(self, threads: int) -> Reading:
        return self._probe.measure(threads)

    def best_probe_ms(self, threads: int) -> float:
        return history.best_ms(threads)

    def remember_probe_ms(self, threads: int, ms: float) -> None:
        history.add(threads, ms)

    def close(self) -> None:
        self._probe.close()

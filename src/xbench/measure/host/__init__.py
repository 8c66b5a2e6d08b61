"""The seam between measuring and the real machine: its clock, its processes and its speed.

The tests put a simulated Host in its place, and run whole commands on that.
"""

from __future__ import annotations

from collections.abc import Iterable

from xbench.measure.host import history
from xbench.measure.host.cards import Card, find_card
from xbench.measure.host.clock import Clock
from xbench.measure.host.neighbours import Neighbours, free_cores
from xbench.measure.host.probe import SpeedProbe, serial_ms
from xbench.measure.host.processes import Worker
from xbench.measure.samples import Probe
from xbench.worker.protocol import Load

BOOST = 1.10  # a core's clock may briefly rise by this much above the speed that it can hold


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

    def probe(self, threads: int) -> Probe:
        return self._probe.measure(threads)

    def serial_probe_ms(self) -> float:
        return serial_ms()

    def usual_probe(self, threads: int) -> Probe:
        """The probe at full speed, as recent windows saw it, or as single fast sums show it."""
        compute_ms, transfer_ms, _ = history.usual(threads)
        return Probe(min(compute_ms, BOOST * self._probe.glimpsed_ms(threads)), transfer_ms)

    def remember_probe(self, threads: int, fastest: Probe) -> None:
        history.add(threads, fastest)

    def waited_in_vain(self, threads: int) -> bool:
        """Whether the last window, perhaps another command's, ended without full speed."""
        return history.waited_in_vain(threads)

    def note_wait(self, threads: int, in_vain: bool) -> None:
        history.note_wait(threads, in_vain)

    def close(self) -> None:
        self._probe.close()

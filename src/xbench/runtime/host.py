"""The seam between measuring and the real machine: its clock, its processes and its speed.

The tests put a simulated Host in its place, and run whole commands on that.
"""

from xbench.protocol.messages import Load
from xbench.runtime import cards, neighbours
from xbench.runtime.connection import Clock
from xbench.runtime.probe import Reading, SpeedProbe, best_ms, remember
from xbench.runtime.processes import Worker


class Host:
    find_card = staticmethod(cards.find_card)
    free_cores = staticmethod(neighbours.free_cores)
    watch_neighbours = neighbours.Neighbours
    best_probe_ms = staticmethod(best_ms)
    remember_probe_ms = staticmethod(remember)

    def __init__(self) -> None:
        self.clock = Clock()
        self._probe = SpeedProbe()

    def start_worker(self, python: str, variables: dict[str, str], load: Load) -> Worker:
        return Worker(python, variables, load, self.clock)

    def probe(self, threads: int) -> Reading:
        return self._probe.measure(threads)

    def close(self) -> None:
        self._probe.close()

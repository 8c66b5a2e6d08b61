"""The seam between measuring and the real machine: its clock, its processes and its speed.

The tests put a simulated Host in its place, and run whole commands on that.
"""

from xbench.protocol.messages import Load
from xbench.runtime import cards, history, neighbours
from xbench.runtime.connection import Clock
from xbench.runtime.processes import Worker
from xbench.runtime.references import Reading, References


class Host:
    find_card = staticmethod(cards.find_card)
    free_cores = staticmethod(neighbours.free_cores)
    watch_neighbours = neighbours.Neighbours
    best_times = staticmethod(history.best_times)
    remember_times = staticmethod(history.remember)

    def __init__(self) -> None:
        self.clock = Clock()
        self._references = References()

    def start_worker(self, python: str, variables: dict[str, str], load: Load) -> Worker:
        return Worker(python, variables, load, self.clock)

    def read_references(self, threads: int) -> Reading:
        return self._references.read(threads)

    def close(self) -> None:
        self._references.close()

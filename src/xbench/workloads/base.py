"""The seam between what is timed and everything that times it."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Protocol

from xbench.backends.base import Backend, Tensor, Unsupported
from xbench.ops.case import Case
from xbench.worker.protocol import Calibration, Start
from xbench.worker.timer import Run, Sync


class Wrong(Exception):
    """The check failed. The message is the cell's footnote."""


class Definition(Protocol):
    """What xbench knows of a case without running it."""

    bandwidth_bound: ClassVar[bool] = False
    shares_process: ClassVar[bool] = True  # with the other cells of its target

    def written(self, case: Case) -> dict[str, Any]:
        """Its parameters, as results hold them."""

    def display(self, case: Case) -> dict[str, Any]:
        """The fields of the document's Display."""

    def undefined(self, case: Case) -> str | None:
        """Why it cannot be timed, if so."""
        return None

    def bytes(self, case: Case) -> int:
        """The size of its tensors, to plan memory by."""

    def work(self, case: Case) -> tuple[int, int, int]:
        """A run's FLOPs, useful FLOPs and bytes; zeros if they are unknown."""
        return 0, 0, 0

    def shrinking_options(self, case: Case, memory: bool) -> str:
        """Advice for a case that takes too long or, with `memory`, too much memory."""


class Workload(ABC):
    """One case on one backend, inside a worker's process: inputs, a callable and a check."""

    depth = 1  # the layers in a run, where a run can be sampled in pieces
    bytes = 0  # that one of them touches, which the warm-up brings into the cache
    restore: Callable[[], None] | None = None  # puts the inputs back, before each run

    def __init__(self, backend: Backend, case: Case, seed: int) -> None:
        self.backend, self.case, self.seed = backend, case, seed
        self.sync: Sync = backend.sync

    @abstractmethod
    def make_run(self, layers: int) -> Run: ...

    @abstractmethod
    def check(self, request: Start) -> Calibration:
        """Only a cell's first process calls this. Raises Wrong or Unsupported."""

    def runs(self, calibration: Calibration, cache_bytes: int) -> tuple[Run, Run]:
        """The run that is timed, and the one that warms it up."""
        if self.backend.settings.cache == "cold":
            raise Unsupported("cache=cold is only for the built-in operators")
        run = self.make_run(self.depth)
        return run, run

    def verify(self, result: Tensor) -> None:  # noqa: B027
        """Gets a timed run's result now and then, while the timer is stopped. Raises Wrong."""

    def kernel(self, run: Run) -> str | None:
        return None

    @staticmethod
    def alternatives(backend: Backend, case: Case) -> list[dict[str, Any]]:
        """Changes of settings for --best to race."""
        return []

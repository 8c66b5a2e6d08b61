"""The seam between what is timed and everything that times it."""

from abc import ABC, abstractmethod
from collections.abc import Callable

from xbench.backends.base import Backend, Tensor, Unsupported
from xbench.harness.timer import Run, Sync
from xbench.protocol.messages import Calibration, Start


class Wrong(Exception):
    """The check failed. The message is the cell's footnote."""


class Disturbed(Exception):
    """The check could not be made on so busy a machine. The message is the cell's footnote."""


class Misuse(Exception):
    """The user's file gives no model. The message is the whole error that the command ends with."""


class Workload(ABC):
    """One case on one backend, inside a worker's process: inputs, a callable and a check."""

    depth = 1  # the layers in a run, where a run can be sampled in pieces
    bytes = 0  # that one layer touches, which the warm-up brings into the cache
    restore: Callable[[], None] | None = None  # puts the inputs back, before each run

    def __init__(self, backend: Backend, seed: int) -> None:
        self.backend, self.seed = backend, seed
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

    def measure_rounding(self, outputs_file: str) -> None:  # noqa: B027
        """Adds to the outputs that `check` saved how far rounding alone can move them."""

    def kernel(self, run: Run) -> str | None:
        return None

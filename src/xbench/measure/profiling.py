"""A window that profiles its cells after their samples, in the processes that hold them."""

from collections.abc import Callable
from pathlib import Path

from xbench.errors import XbenchError
from xbench.measure.cells import Context, RoundProcesses, WindowCell
from xbench.measure.placing import placed
from xbench.measure.window import Window
from xbench.results.document import Profile
from xbench.runtime.connection import Fault
from xbench.worker.protocol import Profiled, TakeProfile
from xbench.workloads.cases import ModelWork


class CannotKeep(XbenchError):
    """A profiler's files could not be kept. The window's times are still sound."""


class _Processes(RoundProcesses):
    def profile(self, cell: WindowCell, request: TakeProfile) -> Profiled:
        try:
            return self._holding(cell).ask(request)
        except Fault as fault:
            holder = self._holders.get(cell.process_key)
            if holder and (fault.status == "failed" or not holder.process.alive):
                self._end(cell.process_key)  # its other cells start again in a new one
            raise


class ProfilingWindow(Window):
    _processes: _Processes

    def __init__(self, context: Context, cpu_threads: int) -> None:
        super().__init__(context, cpu_threads)
        self._processes, self._is_sampling = _Processes(context), False

    def run(self, seconds: float, after_round: Callable[[], None] = lambda: None) -> None:
        """It leaves the processes open, as a model is slow to load again."""
        self._is_sampling = True
        try:
            super().run(seconds, after_round)
        finally:
            self._is_sampling = False

    def close(self) -> None:
        if not self._is_sampling:
            super().close()

    def profile(self, cell: WindowCell, ms: float, stem: Path) -> Profile:
        """`ms` is the cell's time. The profiler writes files whose paths start with `stem`."""
        try:
            profiled = self._processes.profile(cell, TakeProfile(cell.number, ms, str(stem)))
        except Fault as fault:
            failed = "" if fault.status == "unsupported" else "its profiler failed: "
            return Profile(missing=failed + fault.note)
        model = cell.work.model if isinstance(cell.work, ModelWork) else None
        graph = model.graph if model and cell.live.loaded.model_format == "onnx" else None
        return Profile(placed(profiled, graph.path if graph else None))

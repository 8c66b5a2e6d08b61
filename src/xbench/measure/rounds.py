"""The fresh processes that hold a window's cells for a round."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field

from xbench.measure import kinds
from xbench.measure.cells import Context, WindowCell
from xbench.protocol.messages import MeasureRounding, Profiled, Sample, Samples, Start, TakeProfile
from xbench.protocol.work import ModelRow
from xbench.runtime import machine
from xbench.runtime.connection import Fault
from xbench.runtime.live import LiveTarget
from xbench.runtime.processes import Process

LONG_STEP = 15.0  # seconds; a case takes a dozen such steps
ROUNDS_PER_SLOW_START = 2


@dataclass
class _Holder:
    process: Process
    live: LiveTarget
    cells: set[WindowCell] = field(default_factory=set)  # the cells that are started in it
    rounds: int = 0  # that the process has served


class RoundProcesses:
    """One fresh process for each target and its settings. A fault costs one cell: if it took the
    process along, the other cells start again in a new one.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._holders: dict[object, _Holder] = {}

    @property
    def pids(self) -> list[int]:
        return [holder.process.pid for holder in self._holders.values()]

    def batches(self, cells: list[WindowCell]) -> list[list[WindowCell]]:
        """The cells that can be held together. Cells that have a process already come first."""
        batches: dict[object, list[WindowCell]] = {}
        for cell in sorted(cells, key=lambda cell: cell.process_key not in self._holders):
            # A card in exclusive mode takes one process at a time. All other cells go together.
            batch = cell.process_key if cell.live.exclusive_card else None
            batches.setdefault(batch, []).append(cell)
        return list(batches.values())

    def start(self, cell: WindowCell) -> None:
        """The first start of a cell also checks it."""
        self._attempt(cell, lambda _: None)

    def sample(self, cell: WindowCell, seconds: float, fewest: int) -> Samples | None:
        request = Sample(cell.number, seconds, fewest)
        return self._attempt(cell, lambda process: process.ask(request, self._watcher(cell)))

    def measure_rounding(self, cell: WindowCell) -> None:
        request = MeasureRounding(cell.number, str(cell.outputs_file))
        self._attempt(cell, lambda process: process.ask(request))

    def profile(self, cell: WindowCell, request: TakeProfile) -> Profiled:
        """Raises Fault, which costs the cell only its profile."""
        try:
            return self._process_of(cell).ask(request)
        except Fault as fault:
            self._end_if_broken(cell, fault)
            raise

    def end_round(self) -> None:
        """A process that is slow to start serves another round, with its cells started anew."""
        for key, holder in list(self._holders.items()):
            if any(cell.keeps_process for cell in holder.cells):
                continue
            holder.cells.clear()
            holder.rounds += 1
            if not holder.live.starts_slowly or holder.rounds >= ROUNDS_PER_SLOW_START:
                self._end(key)

    def close(self) -> None:
        for key in list(self._holders):
            self._end(key)

    def _attempt(
        self, cell: WindowCell, step: Callable[[Process], Samples | None]
    ) -> Samples | None:
        """Takes the step in the cell's process. A fault is recorded on the cell, not raised."""
        try:
            return step(self._process_of(cell))
        except Fault as fault:
            holder = self._holders.get(cell.process_key)
            broken = self._end_if_broken(cell, fault)
            is_newcomer = holder and cell not in holder.cells and (holder.cells or holder.rounds)
            if broken and is_newcomer and fault.status != "timeout" and not cell.shared_fault:
                # A backend may not start twice in a process, or the other cells took the memory.
                cell.shared_fault = fault
                return self._attempt(cell, step)
            cell.fault = fault
            return None

    def _end_if_broken(self, cell: WindowCell, fault: Fault) -> bool:
        """An error may have left the framework of its process in any state."""
        holder = self._holders.get(cell.process_key)
        is_broken = holder is not None and (fault.status == "failed" or not holder.process.alive)
        if is_broken:
            self._end(cell.process_key)
        return is_broken

    def _process_of(self, cell: WindowCell) -> Process:
        """Forks the process, and starts the cell in it, if that is not yet done."""
        options, live = self._context.options, cell.live
        if cell.process_key not in self._holders:
            for key, other in list(self._holders.items()):
                if live.exclusive_card and other.live.exclusive_card == live.exclusive_card:
                    self._end(key)
            process = live.fork(options.timeout, **cell.changes)
            self._holders[cell.process_key] = _Holder(process, live)
        holder = self._holders[cell.process_key]
        if cell not in holder.cells:
            request = Start(
                cell.number,
                cell.work,
                options.seed,
                block=options.sync == "block",
                cache_bytes=machine.cache_bytes(live.device),
                may_split=cell.may_split,
                calibration=cell.calibration,
                outputs_file=str(cell.outputs_file),
            )
            cell.calibration = holder.process.ask(request, self._watcher(cell))
            holder.cells.add(cell)
        return holder.process

    def _end(self, key: object) -> None:
        with suppress(Fault):
            self._holders.pop(key).process.close()

    def _watcher(self, cell: WindowCell) -> Callable[[float], None]:
        # A smaller case compiles or loads no sooner.
        starts_slowly = cell.live.settings.get("compile") or isinstance(cell.row, ModelRow)
        is_starting = starts_slowly and cell.calibration is None

        def watch(waited: float) -> None:
            if waited > LONG_STEP and not is_starting:
                advice = kinds.shrinking_options(cell.row, memory=False)
                self._context.notice(
                    f"A case may take minutes on {cell.column.label}: one step has taken over "
                    f"{LONG_STEP:.0f} s. To shrink it, use {advice}."
                )

        return watch

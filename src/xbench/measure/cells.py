"""The cells of a window, and the fresh processes that hold them for a round."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from typing import Any

from xbench.measure import machine
from xbench.measure.host import Host
from xbench.measure.host.connection import Fault
from xbench.measure.host.processes import Process
from xbench.measure.targets.live import LiveTarget
from xbench.ops import operator
from xbench.ops.case import Case
from xbench.plan.options import Options
from xbench.worker.protocol import Calibration, Sample, Samples, Start

LONG_STEP = 15.0  # seconds; a case takes a dozen such steps

_numbers = count()


@dataclass(frozen=True)
class Context:
    """What every part of measuring is given."""

    host: Host
    options: Options
    notice: Callable[[str], None]


@dataclass(eq=False)
class WindowCell:
    case: Case
    live: LiveTarget
    changes: dict[str, Any] = field(default_factory=dict)  # settings that --best tries, or chose
    number: int = field(default_factory=_numbers.__next__)
    calibration: Calibration | None = None
    fault: Fault | None = None
    may_split: bool = True  # into pieces
    alone: bool = False  # it needs a process of its own


@dataclass(frozen=True)
class WindowGroup:
    """Cells that are compared with each other, and so are sampled for equally long."""

    number: int
    rows: list[list[WindowCell]]  # for each case, a cell for each target
    by_case: bool  # with --versus the baseline is the first case, and otherwise the first target

    @property
    def cells(self) -> list[WindowCell]:
        return [cell for row in self.rows for cell in row]

    @property
    def sound_cells(self) -> list[WindowCell]:
        return [cell for cell in self.cells if cell.fault is None]

    def baselines(self) -> dict[WindowCell, WindowCell]:
        """A baseline's own baseline is itself."""
        return {
            cell: self.rows[0][column] if self.by_case else row[0]
            for row in self.rows
            for column, cell in enumerate(row)
        }

    @property
    def ratios(self) -> int:
        return sum(cell is not baseline for cell, baseline in self.baselines().items())


class RoundProcesses:
    """One fresh process for each target and its settings. A fault costs one cell: if it took the
    process along, the other cells start again in a new one.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._processes: dict[object, tuple[Process, set[WindowCell]]] = {}

    @property
    def pids(self) -> list[int]:
        return [process.pid for process, _ in self._processes.values()]

    def start(self, cell: WindowCell) -> None:
        """The first start of a cell also checks it."""
        self._attempt(cell, lambda _: None)

    def sample(self, cell: WindowCell, seconds: float) -> Samples | None:
        request = Sample(cell.number, seconds)
        return self._attempt(cell, lambda process: process.ask(request, self._watcher(cell)))

    def close(self) -> None:
        for key in list(self._processes):
            self._end(key)

    def _attempt(
        self, cell: WindowCell, step: Callable[[Process], Samples | None]
    ) -> Samples | None:
        key = cell if cell.alone else (cell.live, *sorted(cell.changes.items()))
        try:
            return step(self._holding(cell, key))
        except Fault as fault:
            process, held = self._processes.get(key, (None, set()))
            if process and (fault.status == "failed" or not process.alive):
                self._end(key)  # an error may have left its framework in any state
            if fault.status == "failed" and held and cell not in held:
                cell.alone = True  # a backend may be unable to start twice in one process
                return self._attempt(cell, step)
            cell.fault = fault
            return None

    def _holding(self, cell: WindowCell, key: object) -> Process:
        options = self._context.options
        if key not in self._processes:
            self._processes[key] = cell.live.fork(options.timeout, **cell.changes), set()
        process, held = self._processes[key]
        if cell not in held:
            request = Start(
                cell.number,
                cell.case,
                options.seed,
                block=options.sync == "block",
                cache_bytes=machine.cache_bytes(cell.live.device),
                may_split=cell.may_split,
                calibration=cell.calibration,
            )
            cell.calibration = process.ask(request, self._watcher(cell))
            held.add(cell)
        return process

    def _end(self, key: object) -> None:
        with suppress(Fault):
            self._processes.pop(key)[0].close()

    def _watcher(self, cell: WindowCell) -> Callable[[float], None]:
        # A smaller case compiles no sooner.
        compiling = cell.live.settings.get("compile") and cell.calibration is None

        def watch(waited: float) -> None:
            if waited > LONG_STEP and not compiling:
                advice = operator(cell.case.operator).shrinking_options(cell.case, memory=False)
                self._context.notice(
                    f"A case may take minutes on {cell.live.target.label}: one step has taken over "
                    f"{LONG_STEP:.0f} s. To shrink it, use {advice}."
                )

        return watch

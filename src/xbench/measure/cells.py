"""The cells of a window, and the fresh processes that hold them for a round."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import count
from math import inf
from pathlib import Path
from typing import Any

from xbench.analysis import estimator
from xbench.analysis.estimator import Estimate, Visit
from xbench.measure import kinds
from xbench.plan.columns import Column
from xbench.plan.options import Options
from xbench.protocol.messages import (
    Calibration,
    MeasureRounding,
    Profiled,
    Sample,
    Samples,
    Start,
    TakeProfile,
)
from xbench.protocol.work import ModelRow, Row, Work
from xbench.runtime import history, machine
from xbench.runtime.connection import Fault
from xbench.runtime.host import Host
from xbench.runtime.pool import LiveTarget
from xbench.runtime.processes import Process

LONG_STEP = 15.0  # seconds; a case takes a dozen such steps
ROUNDS_PER_SLOW_START = 2
TOLERABLE = 0.25  # a cell gets no time if other programs took more than this of every sample

_numbers = count()


@dataclass(frozen=True)
class Context:
    """What every part of measuring is given."""

    host: Host
    options: Options
    notice: Callable[[str], None]


@dataclass(eq=False)
class WindowCell:
    row: Row
    column: Column
    live: LiveTarget  # the column's target
    work: Work  # the row, with what the column adds
    folder: Path  # for temporary files
    setup: object  # all that its time depends on, but for its row
    changes: dict[str, Any] = field(default_factory=dict)  # settings that --best tries, or chose
    number: int = field(default_factory=_numbers.__next__)
    calibration: Calibration | None = None
    fault: Fault | None = None
    may_split: bool = True  # into pieces
    # A fault seen while this cell shared a process. The cell is then retried alone.
    shared_fault: Fault | None = None
    visits: list[Visit] = field(default_factory=list)
    runs: dict[int, int] = field(default_factory=dict)  # in each sample, by round
    least_lost: float = inf  # to other programs, as a share of any visit's fastest sample
    fault_shares: list[float] = field(default_factory=list)  # of each visit's time: page faults
    overheated: bool = False  # its card, at the end of any visit
    notes: list[str] = field(default_factory=list)  # on its outputs, beside the baseline's

    @property
    def outputs_file(self) -> Path:
        return self.folder / f"{self.number}.npz"

    def add(self, round_: int, turn: int, samples: Samples, most_lost: float) -> None:
        lost = min(samples.waited, most_lost)
        self.visits.append(Visit(round_, turn, samples.ms, samples.mean_ms, lost))
        self.runs[round_] = samples.runs
        self.least_lost = min(self.least_lost, samples.fastest_waited, most_lost)
        self.fault_shares.append(samples.fault_share)
        self.overheated |= bool(self.live.card and self.live.card.is_overheated())

    def discard_samples(self) -> None:
        """With all that they showed of the machine, which says nothing of the next ones."""
        self.visits, self.fault_shares, self.least_lost, self.overheated = [], [], inf, False

    @property
    def history_key(self) -> str:
        """It is the same in any run that times the same work with the same code."""
        assert self.calibration
        case = kinds.bare_result(0, self.row).key
        return history.key_of((case, self.setup, self.changes, self.calibration.code_changed))

    @property
    def keeps_process(self) -> bool:
        return bool(self.calibration and self.calibration.keep_process)

    @property
    def rounds(self) -> int:
        return len({visit.round for visit in self.visits})

    def estimate(self) -> Estimate | None:
        """None after a fault, or if other programs took much of every sample."""
        usable = self.fault is None and self.visits and self.least_lost <= TOLERABLE
        return estimator.estimate(self.visits) if usable else None

    @property
    def process_key(self) -> object:
        """Cells with the same key share a fresh process."""
        shares = kinds.shares_process(self.work) and not self.shared_fault
        return (self.column.label, *sorted(self.changes.items())) if shares else self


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

    def comparisons(self) -> list[list[WindowCell]]:
        """Each baseline with the cells that are set against it, but for those that failed."""
        lines = zip(*self.rows, strict=True) if self.by_case else self.rows
        return [sound for line in lines if (sound := [c for c in line if c.fault is None])]

    @property
    def ratios(self) -> int:
        return sum(cell is not baseline for cell, baseline in self.baselines().items())


@dataclass
class _Holder:
    process: Process
    live: LiveTarget
    cells: set[WindowCell] = field(default_factory=set)  # those that are started in it
    rounds: int = 0  # that it has served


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
        """The cells that can be held together. Those that have a process already come first."""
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
            return self._holding(cell).ask(request)
        except Fault as fault:
            self._end_if_broken(cell, fault)
            raise

    def end_round(self) -> None:
        """A process that is slow to start serves another round, with its cells started anew."""
        for key, holder in list(self._holders.items()):
            if any(cell.keeps_process for cell in holder.cells):
                continue
            holder.cells, holder.rounds = set(), holder.rounds + 1
            if not holder.live.starts_slowly or holder.rounds >= ROUNDS_PER_SLOW_START:
                self._end(key)

    def close(self) -> None:
        for key in list(self._holders):
            self._end(key)

    def _attempt(
        self, cell: WindowCell, step: Callable[[Process], Samples | None]
    ) -> Samples | None:
        try:
            return step(self._holding(cell))
        except Fault as fault:
            holder = self._holders.get(cell.process_key)
            broken = self._end_if_broken(cell, fault)
            in_company = holder and (holder.cells or holder.rounds) and cell not in holder.cells
            if broken and in_company and fault.status != "timeout" and not cell.shared_fault:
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

    def _holding(self, cell: WindowCell) -> Process:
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

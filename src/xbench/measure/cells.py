"""The cells of a window while they are sampled, and the groups in which they are compared."""

from __future__ import annotations

from collections.abc import Callable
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
from xbench.protocol.messages import Calibration, Samples
from xbench.protocol.work import Row, Work
from xbench.results.document import Note, Profile
from xbench.runtime import history
from xbench.runtime.connection import Fault
from xbench.runtime.host import Host
from xbench.runtime.live import LiveTarget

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
    setup: object  # for the history: the column's software, files and settings, and the machine
    changes: dict[str, Any] = field(default_factory=dict)  # settings that --best tries, or chose
    number: int = field(default_factory=_numbers.__next__)
    calibration: Calibration | None = None
    fault: Fault | None = None
    may_split: bool = True  # its runs into pieces; False once the pieces were seen to stall
    # A fault seen while this cell shared a process. The cell is then retried alone.
    shared_fault: Fault | None = None
    visits: list[Visit] = field(default_factory=list)
    runs: dict[int, int] = field(default_factory=dict)  # the runs in a sample, by round
    least_lost: float = inf  # the least share of a visit's fastest sample that other programs took
    fault_shares: list[float] = field(default_factory=list)  # page faults' share of each visit
    overheated: bool = False  # its card was, at the end of any visit
    notes: list[str] = field(default_factory=list)  # on its outputs, beside the baseline's
    cautions: list[Note] = field(default_factory=list)  # on whom its target shares hardware with
    profile: Profile | None = None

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
        """Also forgets what they showed of the machine, which says nothing of later samples."""
        self.visits = []
        self.fault_shares = []
        self.least_lost = inf
        self.overheated = False

    @property
    def history_key(self) -> str:
        """The same in any run that times the same work, with the same code, in the same way."""
        assert self.calibration
        case = kinds.bare_result(0, self.row).key
        code_changed = self.calibration.code_changed
        return history.key_of((case, self.setup, self.changes, self.may_split, code_changed))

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
        sound = [[cell for cell in line if cell.fault is None] for line in lines]
        return [cells for cells in sound if cells]

    @property
    def ratios(self) -> int:
        return sum(cell is not baseline for cell, baseline in self.baselines().items())

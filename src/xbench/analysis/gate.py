"""--fail-over: whether anything became slower than a threshold allows."""

from dataclasses import dataclass
from typing import NamedTuple

from xbench.analysis import stats
from xbench.analysis.grid import grids
from xbench.results.document import Cell, Document, Interval


class Judgement(NamedTuple):
    regressed: bool  # it is surely slower by more than the threshold, or stopped working
    may_hide: bool  # its interval lies on both sides of the threshold


@dataclass(frozen=True)
class Gate:
    threshold: float
    cells: list[Judgement]  # of those that had something to be held against

    def fails(self, on_unclear: bool) -> bool:
        return any(cell.regressed or (on_unclear and cell.may_hide) for cell in self.cells)


def judge(ratio: Interval, threshold: float | None) -> Judgement:
    if threshold is None:
        return Judgement(False, False)
    regressed = stats.verdict(ratio) == "slower" and ratio.low > 1 + threshold
    return Judgement(regressed, not regressed and ratio.high > 1 + threshold)


def _judged(cell: Cell, threshold: float) -> Judgement:
    if cell.ratio:
        return judge(cell.ratio, threshold)
    # With --versus, a row that has another baseline than the table's has times but no ratios.
    return Judgement(regressed=not cell.time_ms, may_hide=bool(cell.time_ms))


def against_baseline(document: Document, threshold: float) -> Gate:
    cells = []
    for row in (row for grid in grids(document) for row in grid.rows):
        baseline, *others = row.entries
        if baseline and baseline.cell.time_ms:
            cells += [_judged(entry.cell, threshold) for entry in others if entry]
    return Gate(threshold, cells)

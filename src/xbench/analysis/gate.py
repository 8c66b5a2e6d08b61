"""--fail-over: whether anything became slower than a threshold allows."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xbench.analysis import stats
from xbench.analysis.grid import grids
from xbench.results.document import Document, Interval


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


def against_baseline(document: Document, threshold: float) -> Gate:
    cells = []
    for row in (row for grid in grids(document) for row in grid.rows):
        baseline, *others = row.entries
        if baseline and baseline.cell.time_ms:
            ratios = (entry.cell.ratio for entry in others if entry)
            cells += [judge(r, threshold) if r else Judgement(True, False) for r in ratios]
    return Gate(threshold, cells)

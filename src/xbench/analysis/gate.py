"""--fail-over: whether anything became slower than a threshold allows."""

from dataclasses import dataclass
from typing import NamedTuple

from xbench.analysis import stats
from xbench.analysis.arrange import grids
from xbench.results.document import Document, Interval


class Judgement(NamedTuple):
    regressed: bool = False  # it is surely slower by more than the threshold, or stopped working
    may_hide: bool = False  # its interval lies on both sides of the threshold


@dataclass(frozen=True)
class Gate:
    threshold: float
    cells: list[Judgement]  # only real comparisons and regressions: with none, nothing was checked
    uncompared: int = 0  # cells whose time could not be held against the other time

    def fails(self, on_unclear: bool) -> bool:
        if on_unclear and self.cells and self.uncompared:
            return True
        return any(cell.regressed or (on_unclear and cell.may_hide) for cell in self.cells)


def judge(ratio: Interval, threshold: float | None) -> Judgement:
    if threshold is None:
        return Judgement()
    regressed = stats.verdict(ratio) == "slower" and ratio.low > 1 + threshold
    return Judgement(regressed, not regressed and ratio.high > 1 + threshold)


def against_baseline(document: Document, threshold: float) -> Gate:
    rows = [row for grid in grids(document) for row in grid.rows if row.time(0)]
    judgements, uncompared = [], 0
    for row in rows:
        for cell in map(row.cell, range(1, len(row.measurements))):
            # A layer that lacks the --versus axis stands in every column, as one cell.
            if cell is None or cell is row.cell(0):
                continue
            if cell.ratio:
                judgements.append(judge(cell.ratio, threshold))
            elif cell.time_ms:  # its --versus row has another baseline than the table's
                uncompared += 1
            else:
                judgements.append(Judgement(regressed=True))
    return Gate(threshold, judgements, uncompared)

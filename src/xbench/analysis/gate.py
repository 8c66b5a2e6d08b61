"""--fail-over: whether anything became slower than a threshold allows."""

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
    cells: list[Judgement]  # only real comparisons and regressions: with none, nothing was checked
    uncompared: int = 0  # cells whose time could not be held against the other time

    def fails(self, on_unclear: bool) -> bool:
        if on_unclear and self.cells and self.uncompared:
            return True
        return any(cell.regressed or (on_unclear and cell.may_hide) for cell in self.cells)


def judge(ratio: Interval, threshold: float | None) -> Judgement:
    if threshold is None:
        return Judgement(False, False)
    regressed = stats.verdict(ratio) == "slower" and ratio.low > 1 + threshold
    return Judgement(regressed, not regressed and ratio.high > 1 + threshold)


def against_baseline(document: Document, threshold: float) -> Gate:
    cells, uncompared = [], 0
    for row in (row for grid in grids(document) for row in grid.rows):
        baseline, *others = row.measurements
        if not (baseline and baseline.cell.time_ms):
            continue
        # A layer that lacks the --versus axis stands in every column, as one measurement.
        for cell in (other.cell for other in others if other and other.cell is not baseline.cell):
            if cell.ratio:
                cells.append(judge(cell.ratio, threshold))
            elif cell.time_ms:  # its --versus row has another baseline than the table's
                uncompared += 1
            else:
                cells.append(Judgement(regressed=True, may_hide=False))
    return Gate(threshold, cells, uncompared)

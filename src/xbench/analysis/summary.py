"""Many rows in a few numbers: geometric means, wins, and the axis along which they change."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from math import exp, log
from statistics import fmean, pvariance
from typing import NamedTuple, TypeVar

from xbench.analysis import findings
from xbench.analysis.grid import Grid, Row
from xbench.results.document import Interval

Key = TypeVar("Key")


class Mean(NamedTuple):
    ratio: Interval
    cases: int


def ratio_in(row: Row, column: int) -> Interval | None:
    entry = row.entries[column]
    return entry.cell.ratio if entry else None


def geometric_mean(rows: Iterable[Row], column: int) -> Mean | None:
    """One process times many cases, so their errors are taken to add up, and not to cancel."""
    ratios = [ratio for row in rows if (ratio := ratio_in(row, column))]
    if not ratios:
        return None
    ends = zip(*((ratio.value, ratio.low, ratio.high) for ratio in ratios), strict=True)
    return Mean(Interval(*(exp(fmean(map(log, end))) for end in ends)), len(ratios))


def wins(rows: Iterable[Row]) -> Counter[int | None]:
    """Of the rows with two or more times, how many each column clearly wins, or None does."""
    return Counter(findings.leader(row) for row in rows if len(findings.timed_columns(row)) > 1)


def grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def sweeps(grids: Iterable[Grid]) -> list[Grid]:
    """The rows outside layer lists, as one grid for each set of columns."""
    rows: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for grid in grids:
        if not grid.is_layers:
            rows[tuple(grid.columns)] += grid.rows
    return [Grid("", list(columns), own) for columns, own in rows.items()]


def telling_axis(grid: Grid) -> str | None:
    """The axis that accounts for most of the differences between the rows' ratios."""

    def left_unexplained(axis: str) -> float:
        squares, freedom = 0.0, 0
        for part in grid.split([axis]):
            for column in range(1, len(grid.columns)):
                if logs := [log(r.value) for row in part.rows if (r := ratio_in(row, column))]:
                    squares += pvariance(logs) * len(logs)
                    freedom += len(logs) - 1
        return squares / freedom if freedom else float("inf")

    return min(grid.axes()[1], key=left_unexplained, default=None)

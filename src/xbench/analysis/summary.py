"""Many rows in a few numbers: geometric means, and the axis along which the ratios change."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from math import exp, log
from statistics import fmean, pvariance
from typing import NamedTuple, TypeVar

from xbench.analysis import stats
from xbench.analysis.grid import TARGET, Grid, Row
from xbench.results.document import Interval, Value

Key = TypeVar("Key")


class Mean(NamedTuple):
    ratio: Interval
    cases: int


def ratio_in(row: Row, column: int) -> Interval | None:
    entry = row.entries[column]
    return entry.cell.ratio if entry else None


def geometric_mean(rows: Iterable[Row], column: int) -> Mean | None:
    """The cases share processes, so the interval assumes that their errors add up, not cancel."""
    ratios = [ratio for row in rows if (ratio := ratio_in(row, column))]
    if not ratios:
        return None
    ends = zip(*((ratio.value, ratio.low, ratio.high) for ratio in ratios), strict=True)
    return Mean(Interval(*(exp(fmean(map(log, end))) for end in ends)), len(ratios))


def hidden_by_mean(rows: list[Row], column: int) -> list[Row]:
    """The rows with the largest clear gain and loss, unless the mean's verdict covers them."""
    rated = [(ratio, row) for row in rows if (ratio := ratio_in(row, column))]
    rated.sort(key=lambda pair: -abs(log(pair[0].value)))
    extremes: dict[str, Row] = {}
    for ratio, row in rated:
        extremes.setdefault(stats.verdict(ratio), row)
    clear = [verdict for verdict in ("faster", "slower") if verdict in extremes]
    mean = geometric_mean(rows, column)
    if mean is None or clear == [stats.verdict(mean.ratio)]:
        return []
    return [extremes[verdict] for verdict in clear]


def grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups = defaultdict(list)
    for row in rows:
        groups[key(row)].append(row)
    return groups


def by_target(rows: Iterable[Row]) -> dict[str, list[Row]]:
    """Where the columns are not targets, the rows of each target. Otherwise all, under ''."""
    return grouped(rows, lambda row: str(row.params.get(TARGET, "")))


def sweeps(grids: Iterable[Grid]) -> list[Grid]:
    """The rows outside layer lists, as one grid for each set of columns."""
    rows: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    for grid in grids:
        if not grid.is_layers:
            rows[tuple(grid.columns)] += grid.rows
    return [Grid("", list(columns), own) for columns, own in rows.items()]


def breakdown(grid: Grid) -> tuple[str, dict[Value | None, list[Row]]]:
    """What the ratios differ by most, and the rows for each of its values."""
    keys: dict[str, Callable[[Row], Value | None]] = {
        "operator family": lambda row: row.display.family,
        "operator": lambda row: row.operator,
    }
    for what, key in keys.items():
        if len(groups := grouped(grid.rows, key)) > 1:
            return what, groups
    axis = _telling_axis(grid) or ""
    return axis, grouped(grid.rows, lambda row: row.params.get(axis))


def _telling_axis(grid: Grid) -> str | None:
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

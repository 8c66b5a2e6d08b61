"""The sum of a list's layers, weighted by count."""

from __future__ import annotations

from collections import Counter
from math import hypot, log

from xbench.results import stats
from xbench.results.document import Cell, Interval
from xbench.results.grid import Grid, Row


def _weighted(grid: Grid, column: int) -> list[tuple[int, Cell, Interval]] | None:
    """Each distinct case once, as layers of one shape share their error. None if one is absent."""
    counts: Counter[int] = Counter()
    cells = {}
    for row in grid.rows:
        entry = row.entries[column]
        if not (row.layer and entry and entry.cell.time_ms):
            return None
        counts[row.layer.group] += row.layer.count
        cells[row.layer.group] = (entry.cell, entry.cell.time_ms)
    return [(count, *cells[group]) for group, count in counts.items()]


def total_time(grid: Grid, column: int) -> Interval | None:
    layers = _weighted(grid, column)
    if layers is None:
        return None
    total = sum(count * time.value for count, _, time in layers)
    error = hypot(*(count * time.value * time.spread for count, _, time in layers))
    return stats.around(log(total), log(1 + error / total))


def total_ratio(grid: Grid, column: int) -> Interval | None:
    """Each layer's paired ratio, weighted by that layer's share of the baseline's total."""
    ours, theirs = _weighted(grid, column), _weighted(grid, 0)
    ratios = [cell.ratio for _, cell, _ in ours or [] if cell.ratio]
    if not ours or not theirs or len(ratios) < len(ours):
        return None
    total = sum(count * time.value for count, _, time in theirs)
    parts = [
        (count * time.value / total, time.spread, ratio)
        for (count, _, time), ratio in zip(theirs, ratios, strict=True)
    ]
    value = sum(share * ratio.value for share, _, ratio in parts)
    error = hypot(
        *(share * ratio.value * ratio.spread for share, _, ratio in parts),
        *(share * spread * (ratio.value - value) for share, spread, ratio in parts),
    )
    return stats.around(log(value), log(1 + error / value))


def main_gaps(grid: Grid, column: int) -> list[tuple[Row, float]]:
    """The few layers behind most of the difference from the baseline, with their ms of it."""
    gaps = []
    for row in grid.rows:
        base, other = row.entries[0], row.entries[column]
        if row.layer and base and other and base.cell.time_ms and other.cell.ratio:
            gap = base.cell.time_ms.value * (other.cell.ratio.value - 1)
            gaps.append((row, row.layer.count * gap))
    sign = 1 if sum(gap for _, gap in gaps) > 0 else -1
    ranked = sorted((pair for pair in gaps if pair[1] * sign > 0), key=lambda pair: -abs(pair[1]))
    whole = abs(sum(gap for _, gap in ranked))
    chosen: list[tuple[Row, float]] = []
    for pair in ranked[:5]:
        if abs(sum(gap for _, gap in chosen)) < 0.75 * whole:
            chosen.append(pair)
    return chosen

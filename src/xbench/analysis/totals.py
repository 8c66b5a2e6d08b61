"""The sum of a list's layers, weighted by count, and how much of its model that covers."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable
from math import hypot, log

from xbench.analysis import stats
from xbench.analysis.grid import Entry, Grid, Row
from xbench.results.document import Interval, Layer, Listing

ENOUGH_COVERED = 0.8  # below this, what is left out could decide the race


def coverage(listing: Listing, layers: Iterable[Layer]) -> float:
    """The listed layers' share of the model: of its time if that was measured, else by count."""
    if listing.covered is not None:
        return listing.covered
    listed, left_out = listed_count(listing, layers), sum(listing.left_out.values())
    return listed / (listed + left_out) if left_out else 1.0


def listed_count(listing: Listing, layers: Iterable[Layer]) -> int:
    own = [layer for layer in layers if layer.listing == listing.name]
    return sum(layer.count for layer in own if layer.variant == own[0].variant)


def names_a_winner(grid: Grid) -> bool:
    layers = [row.layer for row in grid.rows if row.layer]
    return grid.listing is None or coverage(grid.listing, layers) >= ENOUGH_COVERED


def _weighted(rows: list[Row], column: int) -> list[tuple[int, Entry, Interval]] | None:
    """Each distinct case once, as layers of one shape share their error. None if one is absent."""
    counts: Counter[int] = Counter()
    entries = {}
    for row in rows:
        entry = row.entries[column]
        if not (row.layer and entry and entry.cell.time_ms):
            return None
        counts[row.layer.group] += row.layer.count
        entries[row.layer.group] = (entry, entry.cell.time_ms)
    return [(count, *entries[group]) for group, count in counts.items()]


def _are_independent(layers: list[tuple[int, Entry, Interval]]) -> bool:
    """Under the plain median each case had processes of its own, so errors partly cancel."""
    return all(entry.result.estimator == "median" for _, entry, _ in layers)


def _sum(terms: list[tuple[float, Interval]]) -> Interval:
    """A weighted sum whose terms may all err the same way."""
    ends = ("value", "low", "high")
    return Interval(*(sum(weight * getattr(term, end) for weight, term in terms) for end in ends))


def total_time(rows: list[Row], column: int) -> Interval | None:
    layers = _weighted(rows, column)
    if layers is None:
        return None
    total = _sum([(count, time) for count, _, time in layers])
    if not _are_independent(layers):
        return total
    error = hypot(*(count * time.value * time.spread for count, _, time in layers))
    return stats.around(log(total.value), log(1 + error / total.value))


def total_ratio(rows: list[Row], column: int) -> Interval | None:
    """Each layer's ratio, weighted by that layer's share of the baseline's total."""
    ours, theirs = _weighted(rows, column), _weighted(rows, 0)
    ratios = [entry.cell.ratio for _, entry, _ in ours or [] if entry.cell.ratio]
    if not ours or not theirs or len(ratios) < len(ours):
        return None
    total = sum(count * time.value for count, _, time in theirs)
    parts = [
        (count * time.value / total, time.spread, ratio)
        for (count, _, time), ratio in zip(theirs, ratios, strict=True)
    ]
    whole = _sum([(share, ratio) for share, _, ratio in parts])
    if not _are_independent(ours):
        return whole
    error = hypot(
        *(share * ratio.value * ratio.spread for share, _, ratio in parts),
        *(share * spread * (ratio.value - whole.value) for share, spread, ratio in parts),
    )
    return stats.around(log(whole.value), log(1 + error / whole.value))


def families(grid: Grid) -> dict[str, list[Row]]:
    """A list's layers by operator family, with the baseline's slowest family first."""
    found: dict[str, list[Row]] = {}
    for row in grid.rows:
        found.setdefault(row.display.family, []).append(row)
    return dict(sorted(found.items(), key=lambda item: -sum(layer_ms(r, 0) for r in item[1])))


def layer_ms(row: Row, column: int) -> float:
    """A layer's time, times its count; 0 where it has none."""
    entry = row.entries[column]
    time = entry.cell.time_ms if entry else None
    return row.layer.count * time.value if row.layer and time else 0.0


def designs(grids: Iterable[Grid]) -> list[list[Grid]]:
    """The lists that one command timed together, for each value of its swept options."""
    alike: dict[str, list[Grid]] = {}
    for grid in grids:
        if grid.listing:
            alike.setdefault(grid.title, []).append(grid)
    return [lists for lists in alike.values() if len(lists) > 1]


def design_ratio(grid: Grid, baseline: Grid, column: int) -> Interval | None:
    """One list's total over another's. The error of a case that both have partly cancels."""
    ours, theirs = (_weighted(each.rows, column) for each in (grid, baseline))
    if not (ours and theirs):
        return None
    sums = [sum(count * time.value for count, _, time in layers) for layers in (ours, theirs)]
    errors: dict[object, float] = defaultdict(float)  # what each case adds to the log of the ratio
    for sign, layers, total in zip((1, -1), (ours, theirs), sums, strict=True):
        for count, entry, time in layers:
            errors[entry.result.key] += sign * count * time.value / total * log(1 + time.spread)
    above, below = (sum(e for e in errors.values() if e * sign > 0) for sign in (1, -1))
    return stats.around(log(sums[0] / sums[1]), hypot(above, below))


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

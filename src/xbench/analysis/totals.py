"""The sum of a list's layers, weighted by count, and how much of its model that covers."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from math import hypot, log
from os.path import basename

from msgspec.structs import replace

from xbench.analysis import stats
from xbench.analysis.grid import TARGET, Axes, Entry, Grid, Row, grouped, variant_axes
from xbench.results.document import Cell, Display, Interval, Layer, Listing, Note, Result

ENOUGH_COVERED = 0.8  # below this, what is left out could decide the race
LARGE_SHARE = 0.1  # a sum repeats the caveats on each layer that makes up this much of it
LIST, ON = "list", "on"  # axes of the tables of totals: the list, and the column that it ran in
TITLE = "Totals"
NO_TOTAL = "no total, as a layer has no time: the rest would sum to too little"


def coverage(listing: Listing, layers: Iterable[Layer]) -> float:
    """The listed layers' share of the model: of its time if that was measured, else by count."""
    if listing.covered is not None:
        return listing.covered
    listed, left_out = listed_count(listing, layers), sum(listing.left_out.values())
    return listed / (listed + left_out) if left_out else 1.0


def listed_count(listing: Listing, layers: Iterable[Layer]) -> int:
    own = [layer for layer in layers if layer.listing == listing.name]
    return sum(layer.count for layer in own if layer.variant == own[0].variant)


def layer_count(rows: list[Row]) -> int:
    return sum(row.layer.count for row in rows if row.layer)


def covers_enough(grid: Grid) -> bool:
    if grid.listing is None:
        return True
    share = coverage(grid.listing, (row.layer for row in grid.rows if row.layer))
    return share >= ENOUGH_COVERED and not grid.listing.heavy_left_out


def model_ms(grid: Grid) -> float | None:
    """One pass of the model that the layers were recorded from, at this list's batch."""
    listing = grid.listing
    if listing is None:
        return None
    passes = listing.variant_ms.items()
    own = (ms for variant, ms in passes if variant_axes(variant).items() <= grid.variant.items())
    return next(own, None) if passes else listing.model_ms


def _weighted(rows: list[Row], column: int) -> list[tuple[int, Entry, Interval]] | None:
    """Each distinct case with its count, since layers of one shape share one measurement.

    None if a layer has no time.
    """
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
    """In the oldest files each case had processes of its own, so their errors partly cancel."""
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


def summed(grid: Grid, rows: list[Row]) -> Row:
    """Some of a list's layers as one row, whose cells hold their sums."""
    params: Axes = {LIST: grid.list_name} | grid.variant
    result = Result(0, "totals", params, [])
    # A model's sum of layers names no winner, as each runtime fuses the layers in its own way.
    # An older file has no such mark, and keeps the ratio that it showed.
    is_model = grid.listing is not None and grid.listing.is_model
    undecided = rows is grid.rows and (is_model or not covers_enough(grid))

    def entry(column: int) -> Entry | None:
        cells = [found.cell for row in rows if (found := row.entries[column])]
        if len(cells) < len(rows):
            return None
        if lacking := next((cell for cell in cells if not cell.time_ms), None):
            cell = Cell(lacking.target, lacking.status)
            return Entry(result, cell.with_notes([Note("status", NO_TOTAL), *lacking.all_notes()]))
        ms = [row_ms(row, column) for row in rows]
        least = LARGE_SHARE * sum(ms)
        large = (cell for cell, own in zip(cells, ms, strict=True) if own >= least)
        notes = (note for cell in large for note in cell.all_notes() if note.kind == "time")
        cell = Cell(cells[0].target, "ok", total_time(rows, column)).with_notes(notes)
        return Entry(result, _rated(cell, None if undecided else total_ratio(rows, column), column))

    own = grid.display
    display = Display("", "", "", list(params), own.neutral, [*own.bare, LIST, ON], own.binary)
    entries = list(map(entry, range(len(grid.columns))))
    return Row(result.operator, params, {}, entries, display, undecided=undecided)


def _rated(cell: Cell, ratio: Interval | None, column: int) -> Cell:
    if ratio and column == 0:
        return replace(cell, ratio=Interval(1, 1, 1), verdict="baseline")
    return replace(cell, ratio=ratio, verdict=stats.verdict(ratio) if ratio else None)


def are_swept(lists: list[Grid]) -> bool:
    """Whether some list has a total for each of several values of an option."""
    variants = {(g.list_name, *(x for x in g.variant.items() if x[0] != TARGET)) for g in lists}
    return len(variants) > len({grid.list_name for grid in lists})


def by_variant(lists: list[Grid]) -> Grid:
    """The totals, with a row for each list and each value of the swept options."""
    first, *others = (
        grid.shared([n for n in grid.axes()[0] if n in grid.display.beside]) for grid in lists
    )
    common = {name: v for name, v in first.items() if all(x.get(name) == v for x in others)}
    sums = (summed(grid, grid.rows) for grid in lists)
    rows = [dataclasses.replace(row, params=row.params | common) for row in sums]
    return Grid(TITLE, lists[0].columns, rows)


def side_by_side(lists: list[Grid]) -> list[Grid]:
    """The totals of all the lists, in as few grids as can hold them."""
    designs: dict[tuple[str, ...], list[Row]] = defaultdict(list)
    alone = []
    # The lists that one command timed together get a column each.
    for together in grouped(lists, lambda grid: grid.title if grid.listing else id(grid)).values():
        if len(together) > 1:
            paths = [grid.list_name for grid in together]
            names = tuple(map(basename, paths))
            designs[names if len(set(names)) == len(paths) else tuple(paths)] += _design_rows(
                together
            )
        else:
            alone += together
    found = [Grid(TITLE, list(names), rows) for names, rows in designs.items()]
    return [*found, by_variant(alone)] if alone else found


def _design_rows(together: list[Grid]) -> Iterator[Row]:
    first, sums = together[0], [summed(grid, grid.rows) for grid in together]
    covered = list(map(covers_enough, together))
    for column, label in enumerate(first.columns):
        entries = [row.entries[column] for row in sums]
        for number, (grid, entry) in enumerate(zip(together, entries, strict=True)):
            ratio = design_ratio(grid, first, column) if covered[0] and covered[number] else None
            entries[number] = entry and Entry(entry.result, _rated(entry.cell, ratio, number))
        params = first.variant | {ON: label}
        yield Row("totals", params, {}, entries, sums[0].display, undecided=not all(covered))


def families(grid: Grid) -> dict[str, list[Row]]:
    """A list's layers by operator family, with the baseline's slowest family first.

    None at all while a layer is absent, as it could belong to any family.
    """
    if not all(any(row.entries) for row in grid.rows):
        return {}
    found = grouped(grid.rows, lambda row: row.display.family)
    return dict(sorted(found.items(), key=lambda item: -sum(row_ms(r, 0) for r in item[1])))


def row_ms(row: Row, column: int) -> float:
    """A row's time, times its count if it is a layer; 0 where it has none."""
    time = row.time(column)
    return (row.layer.count if row.layer else 1) * time.value if time else 0.0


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

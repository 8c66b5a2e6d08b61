"""The sum of a list's layers, weighted by count, and how much of its model that covers."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator
from math import hypot, log
from os.path import basename

from msgspec.structs import replace

from xbench.analysis import stats
from xbench.analysis.grid import TARGET, Axes, ColumnKey, Grid, GridRow, grouped
from xbench.results.document import (
    Cell,
    Interval,
    Layer,
    Listing,
    Measurement,
    Note,
    Result,
)

ENOUGH_COVERED = 0.8  # below this, what is left out could decide the race
LARGE_SHARE = 0.1  # a sum repeats the caveats on each layer that makes up this much of it
LIST, ON = "list", "on"  # axes of the tables of totals: the list, and the column that it ran in
TITLE = "Totals"
NO_TOTAL = "no total, as a layer has no time: the rest would sum to too little"


def coverage(listing: Listing, layers: Iterable[Layer]) -> float:
    """The listed layers' share of the model: of its time if that was measured, else by count."""
    if listing.covered is not None:
        return listing.covered
    listed = listed_count(listing, layers)
    left_out = sum(listing.left_out.values())
    return listed / (listed + left_out) if left_out else 1.0


def listed_count(listing: Listing, layers: Iterable[Layer]) -> int:
    return count_in_one_variant([layer for layer in layers if layer.listing == listing.name])


def count_in_one_variant(layers: list[Layer]) -> int:
    """A swept list has its layers again for each value of the swept options."""
    return sum(layer.count for layer in layers if layer.swept == layers[0].swept)


def layer_count(rows: list[GridRow]) -> int:
    return sum(row.count for row in rows)


def covers_enough(grid: Grid) -> bool:
    if grid.listing is None:
        return True
    share = coverage(grid.listing, (row.layer for row in grid.rows if row.layer))
    return share >= ENOUGH_COVERED and not grid.listing.heavy_left_out


def model_ms(grid: Grid) -> float | None:
    """One pass of the model that the layers were recorded from, at this list's batch."""
    listing, layer = grid.listing, grid.rows[0].layer
    if not (listing and layer):
        return None
    return listing.variant_ms.get(layer.variant) if listing.variant_ms else listing.model_ms


def row_ms(row: GridRow, column: int) -> float:
    """What a row adds to its list's total."""
    return row.count * row.ms(column)


def _weighted_sum(weights: list[float], intervals: list[Interval | None]) -> Interval | None:
    """The layers shared their processes and their host, so they may all err the same way."""
    terms = [(weight, term) for weight, term in zip(weights, intervals, strict=True) if term]
    if len(terms) < len(intervals):
        return None
    return Interval(
        sum(weight * term.value for weight, term in terms),
        sum(weight * term.low for weight, term in terms),
        sum(weight * term.high for weight, term in terms),
    )


def total_time(rows: list[GridRow], column: int) -> Interval | None:
    """None if a layer has no time."""
    return _weighted_sum([float(row.count) for row in rows], [row.time(column) for row in rows])


def total_ratio(rows: list[GridRow], column: int) -> Interval | None:
    """Each layer's ratio, weighted by that layer's share of the baseline's total."""
    total = total_time(rows, 0)
    if total is None:
        return None
    shares = [row_ms(row, 0) / total.value for row in rows]
    return _weighted_sum(shares, [row.ratio(column) for row in rows])


def total_row(grid: Grid) -> GridRow:
    # A model's sum of layers names no winner, as each runtime fuses the layers in its own way.
    is_model = grid.listing is not None and grid.listing.is_model
    return summed(grid, grid.rows, undecided=is_model or not covers_enough(grid))


def summed(grid: Grid, rows: list[GridRow], *, undecided: bool = False) -> GridRow:
    """Some of a list's layers as one case, whose cells hold their sums."""
    params: Axes = {LIST: grid.list_name} | grid.swept
    display = replace(
        grid.display,
        family="",
        name="",
        shape="",
        beside=list(params),
        bare=[*grid.display.bare, LIST, ON],
    )
    result = Result(0, "totals", params, [], display=display)
    sums: list[Measurement | None] = []
    for column in range(len(grid.columns)):
        first = rows[0].measurements[column]
        if first and all(row.cell(column) for row in rows):
            ratio = None if undecided else total_ratio(rows, column)
            cell = _rated(_summed_cell(rows, column, first.target.label), ratio, column)
            sums.append(Measurement(result, cell, first.target))
        else:
            sums.append(None)
    return GridRow(result.operator, params, {}, sums, display, is_total=True, undecided=undecided)


def _summed_cell(rows: list[GridRow], column: int, label: str) -> Cell:
    time = total_time(rows, column)
    notes = []
    for row in rows:
        cell = row.cell(column)
        assert cell
        if not cell.time_ms:
            return Cell(label, cell.status).with_notes(
                [Note("status", NO_TOTAL), *cell.all_notes()]
            )
        if time and row_ms(row, column) >= LARGE_SHARE * time.value:
            notes += [note for note in cell.all_notes() if note.kind == "time"]
    return Cell(label, "ok", time).with_notes(notes)


def _rated(cell: Cell, ratio: Interval | None, column: int) -> Cell:
    if ratio and column == 0:
        return replace(cell, ratio=Interval(1, 1, 1), verdict="baseline")
    return replace(cell, ratio=ratio, verdict=stats.verdict(ratio) if ratio else None)


def are_swept(lists: list[Grid]) -> bool:
    """Whether some list has a total for each of several values of an option."""
    variants = set()
    for grid in lists:
        options = [(name, value) for name, value in grid.swept.items() if name != TARGET]
        variants.add((grid.list_name, *options))
    return len(variants) > len({grid.list_name for grid in lists})


def as_rows(lists: list[Grid]) -> Grid:
    """The totals, with a row for each list and each value of the swept options."""
    first, *others = (
        grid.shared([n for n in grid.constant if n in grid.display.beside]) for grid in lists
    )
    common = {name: v for name, v in first.items() if all(x.get(name) == v for x in others)}
    rows = [dataclasses.replace(row, params=row.params | common) for row in map(total_row, lists)]
    return Grid(rows, lists[0].columns, TITLE)


def side_by_side(lists: list[Grid]) -> list[Grid]:
    """The totals of all the lists, in as few grids as can hold them."""
    designs: dict[tuple[str, ...], list[GridRow]] = defaultdict(list)
    alone = []
    # The lists that one command timed together get a column each.
    for together in grouped(lists, lambda grid: grid.title if grid.listing else grid).values():
        if len(together) == 1:
            alone += together
            continue
        names = tuple(basename(grid.list_name) for grid in together)
        if len(set(names)) < len(together):
            names = tuple(grid.list_name for grid in together)
        designs[names] += _design_rows(together)
    grids = [
        Grid(rows, [ColumnKey(listing=name) for name in names], TITLE)
        for names, rows in designs.items()
    ]
    return [*grids, as_rows(alone)] if alone else grids


def _design_rows(together: list[Grid]) -> Iterator[GridRow]:
    """A row for each of the lists' columns, in which their totals are held against the first's."""
    first = together[0]
    sums = [total_row(grid) for grid in together]
    covered = list(map(covers_enough, together))
    for column, title in enumerate(first.titles):
        cells = []
        for number, grid in enumerate(together):
            ratio = design_ratio(grid, first, column) if covered[0] and covered[number] else None
            total = sums[number].measurements[column]
            cells.append(total._replace(cell=_rated(total.cell, ratio, number)) if total else None)
        params = first.swept | {ON: title}
        yield dataclasses.replace(
            sums[0], params=params, measurements=cells, undecided=not all(covered)
        )


def families(grid: Grid) -> dict[str, list[GridRow]]:
    """A list's layers by operator family, with the baseline's slowest family first.

    None at all while a layer is absent, as it could belong to any family.
    """
    if not all(any(row.measurements) for row in grid.rows):
        return {}
    by_family = grouped(grid.rows, lambda row: row.display.family)
    return dict(sorted(by_family.items(), key=lambda item: -sum(row_ms(r, 0) for r in item[1])))


def design_ratio(grid: Grid, baseline: Grid, column: int) -> Interval | None:
    """One list's total over another's. The error of a case that both have partly cancels."""
    ours, theirs = total_time(grid.rows, column), total_time(baseline.rows, column)
    if not (ours and theirs):
        return None
    errors: dict[int, float] = defaultdict(float)  # what each group adds to the log of the ratio
    for rows, weight in ((grid.rows, 1 / ours.value), (baseline.rows, -1 / theirs.value)):
        for row in rows:
            if row.layer and (time := row.time(column)):
                errors[row.layer.group] += weight * row_ms(row, column) * log(1 + time.spread)
    above = sum(error for error in errors.values() if error > 0)
    below = sum(error for error in errors.values() if error < 0)
    return stats.around(log(ours.value / theirs.value), hypot(above, below))

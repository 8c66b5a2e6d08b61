"""Files that stand side by side, as each target against itself in the first file."""

from __future__ import annotations

from msgspec.structs import replace

from xbench.analysis import stats
from xbench.analysis.compare import change
from xbench.analysis.grid import TARGET, Axes, Grid, column_of, grids, variant_axes
from xbench.results.document import Cell, Document, Interval, Layer, Result


def have_shared_target(document: Document) -> bool:
    labels = [{target.label for target in part.targets} for part in document.parts.values()]
    return any(labels[0] & others for others in labels[1:])


def against(
    cell: Cell, result: Result, baseline: Cell | None, base: Result | None, one_machine: bool
) -> Cell:
    """The cell with its ratio to one from another run, in place of its own."""
    cell = cell.with_notes(note for note in cell.all_notes() if note.kind != "ratio")
    found = change(base, baseline, result, cell, one_machine) if base and baseline else None
    return replace(cell, ratio=found, verdict=stats.verdict(found) if found else None)


def same_hardware(first: Document, second: Document) -> bool:
    return first.machine.hardware == second.machine.hardware


def same_target_cells(document: Document) -> dict[tuple[object, str, str], Cell]:
    """Each cell over the same target's in the first file, by its case, file and target."""
    first = next(iter(document.parts.values()))
    bases = {result.key: result for result in first.cases}
    cells: dict[tuple[object, str, str], Cell] = {}
    for name, part in document.parts.items():
        for result, cell in part.cells():
            base = bases.get(result.key)
            baseline = base.cell(cell.target) if base else None
            own = against(cell, result, baseline, base, same_hardware(first, part))
            if part is first and own.ratio:
                own = replace(own, ratio=Interval(1, 1, 1), verdict="baseline")
            cells[result.key, name, cell.target] = replace(own, target=name)
    return cells


def shown_grids(document: Document) -> list[Grid]:
    """The grids that tables and plots show: like for like, where files share a target."""
    return _like_for_like(document) if have_shared_target(document) else grids(document)


def _like_for_like(document: Document) -> list[Grid]:
    """Grids whose columns are the files, and which have each case once for each target."""
    parts, cells = document.parts, same_target_cells(document)
    labels = dict.fromkeys(target.label for part in parts.values() for target in part.targets)
    groups, axis = document.groups(), document.method.versus
    cases: list[Result] = []
    layers: list[Layer] = []
    variants: dict[str, Axes] = {}
    for label in labels:
        numbers: dict[tuple[int, str], int] = {}
        for number, group in groups.items():
            for result in group:
                found = [cell for name in parts if (cell := cells.get((result.key, name, label)))]
                column = column_of(result, axis) if axis and axis in result.params else ""
                numbers[number, column] = len(cases)
                params = {TARGET: label, **result.params}
                cases.append(replace(result, group=len(cases), params=params, cells=found))
        for value in dict.fromkeys(value for _, value in numbers if value) or [""]:
            for layer in document.layers:
                variant = ", ".join(filter(None, [layer.variant, value, label]))
                compared: Axes = {axis: value.split()[-1]} if axis and value else {}
                variants[variant] = {TARGET: label} | variant_axes(layer.variant) | compared
                number = numbers.get((layer.group, value), numbers.get((layer.group, ""), -1))
                layers.append(replace(layer, group=number, variant=variant))
    turned = replace(
        document,
        method=replace(document.method, versus=None, explain=False),
        targets=[replace(part.targets[0], label=name) for name, part in parts.items()],
        cases=[result for result in cases if result.cells],
        layers=layers,
        parts={},
    )
    return grids(turned, variants)

"""Files that stand side by side, as each target against itself in the first file."""

from __future__ import annotations

from msgspec.structs import replace

from xbench.analysis import stats
from xbench.analysis.compare import change
from xbench.analysis.grid import TARGET, Axes, Entry, Grid, column_of, grids, variant_axes
from xbench.results.document import Cell, Document, Interval, Layer, Result


def have_shared_target(document: Document) -> bool:
    labels = [{target.label for target in part.targets} for part in document.parts.values()]
    return any(labels[0] & others for others in labels[1:])


def against(own: Entry, base: Result | None, label: str, one_machine: bool) -> Cell:
    """A cell with its ratio to that target's in another run, in place of its own ratio."""
    cell = own.cell.with_notes(note for note in own.cell.all_notes() if note.kind != "ratio")
    baseline = base.cell(label) if base else None
    found = change(Entry(base, baseline), own, one_machine) if base and baseline else None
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
            own = against(
                Entry(result, cell), bases.get(result.key), cell.target, same_hardware(first, part)
            )
            if part is first and own.ratio:
                own = replace(own, ratio=Interval(1, 1, 1), verdict="baseline")
            cells[result.key, name, cell.target] = replace(own, target=name)
    return cells


def shown_grids(document: Document) -> list[Grid]:
    """Where files share a target, they are the columns, and each case has a row for each target."""
    if not have_shared_target(document):
        return grids(document)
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

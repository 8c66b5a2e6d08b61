"""Files that stand side by side, as each target against itself in the first file."""

from itertools import product

from msgspec.structs import replace

from xbench.analysis import estimator, stats
from xbench.analysis.compare import OTHER_ALLOCATOR, allocator_explains, change
from xbench.analysis.grid import TARGET, Entry, Grid, column_of, grids, subject
from xbench.analysis.setups import written
from xbench.results.document import Cell, Document, Interval, Layer, RecordedTarget, Result


def have_shared_target(document: Document) -> bool:
    labels = [{target.label for target in part.targets} for part in document.parts.values()]
    return any(labels[0] & others for others in labels[1:])


def against(
    own: Entry, base: Result | None, label: str, one_machine: bool, targets: list[RecordedTarget]
) -> Cell:
    """A cell with its ratio to that target's in another run, in place of its own ratio."""
    cell = own.cell.with_notes(note for note in own.cell.all_notes() if note.kind != "ratio")
    baseline = base.cell(label) if base else None
    found = change(Entry(base, baseline), own, one_machine) if base and baseline else None
    if found and baseline and allocator_explains(found, baseline, cell, *targets):
        found, cell = estimator.reaching(found, 1), cell.with_note("ratio", OTHER_ALLOCATOR)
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
            targets = [x for x in first.targets + part.targets if x.label == cell.target]
            own = against(
                Entry(result, cell), base, cell.target, same_hardware(first, part), targets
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
    axis, groups = document.method.versus, document.groups()
    results = [result for group in groups.values() for result in group]
    columns = [column_of(x, axis) if axis and axis in x.params else "" for x in results]
    values = {x: r.params[axis] for r, x in zip(results, columns, strict=True) if axis and x}
    cases: list[Result] = []
    layers: list[Layer] = []
    for label in labels:
        numbers: dict[tuple[int, str], int] = {}
        for result, column in zip(results, columns, strict=True):
            found = [cell for name in parts if (cell := cells.get((result.key, name, label)))]
            numbers[result.group, column] = len(cases)
            params = {TARGET: label, **result.params}
            cases.append(replace(result, group=len(cases), params=params, cells=found))
        for column, layer in product(values or [""], document.layers):
            value = f"{axis} {written(values[column])}" if column else ""
            variant = ", ".join(filter(None, [f"{TARGET} {label}", layer.variant, value]))
            number = numbers.get((layer.group, column), numbers.get((layer.group, ""), -1))
            layers.append(replace(layer, group=number, variant=variant))
    own = {"model": subject(document)}
    turned = replace(
        document,
        method=replace(document.method, versus=None),
        targets=[replace(part.targets[0], label=name, params=own) for name, part in parts.items()],
        cases=[result for result in cases if result.cells],
        layers=layers,
    )
    return grids(turned)

"""Files that stand side by side, as each target against itself in the first file."""

from msgspec.structs import replace

from xbench.analysis import stats
from xbench.analysis.arrange import Arrangement, grids
from xbench.analysis.compare import OTHER_ALLOCATOR, across_runs
from xbench.analysis.grid import Grid
from xbench.results.document import Cell, CellId, Document, Interval, Measurement


def joined_label(file: str, label: str) -> str:
    """What the joined document calls a column of one of its files."""
    return f"{file} {label}"


def have_shared_target(document: Document) -> bool:
    """Whether the first of the joined files has a column's label in common with a later one."""
    labels = [{target.label for target in part.targets} for part in document.parts.values()]
    return any(labels[0] & others for others in labels[1:])


def same_hardware(first: Document, second: Document) -> bool:
    return first.machine.hardware == second.machine.hardware


def against(measured: Measurement, baseline: Measurement | None, *, one_machine: bool) -> Cell:
    """The cell with its ratio to a cell of another run, in place of its own ratio."""
    cell = measured.cell.without_ratio()
    across = across_runs(baseline, measured, one_machine=one_machine) if baseline else None
    if across is None:
        return cell
    if not across.comparable:
        cell = cell.with_note("ratio", OTHER_ALLOCATOR)
    return replace(cell, ratio=across.ratio, verdict=stats.verdict(across.ratio))


def against_first_file(document: Document) -> dict[str, dict[CellId, Measurement]]:
    """Each file's cells, with their ratios to the same target's cells in the first file."""
    first = next(iter(document.parts.values()))
    baselines = first.measurements()
    by_file: dict[str, dict[CellId, Measurement]] = {name: {} for name in document.parts}
    for name, part in document.parts.items():
        for key, measured in part.measurements().items():
            cell = against(measured, baselines.get(key), one_machine=same_hardware(first, part))
            if part is first and cell.ratio:
                cell = replace(cell, ratio=Interval(1, 1, 1), verdict="baseline")
            by_file[name][key] = measured._replace(cell=cell)
    return by_file


def shown_grids(document: Document) -> list[Grid]:
    """Where files share a target, they are the columns, and each case has a row for each target."""
    if not have_shared_target(document):
        return grids(document)
    labels = dict.fromkeys(x.label for part in document.parts.values() for x in part.targets)
    return Arrangement(document, "machine", list(labels), against_first_file(document)).grids()

"""A document as a report: the side-by-side tables, and what stands around them."""

import shlex
from collections.abc import Callable, Iterator

from xbench.analysis import findings, totals
from xbench.analysis.grid import Grid, GridRow, grids, grouped
from xbench.analysis.machines import have_shared_target, shown_grids
from xbench.report import (
    coverage,
    explain,
    keys,
    layers,
    page_faults,
    precision,
    profile,
    remarks,
    setup,
    summary,
    time_columns,
    words,
)
from xbench.report.records import missing_profiles
from xbench.report.text_table import Report, Table
from xbench.results.document import Document, Measurement, Result


def build_report(document: Document, only_totals: bool = False) -> Report:
    document = page_faults.with_footnote(document)
    report = Report(setup.heading(document), legend=setup.legend(document))
    report.mark_above = precision.mark_above(cell for _, cell in document.cells())
    report.details = setup.details(document)
    report.command = shlex.join(["xbench", *document.command])
    report.alerts = remarks.alerts(document, report)
    found = shown_grids(document)
    lists = [grid for grid in found if grid.is_layers]
    sums = (_table(grid, report) for grid in totals.side_by_side(lists))
    if only_totals:
        report.tables = list(sums)
    else:
        report.tables = list(_tables(document, found, report))
        report.closing = list(sums) if len(lists) > 1 else []
        report.closing += summary.family_tables(found, 1 if have_shared_target(document) else 2)
    report.remarks = coverage.of_document(document) + remarks.remarks(document)
    report.summary = summary.sentences(document, for_one_row=False)
    for each in profile.shown(found):
        report.tables += profile.tables(each)
        if each.answer:
            report.summary.append(each.answer)
    report.remarks += missing_profiles(document, timed_only=True)
    return report


def _tables(document: Document, found: list[Grid], report: Report) -> Iterator[Table]:
    explains, across = document.method.explain, have_shared_target(document)
    for grid in found:
        tables = layers.tables(grid, report) if grid.is_layers else [_table(grid, report)]
        yield from tables
        if explains and not across:
            tables[-1].remarks += explain.findings_in(grid)
            yield from explain.tables(grid, document)
    if across:
        yield from summary.winners(document)
        for grid in grids(document) if explains else ():
            yield from explain.tables(grid, document)


def listing_report(results: list[Result]) -> Report:
    """The cases of a dry run."""
    report = Report(remarks=[words.counted(len(results), "case")])
    for operator, rows in grouped(map(GridRow.of, results), lambda row: row.operator).items():
        report.tables.append(keys.keyed_table(Grid(operator, [], rows), [], [[] for _ in rows]))
    return report


def _table(grid: Grid, report: Report) -> Table:
    results = [own.result for row in grid.rows for own in row.measurements if own]
    extras = []
    if all(result.bandwidth_bound for result in results):
        extras.append(_extra("GB/s", lambda own: findings.rate(own.result.bytes, own.cell)))
    if grid.display.family == "model":
        if len({result.params.get("batch") for result in results}) > 1:
            extras.append(_extra("items/s", findings.items_per_second))
        extras.append(_extra("peak MB", lambda own: findings.peak_megabytes(own.cell)))
    columns, texts = time_columns.side_by_side(grid.titles, grid.rows, report, extras)
    return keys.keyed_table(grid, columns, texts)


def _extra(title: str, number: Callable[[Measurement], float | None]) -> time_columns.Extra:
    def in_row(row: GridRow, column: int) -> float | None:
        own = row.measurements[column]
        return number(own) if own else None

    return time_columns.Extra(title, in_row)

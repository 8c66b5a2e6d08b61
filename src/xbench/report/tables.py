"""A document as a report: the side-by-side tables, and what stands around them."""

import shlex
from collections.abc import Callable, Iterator

from xbench.analysis import findings, totals
from xbench.analysis.arrange import grids
from xbench.analysis.grid import Grid, GridRow, RowSet, grouped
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
    shown = shown_grids(document)
    lists = [grid for grid in shown if grid.is_layers]
    sums = (_table(grid, report) for grid in totals.side_by_side(lists))
    if only_totals:
        report.tables = list(sums)
    else:
        report.tables = list(_tables(document, shown, report))
        report.closing = list(sums) if len(lists) > 1 else []
        least_families = 1 if have_shared_target(document) else 2
        report.closing += summary.family_tables(shown, least_families)
    report.remarks = coverage.of_document(document) + remarks.remarks(document)
    report.summary = summary.sentences(document, for_one_row=False)
    for view in profile.views(shown):
        report.tables += profile.tables(view)
        if view.answer:
            report.summary.append(view.answer)
    report.remarks += missing_profiles(document, timed_only=True)
    return report


def _tables(document: Document, shown: list[Grid], report: Report) -> Iterator[Table]:
    across_machines = have_shared_target(document)
    for grid in shown:
        tables = layers.tables(grid, report) if grid.is_layers else [_table(grid, report)]
        yield from tables
        if document.method.explain and not across_machines:
            tables[-1].remarks += explain.findings_in(grid)
            yield from explain.tables(grid, document)
    if across_machines:
        yield from summary.winners(document)
    if across_machines and document.method.explain:
        for grid in grids(document):
            yield from explain.tables(grid, document)


def listing_report(results: list[Result]) -> Report:
    """The cases of a dry run."""
    report = Report(remarks=[words.counted(len(results), "case")])
    for operator, rows in grouped(map(GridRow.of, results), lambda row: row.operator).items():
        report.tables.append(keys.keyed_table(operator, RowSet(rows), [], [[] for _ in rows]))
    return report


def _table(grid: Grid, report: Report) -> Table:
    results = [m.result for row in grid.rows for m in row.measurements if m]
    extras = []
    if all(result.bandwidth_bound for result in results):
        extras.append(_extra("GB/s", lambda m: findings.rate(m.result.bytes, m.cell)))
    if grid.display.family == "model":
        if len({result.params.get("batch") for result in results}) > 1:
            extras.append(_extra("items/s", findings.items_per_second))
        extras.append(_extra("peak MB", lambda m: findings.peak_megabytes(m.cell)))
    columns, texts = time_columns.side_by_side(grid.titles, grid.rows, report, extras)
    return keys.keyed_table(grid.title, grid, columns, texts)


def _extra(title: str, number: Callable[[Measurement], float | None]) -> time_columns.Extra:
    def in_row(row: GridRow, column: int) -> float | None:
        measurement = row.measurements[column]
        return number(measurement) if measurement else None

    return time_columns.Extra(title, in_row)

"""A document as a report: the side-by-side tables, and what stands around them."""

from __future__ import annotations

import shlex

from xbench.analysis import findings, totals
from xbench.analysis.grid import Grid, Row, grids
from xbench.analysis.machines import have_shared_target, shown_grids
from xbench.report import (
    cells,
    coverage,
    explain,
    labels,
    layers,
    machines,
    remarks,
    setup,
    summary,
    words,
)
from xbench.report.keys import keyed_table
from xbench.report.model import Report, Table, Text
from xbench.results.document import Document, Result


def build_report(document: Document, only_totals: bool = False) -> Report:
    document, legend = labels.shortened(document)
    report = Report(setup.heading(document), legend=legend, details=setup.details(document))
    report.command = shlex.join(["xbench", *document.command])
    report.alerts = remarks.alerts(document, report)
    found = shown_grids(document)
    lists = [grid for grid in found if grid.is_layers]
    sums = totals.side_by_side(lists)
    if only_totals:
        report.tables = [_table(grid, report) for grid in sums]
        report.remarks = [text for grid in lists for text in coverage.model_time(grid)]
    else:
        report.tables = _tables(document, found, report)
        report.closing = [_table(grid, report) for grid in sums if len(lists) > 1]
        if have_shared_target(document):
            report.closing += machines.family_tables(found)
    report.remarks += report.unsaid(coverage.of_document(document)) + remarks.remarks(document)
    report.summary = summary.sentences(document, for_one_row=False)
    return report


def _tables(document: Document, found: list[Grid], report: Report) -> list[Table]:
    tables, across = [], have_shared_target(document)
    for grid in found:
        tables += (
            layers.tables(grid, document, report) if grid.is_layers else [_table(grid, report)]
        )
        if document.method.explain and not across:
            tables[-1].remarks += explain.findings_in(grid)
            tables += explain.tables(grid, document)
    if across:
        for grid in grids(document) if document.method.explain else ():
            tables += explain.tables(grid, document)
        tables += machines.winner_tables(document)
    return tables


def listing_report(results: list[Result]) -> Report:
    """The cases of a dry run."""
    report = Report(remarks=[words.counted(len(results), "case")])
    for operator in dict.fromkeys(result.operator for result in results):
        rows = [Row.of(result) for result in results if result.operator == operator]
        report.tables.append(keyed_table(Grid(operator, [], rows), [], [[] for _ in rows]))
    return report


def _table(grid: Grid, report: Report) -> Table:
    has_rates = all(
        entry.result.bandwidth_bound for row in grid.rows for entry in row.entries if entry
    )
    figure = cells.Figure("GB/s", _rate) if has_rates else None
    return keyed_table(grid, *cells.side_by_side(grid.columns, grid.rows, report, figure))


def _rate(row: Row, column: int) -> Text:
    entry = row.entries[column]
    rate = findings.rate(entry.result.bytes, entry.cell) if entry else None
    return Text(words.digits(rate), number=rate) if rate else Text()

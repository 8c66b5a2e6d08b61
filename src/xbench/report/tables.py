"""A document as a report: the side-by-side tables, and what stands around them."""

import shlex
from collections.abc import Iterator

from xbench.analysis import findings, totals
from xbench.analysis.grid import Grid, Row, grids, grouped
from xbench.analysis.machines import have_shared_target, shown_grids
from xbench.report import (
    cells,
    coverage,
    explain,
    keys,
    layers,
    page_faults,
    precision,
    remarks,
    setup,
    summary,
    words,
)
from xbench.report.model import Report, Table, Text
from xbench.results.document import Document, Result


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
    for operator, rows in grouped(map(Row.of, results), lambda row: row.operator).items():
        report.tables.append(keys.keyed_table(Grid(operator, [], rows), [], [[] for _ in rows]))
    return report


def _table(grid: Grid, report: Report) -> Table:
    entries = (entry for row in grid.rows for entry in row.entries if entry)
    rates = cells.Figure("GB/s", _rate) if all(e.result.bandwidth_bound for e in entries) else None
    return keys.keyed_table(grid, *cells.side_by_side(grid.columns, grid.rows, report, rates))


def _rate(row: Row, column: int) -> Text:
    entry = row.entries[column]
    rate = findings.rate(entry.result.bytes, entry.cell) if entry else None
    return Text(words.digits(rate), number=rate) if rate else Text()

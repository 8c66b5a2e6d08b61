"""A document as a report: the side-by-side tables, and what stands under them."""

from __future__ import annotations

import shlex

from xbench.analysis import totals
from xbench.analysis.grid import Grid, Row, grids
from xbench.analysis.machines import have_shared_target, shown_grids
from xbench.report import cells, explain, layers, machines, setup, summary, words
from xbench.report.keys import keyed_table
from xbench.report.model import Report, Table, Text
from xbench.report.remarks import remarks
from xbench.results.document import Document, Result


def build_report(document: Document, width: int | None = None) -> Report:
    """With a width, a table that would exceed it names its rows in brief."""
    report = Report(setup.heading(document), details=setup.details(document))
    report.command = shlex.join(["xbench", *document.command])
    found, across = shown_grids(document), have_shared_target(document)
    for grid in found:
        if grid.is_layers:
            report.tables += layers.tables(grid, report, width)
        else:
            report.tables.append(_table(grid, report, width))
        if document.method.explain and not across:
            report.tables[-1].remarks += explain.findings_in(grid)
            report.tables += explain.tables(grid, document, width)
    if across:
        for grid in grids(document) if document.method.explain else ():
            report.tables += explain.tables(grid, document, width)
        report.tables += machines.winner_tables(document, width)
        report.summary = machines.winner_lines(document)
        means = machines.family_table(list(document.parts), found)
        report.closing = [means] if means.rows else []
    else:
        report.summary = summary.lines(found)
    report.closing[:0] = [layers.design_table(lists, report) for lists in totals.designs(found)]
    report.summary += document.conclusion
    report.remarks = remarks(document)
    return report


def listing_report(results: list[Result], width: int | None) -> Report:
    """The cases of a dry run."""
    report = Report(remarks=[words.counted(len(results), "case")])
    for operator in dict.fromkeys(result.operator for result in results):
        rows = [Row.of(result) for result in results if result.operator == operator]
        report.tables.append(keyed_table(Grid(operator, [], rows), [], [[] for _ in rows], width))
    return report


def _table(grid: Grid, report: Report, width: int | None) -> Table:
    entries = [entry for row in grid.rows for entry in row.entries if entry]
    rates = bool(entries) and all(entry.result.bandwidth_bound for entry in entries)

    def values(row: Row) -> list[Text]:
        texts = []
        for entry in row.entries:
            texts += [cells.time_of(entry, report), *([cells.rate_of(entry)] if rates else [])]
        return texts + cells.ratios_of(row, report)

    columns = cells.time_columns(grid.columns, "GB/s" if rates else None)
    columns += cells.ratio_columns(grid.columns)
    return keyed_table(grid, columns, list(map(values, grid.rows)), width)

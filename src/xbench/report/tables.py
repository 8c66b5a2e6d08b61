"""A document as a report: the side-by-side tables, and what stands under them."""

from __future__ import annotations

import shlex

from xbench.report import explain, setup, words
from xbench.report.keys import fitted, keyed
from xbench.report.model import Column, Report, Table, Text
from xbench.report.words import SEPARATOR
from xbench.results import findings, stats, totals
from xbench.results.document import Document, Result
from xbench.results.grid import Entry, Grid, Row, grids

SUM_ONLY = (
    "The total is the sum of the listed layers, each times its count: not a whole-model time."
)
ABSENT = "not in these results: an impossible case, another shard's, or never reached"
TRY_BEST = "Another layout can be far faster here: add --best to race the settings."
MOST_SKIPPED = 5
BESIDE_SHAPE = ("batch", "dtype", "pass")


def build_report(document: Document, width: int | None = None) -> Report:
    """With a width, axes move into the headings of further tables until the rows fit."""
    report = Report(setup.heading(document), details=setup.details(document))
    report.command = shlex.join(["xbench", *document.command])
    for grid in grids(document):
        if grid.is_layers:
            report.tables.append(_layer_table(grid, report, width))
        else:
            report.tables += fitted(grid, lambda part: _table(part, report), width)
        if document.method.explain:
            report.tables[-1].remarks += explain.findings_in(grid)
            report.tables += explain.tables(grid, document, width)
    report.remarks = _remarks(document)
    return report


def listing_report(results: list[Result], width: int | None) -> Report:
    """The cases of a dry run."""
    report = Report()
    for operator in dict.fromkeys(result.operator for result in results):
        rows = [Row(operator, r.params, r.implied, []) for r in results if r.operator == operator]
        report.tables += fitted(Grid(operator, [], rows), lambda part: _table(part, report), width)
    report.remarks = [f"{len(results):,} case{'s' * (len(results) != 1)}"]
    return report


def _table(grid: Grid, report: Report) -> Table:
    heading, columns, keys = keyed(grid)
    entries = [entry for row in grid.rows for entry in row.entries if entry]
    rates = bool(entries) and all(entry.result.bandwidth_bound for entry in entries)
    rows = [key + _values(row, report, rates) for key, row in zip(keys, grid.rows, strict=True)]
    return Table(heading, columns + _value_columns(grid, rates), rows)


def _value_columns(grid: Grid, rates: bool) -> list[Column]:
    columns = []
    for label in grid.columns:
        columns += [Column(f"{label} ms"), *[Column("GB/s")] * rates]
    for label in grid.columns[1:]:
        title = f"{label} vs {grid.columns[0]}"
        brief = f"vs {grid.columns[0]}" if len(grid.columns) == 2 else f"{label} vs first"
        columns.append(Column(title if len(title) <= 24 else min(title, brief, key=len), left=True))
    return columns


def _values(row: Row, report: Report, rates: bool) -> list[Text]:
    texts = []
    for entry in row.entries:
        texts += [_time(entry, report), *([_rate(entry)] if rates else [])]
    return texts + [_verdict(entry, report) for entry in row.entries[1:]]


def _time(entry: Entry | None, report: Report) -> Text:
    if entry is None:
        return Text("-", report.marks([ABSENT]))
    cell = entry.cell
    marks = report.marks(cell.time_notes)
    if cell.time_ms is None:
        return Text(cell.status, marks, tone=cell.status)
    return Text(words.time(cell.time_ms), marks, cell.time_ms.value)


def _rate(entry: Entry | None) -> Text:
    rate = entry and findings.rate(entry.result.bytes, entry.cell)
    if not (rate and entry and entry.cell.time_ms):
        return Text()
    return Text(words.supported(rate, entry.cell.time_ms.spread), number=rate)


def _verdict(entry: Entry | None, report: Report) -> Text:
    if entry is None or entry.cell.ratio is None:
        return Text()
    cell = entry.cell
    marks = report.marks(cell.ratio_notes)
    text = words.verdict(cell.verdict, cell.ratio)
    return Text(text, marks, entry.cell.ratio.value, cell.verdict or "")


def _layer_table(grid: Grid, report: Report, width: int | None) -> Table:
    found = {n: {row.params[n] for row in grid.rows if n in row.params} for n in BESIDE_SHAPE}
    shared = {name: min(values) for name, values in found.items() if len(values) == 1}
    differing = [name for name, values in found.items() if len(values) > 1]
    count = sum(row.layer.count for row in grid.rows if row.layer)
    parts = [f"{count} layer{'s' * (count != 1)}", *words.phrases(shared)]
    parts += [part for part in grid.title.split(", ") if part and part.split()[0] not in shared]
    times = [totals.total_time(grid, column) for column in range(len(grid.columns))]
    ratios = [totals.total_ratio(grid, column) for column in range(1, len(grid.columns))]
    total = [Text("total"), Text(), Text(str(count))]
    lacking = "no total, as a layer has no time: the rest would sum to too little"
    total += [
        Text(words.time(t), "", t.value) if t else Text("-", report.marks([lacking])) for t in times
    ]
    total += [
        Text(words.verdict(stats.verdict(r), r), "", r.value, stats.verdict(r)) if r else Text()
        for r in ratios
    ]
    keys = [Column("layer", True, left=True), Column("shape", left=True), Column("count", True)]
    rows = [
        [
            Text(_told_apart(row, differing)),
            Text(words.shape(row) if row.layer.name else ""),
            Text(str(row.layer.count), number=row.layer.count),
            *_values(row, report, rates=False),
        ]
        for row in grid.rows
        if row.layer
    ]
    table = Table(SEPARATOR.join(parts), keys + _value_columns(grid, False), rows, [total])
    if (width and table.width() > width) or not any(row[1].text for row in rows):
        del table.columns[1]
        for cells in (*rows, total):
            del cells[1]
    table.remarks = [SUM_ONLY] + [
        _gap(grid, column)
        for column, ratio in enumerate(ratios, 1)
        if ratio and stats.verdict(ratio) in ("faster", "slower")
    ]
    return table


def _told_apart(row: Row, differing: list[str]) -> str:
    own = words.phrases({name: row.params[name] for name in differing if name in row.params})
    return SEPARATOR.join([words.layer_name(row), *own])


def _gap(grid: Grid, column: int) -> str:
    gaps = totals.main_gaps(grid, column)
    layers = ", ".join(
        f"{words.layer_name(row)} ({words.digits(abs(ms), 2)} ms)" for row, ms in gaps
    )
    verb = "loses" if gaps[0][1] > 0 else "gains"
    return f"{grid.columns[column]} {verb} most against {grid.columns[0]} in {layers}."


def _remarks(document: Document) -> list[str]:
    remarks = [f"Skipped: {reason}" for reason in document.skipped[:MOST_SKIPPED]]
    if len(document.skipped) > MOST_SKIPPED:
        remarks.append(f"Skipped for {len(document.skipped) - MOST_SKIPPED} more such reasons.")
    remarks += [f"Left out: {reason}" for reason in document.left_out.values()]
    remarks += document.notes
    if not document.complete:
        remarks.append(
            f"Unfinished: {len(document.groups())} of {document.planned} done. "
            "If it was saved, --resume times the rest."
        )
    plain = all(
        t.gpu is None and t.settings.get("layout", "nchw") == "nchw" for t in document.targets
    ) and any("layout" in target.settings for target in document.targets)
    if plain and not document.method.best and {r.operator for r in document.cases} == {"dwconv"}:
        remarks.append(TRY_BEST)
    return remarks

"""What --explain adds to a report."""

from __future__ import annotations

from xbench.report import words
from xbench.report.keys import fitted, keyed
from xbench.report.model import Column, Table, Text
from xbench.results import findings
from xbench.results.document import Document, Target
from xbench.results.findings import Cliff, Series
from xbench.results.grid import Entry, Grid, Row

MOST_FINDINGS = 20


def findings_in(grid: Grid) -> list[str]:
    lines = []
    for series in findings.all_series(grid):
        where = f" (at {', '.join(words.phrases(series.where))})" if series.where else ""
        lines += [
            f"Crossover: {grid.columns[column]} leads from {_point(series, row.params)}{where}."
            for row, column in findings.crossovers(series)
        ]
        lines += [_cliff(grid, series, cliff, where) for cliff in findings.cliffs(series)]
    more = [f"And {len(lines) - MOST_FINDINGS} more."] if len(lines) > MOST_FINDINGS else []
    return lines[:MOST_FINDINGS] + more


def _point(series: Series, params: dict[str, int | str | bool]) -> str:
    return words.phrases({series.axis: params[series.axis]})[0]


def _cliff(grid: Grid, series: Series, cliff: Cliff, where: str) -> str:
    before, after = cliff.before.cell.kernel, cliff.after.cell.kernel
    kernels = ""
    if before and after:
        kernels = f"; both run {after}" if before == after else f"; {before} gives way to {after}"
    last = words.value(series.axis, cliff.after.result.params[series.axis])
    return (
        f"Cliff: from {_point(series, cliff.before.result.params)} to {last}{where}, "
        f"{grid.columns[cliff.column]} takes {words.digits(cliff.time, 2)}× the time for "
        f"{words.digits(cliff.work, 2)}× the work{kernels}."
    )


def tables(grid: Grid, document: Document, width: int | None) -> list[Table]:
    """For each column, a table of what stands behind its times."""
    targets = {target.label: target for target in document.targets}
    found = []
    for column, label in enumerate(grid.columns):
        rows = [
            Row(
                row.operator,
                {"layer": words.layer_name(row)} if row.layer else row.params,
                row.implied,
                [entry],
            )
            for row in grid.rows
            if (entry := row.entries[column]) and entry.cell.time_ms
        ]
        if rows:
            found += fitted(
                Grid(f"{label} explained", [label], rows), lambda g: _table(g, targets), width
            )
    if found:
        found[-1].remarks = list(dict.fromkeys(filter(None, map(_limits, document.targets))))
    return found


def _table(grid: Grid, targets: dict[str, Target]) -> Table:
    heading, columns, keys = keyed(grid)
    columns += [Column(title) for title in ("GFLOP/s", "GB/s", "of limit", "peak MB", "first ms")]
    rows = [
        key + _facts(entry, targets[entry.cell.target])
        for key, row in zip(keys, grid.rows, strict=True)
        if (entry := row.entries[0])
    ]
    return Table(heading, [*columns, Column("ran", left=True)], rows)


def _facts(entry: Entry, target: Target) -> list[Text]:
    def number(amount: float | None) -> Text:
        return Text("-") if amount is None else Text(words.digits(amount, 2), number=amount)

    result, cell = entry
    share, bound = findings.share_of_limit(result, cell, target) or (None, "")
    percent = Text("-")
    if share is not None:
        percent = Text(f"{share:.{int(share < 0.095)}%} {bound}", number=share)
    return [
        number(findings.rate(result.flops, cell)),
        number(findings.rate(result.bytes, cell)),
        percent,
        number(None if cell.peak_bytes is None else cell.peak_bytes / 1e6),
        number(cell.first_call_ms),
        Text(cell.kernel or "-"),
    ]


def _limits(target: Target) -> str:
    limits = target.limits
    if limits is None:
        return ""
    products = ", ".join(f"{words.digits(v, 2)} in {dtype}" for dtype, v in limits.gflops.items())
    cached = f", {words.digits(limits.cache_gbps, 2)} in cache" if limits.cache_gbps else ""
    return (
        f"Limits on {target.settings.get('device')} at threads={target.settings.get('threads')}: "
        f"a matrix product's GFLOP/s are {products}; a copy's GB/s are "
        f"{words.digits(limits.memory_gbps, 2)} in memory{cached}. Taps on padding do not count."
    )

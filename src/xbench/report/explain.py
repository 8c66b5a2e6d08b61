"""What --explain adds to a report."""

from __future__ import annotations

from xbench.analysis import findings
from xbench.analysis.findings import Cliff, Series
from xbench.analysis.grid import Grid, Row
from xbench.report import words
from xbench.report.keys import keyed_table
from xbench.report.model import Column, Table, Text
from xbench.results.document import Document, RecordedTarget

MOST_FINDINGS = 20
COSTS = ("export", "load", "compile")
COLUMNS = [
    *map(Column, ("GFLOP/s", "GB/s", "of limit", "peak MB", "first ms")),
    *(Column(f"{name} ms") for name in COSTS),
    Column("ran", left=True),
]


def findings_in(grid: Grid) -> list[str]:
    lines = []
    for series in findings.all_series(grid):
        where = (
            f" (at {', '.join(words.phrases(series.where, grid.display))})" if series.where else ""
        )
        for row, column in findings.crossovers(series):
            point = words.named(row, [series.axis])
            lines.append(f"Crossover: {grid.columns[column]} leads from {point}{where}.")
        lines += [_cliff(grid, series, cliff, where) for cliff in findings.cliffs(series)]
    more = [f"And {len(lines) - MOST_FINDINGS} more."] if len(lines) > MOST_FINDINGS else []
    return lines[:MOST_FINDINGS] + more


def _cliff(grid: Grid, series: Series, cliff: Cliff, where: str) -> str:
    before, after = cliff.before.cell.kernel, cliff.after.cell.kernel
    kernels = ""
    if before and after:
        kernels = f"; both run {after}" if before == after else f"; {before} gives way to {after}"
    first = words.named(Row.of(cliff.before.result), [series.axis])
    last = words.value(series.axis, cliff.after.result.params[series.axis], grid.display)
    return (
        f"Cliff: from {first} to {last}{where}, "
        f"{grid.columns[cliff.column]} takes {words.digits(cliff.time, 2)}× the time for "
        f"{words.digits(cliff.work, 2)}× the work{kernels}."
    )


def tables(grid: Grid, document: Document) -> list[Table]:
    """For each column, a table of the rates, memory and kernel behind its times."""
    targets = {target.label: target for target in document.targets}
    found = []
    for column, label in enumerate(grid.columns):
        rows = [
            Row(
                row.operator,
                {"layer": words.layer_name(row)} if row.layer else row.params,
                row.implied,
                [entry],
                row.display,
            )
            for row in grid.rows
            if (entry := row.entries[column]) and entry.cell.time_ms
        ]
        if rows:
            own = Grid(f"{label} explained", [label], rows)
            facts = [_facts(targets, row) for row in rows]
            known = [n for n in range(len(COLUMNS)) if any(x[n].text != "-" for x in facts)]
            texts = [[x[n] for n in known] for x in facts]
            found.append(keyed_table(own, [COLUMNS[n] for n in known], texts))
    if found and any(result.flops or result.bytes for result in document.cases):
        found[-1].remarks = list(dict.fromkeys(filter(None, map(_limits, document.targets))))
    return found


def _facts(targets: dict[str, RecordedTarget], row: Row) -> list[Text]:
    def number(amount: float | None) -> Text:
        return Text("-") if amount is None else Text(words.digits(amount, 2), number=amount)

    [(result, cell)] = filter(None, row.entries)
    target = targets[cell.target]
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
        *(number(cell.costs_ms.get(name)) for name in COSTS),
        Text(cell.kernel or "-"),
    ]


def _limits(target: RecordedTarget) -> str:
    limits = target.limits
    if limits is None:
        return ""
    products = ", ".join(f"{words.digits(v, 2)} in {dtype}" for dtype, v in limits.gflops.items())
    cached = f", {words.digits(limits.cache_gbps, 2)} in cache" if limits.cache_gbps else ""
    return (
        f"Limits on {target.settings.get('device')} at threads={target.settings.get('threads')}: "
        f"a matrix product's GFLOP/s are {products}; a copy's GB/s are "
        f"{words.digits(limits.memory_gbps, 2)} in memory{cached}. Work on padding is not counted."
    )

"""What --explain adds to a report."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from xbench.analysis import findings
from xbench.analysis.grid import TARGET, Axes, Grid, GridRow, RowSet
from xbench.report import words
from xbench.report.keys import keyed_table
from xbench.report.text_table import Table, TableColumn, Text
from xbench.results.document import Document, Limits, Measurement, RecordedTarget

MOST_FINDINGS = 20
COSTS = ("export", "load", "compile")


def findings_in(grid: Grid) -> list[str]:
    lines = [x for axis, rows in findings.all_series(grid) for x in _findings(grid, axis, rows)]
    if len(lines) > MOST_FINDINGS:
        lines[MOST_FINDINGS:] = [f"And {len(lines) - MOST_FINDINGS} more."]
    return lines


def _findings(grid: Grid, axis: str, series: list[GridRow]) -> Iterator[str]:
    fixed = words.named(series[0], [name for name in grid.varying if name != axis])
    where = f" (at {fixed})" if fixed else ""
    for row, column in findings.crossovers(series):
        yield f"Crossover: {grid.titles[column]} leads from {words.named(row, [axis])}{where}."
    for column, label in enumerate(grid.titles):
        for before, after, time, work in findings.cliffs(series, column):
            was, now = before.cell.kernel, after.cell.kernel
            kernels = f"; both run {now}" if was == now else f"; {was} gives way to {now}"
            yield (
                f"Cliff: from {words.named(GridRow.of(before.result), [axis])} to "
                f"{words.value(axis, after.result.params[axis], grid.display)}{where}, "
                f"{label} takes {words.digits(time, 2)}× the time for "
                f"{words.digits(work, 2)}× the work{kernels if was and now else ''}."
            )


def tables(grid: Grid, document: Document) -> list[Table]:
    """The rates, memory and kernel behind the times: a table for each column, or one for a row."""
    is_one_row = len(grid.rows) == 1 and not document.method.versus
    by_title: dict[str, list[GridRow]] = defaultdict(list)
    for row in grid.rows:
        params: Axes = {"layer": words.layer_name(row)} if row.layer else row.params
        for column, measurement in row.timed.items():
            label = grid.titles[column]
            keys = {TARGET: label} | params if is_one_row else params
            title = grid.title if is_one_row else label
            by_title[title].append(replace(row, params=keys, measurements=[measurement]))
    tables = []
    for title, rows in by_title.items():
        by_row = [_facts(row.timed[0]) for row in rows]
        if names := [name for name in by_row[0] if any(facts[name] for facts in by_row)]:
            columns = [TableColumn(name, left=name == "ran") for name in names]
            texts = [[facts[name] or Text("-") for name in names] for facts in by_row]
            tables.append(keyed_table(f"{title} explained".strip(), RowSet(rows), columns, texts))
    if tables and any(result.flops or result.bytes for result in document.cases):
        limits = [_limits(target, target.limits) for target in document.targets if target.limits]
        tables[-1].remarks = list(dict.fromkeys(limits))
    return tables


def _facts(measurement: Measurement) -> dict[str, Text | None]:
    def number(amount: float | None) -> Text | None:
        return None if amount is None else Text(words.digits(amount, 2), number=amount)

    result, cell, _ = measurement
    share, bound = findings.share_of_limit(measurement) or (0, "")
    percent = f"{share:.1%}" if share < 0.095 else f"{share:.0%}"
    return {
        "GFLOP/s": number(findings.rate(result.flops, cell)),
        "GB/s": number(findings.rate(result.bytes, cell)),
        "of limit": Text(f"{percent} {bound}", "", share) if bound else None,
        "peak MB": number(findings.peak_megabytes(cell)),
        "first ms": number(cell.first_call_ms),
        **{f"{name} ms": number(cell.costs_ms.get(name)) for name in COSTS},
        "ran": Text(cell.kernel) if cell.kernel else None,
    }


def _limits(target: RecordedTarget, limits: Limits) -> str:
    products = ", ".join(f"{words.digits(v, 2)} in {dtype}" for dtype, v in limits.gflops.items())
    cached = f", {words.digits(limits.cache_gbps, 2)} in cache" if limits.cache_gbps else ""
    return (
        f"Limits on {target.settings.get('device')} at threads={target.settings.get('threads')}: "
        f"a matrix product's GFLOP/s are {products}; a copy's GB/s are "
        f"{words.digits(limits.memory_gbps, 2)} in memory{cached}. Work on padding is not counted."
    )

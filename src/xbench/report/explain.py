"""What --explain adds to a report."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from xbench.analysis import findings
from xbench.analysis.grid import TARGET, Axes, Grid, GridRow
from xbench.report import words
from xbench.report.keys import keyed_table
from xbench.report.text_table import Table, TableColumn, Text
from xbench.results.document import Document, Measurement, RecordedTarget

MOST_FINDINGS = 20
COSTS = ("export", "load", "compile")


def findings_in(grid: Grid) -> list[str]:
    varying, lines = grid.varying, list[str]()
    for axis, series in findings.all_series(grid):
        at = words.named(series[0], [name for name in varying if name != axis])
        lines += _findings(Grid("", grid.columns, series), axis, f" (at {at})" if at else "")
    more = [f"And {len(lines) - MOST_FINDINGS} more."] if len(lines) > MOST_FINDINGS else []
    return lines[:MOST_FINDINGS] + more


def _findings(series: Grid, axis: str, where: str) -> Iterator[str]:
    for row, column in findings.crossovers(series.rows):
        yield f"Crossover: {series.titles[column]} leads from {words.named(row, [axis])}{where}."
    for column, label in enumerate(series.titles):
        for before, after, time, work in findings.cliffs(series.rows, column):
            was, now = before.cell.kernel, after.cell.kernel
            kernels = f"; both run {now}" if was == now else f"; {was} gives way to {now}"
            yield (
                f"Cliff: from {words.named(GridRow.of(before.result), [axis])} to "
                f"{words.value(axis, after.result.params[axis], series.display)}{where}, "
                f"{label} takes {words.digits(time, 2)}× the time for "
                f"{words.digits(work, 2)}× the work{kernels if was and now else ''}."
            )


def tables(grid: Grid, document: Document) -> list[Table]:
    """The rates, memory and kernel behind the times: a table for each column, or one for a row."""
    found = []
    is_one = len(grid.rows) == 1 and not document.method.versus
    parts: dict[str, list[GridRow]] = defaultdict(list)
    for row in grid.rows:
        params: Axes = {"layer": words.layer_name(row)} if row.layer else row.params
        for label, own in zip(grid.titles, row.measurements, strict=True):
            if own and own.cell.time_ms:
                named = {TARGET: label} | params if is_one else params
                title = grid.title if is_one else label
                parts[title].append(replace(row, params=named, measurements=[own]))
    for title, rows in parts.items():
        facts = [_facts(own) for row in rows for own in row.measurements if own]
        if names := [name for name in facts[0] if any(own[name] for own in facts)]:
            columns = [TableColumn(name, left=name == "ran") for name in names]
            texts = [[own[name] or Text("-") for name in names] for own in facts]
            found.append(keyed_table(Grid(f"{title} explained".strip(), [], rows), columns, texts))
    if found and any(result.flops or result.bytes for result in document.cases):
        found[-1].remarks = list(dict.fromkeys(filter(None, map(_limits, document.targets))))
    return found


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

"""What the numbers say: rates, shares of the machine's limit, crossovers and cliffs."""

import re
from collections.abc import Iterator
from itertools import pairwise
from math import prod
from typing import NamedTuple

from xbench.analysis import stats
from xbench.analysis.grid import Grid, GridRow
from xbench.results.document import Cell, Interval, Measurement

# Leaving a cache level costs up to about twice the time for the same work; a cliff is more.
CLIFF = 3.0


def rate(amount: int, cell: Cell) -> float | None:
    """Billions a second."""
    return amount / cell.time_ms.value / 1e6 if cell.time_ms and amount else None


def items_per_second(measurement: Measurement) -> float | None:
    batch = measurement.result.params.get("batch")
    time = measurement.cell.time_ms
    return 1000 * batch / time.value if time and isinstance(batch, int) else None


def peak_megabytes(cell: Cell) -> float | None:
    return None if cell.peak_bytes is None else cell.peak_bytes / 1e6


def share_of_limit(measurement: Measurement) -> tuple[float, str] | None:
    """The least time that the machine could take, over the time taken, and what sets it."""
    result, cell, target = measurement
    limits = target.limits
    if not (limits and cell.time_ms):
        return None
    # A GPU's peak differs by up to 64 times between dtypes, so float32's cannot stand in there.
    stand_in = None if target.gpu else limits.gflops.get("float32")
    peak = limits.gflops.get(result.dtype, stand_in)
    if peak is None and result.useful_flops and not result.bandwidth_bound:
        return None
    may_be_cached = result.bytes / result.depth <= limits.cache_bytes
    cache_gbps = limits.cache_gbps if may_be_cached else None
    least_ns = {
        "compute": result.useful_flops / peak if peak else 0,
        "cache" if cache_gbps else "memory": result.bytes / (cache_gbps or limits.memory_gbps),
    }
    shares = {bound: ns / 1e6 / cell.time_ms.value for bound, ns in least_ns.items()}
    if may_be_cached and shares.get("memory", 0) > 1:  # it ran from a cache of unknown speed
        return None
    bound = max(shares, key=lambda name: shares[name])
    return (shares[bound], bound) if shares[bound] else None


def ratio_between(row: GridRow, column: int, other: int) -> Interval:
    """One timed column over another, which is the table's ratio if either is the baseline."""
    ours, theirs = row.time(column), row.time(other)
    assert ours and theirs
    if other == 0 and (ratio := row.ratio(column)):
        return ratio
    if column == 0 and (ratio := row.ratio(other)):
        return ratio.inverse()
    return stats.quotient(ours, theirs)


def is_race(row: GridRow) -> bool:
    return len(row.timed) > 1 and not row.undecided


class Lead(NamedTuple):
    first: int  # a column
    second: int
    ratio: Interval  # the first's time over the second's


def lead(row: GridRow) -> Lead | None:
    """The column that clearly beats every other timed one, if there is one."""
    if not is_race(row):
        return None
    first, *others = row.timed
    over_first = {first: 1.0} | {n: ratio_between(row, n, first).value for n in others}
    best = min(over_first, key=lambda column: over_first[column])
    leads = [Lead(best, n, ratio_between(row, best, n)) for n in row.timed if n != best]
    is_clear = all(stats.verdict(lead.ratio) == "faster" for lead in leads)
    return max(leads, key=lambda lead: lead.ratio.value) if is_clear else None


def leader(row: GridRow) -> int | None:
    return clear.first if (clear := lead(row)) else None


def all_series(grid: Grid) -> Iterator[tuple[str, list[GridRow]]]:
    """Each numeric axis, with each set of rows that differ in it alone, in its order."""
    if grid.is_layers:
        return
    for axis in grid.varying:
        for part in grid.split([name for name in grid.varying if name != axis]):
            if len(rows := _in_order_of_size(part.rows, axis)) > 1:
                yield axis, rows


def _in_order_of_size(rows: list[GridRow], axis: str) -> list[GridRow]:
    """The rows with a number or a size on that axis, smallest first. Beside 5x9, 7 means 7x7."""
    sizes: list[tuple[GridRow, list[float]]] = []
    for row in rows:
        value = row.params.get(axis)
        if isinstance(value, int | float) and not isinstance(value, bool):
            sizes.append((row, [value]))
        elif re.fullmatch(r"[0-9]{1,18}(x[0-9]{1,18})*", str(value)):
            sizes.append((row, [int(length) for length in str(value).split("x")]))
    dims = max((len(size) for _, size in sizes), default=1)
    sizes.sort(key=lambda pair: prod(pair[1] * (dims // len(pair[1]))))
    return [row for row, _ in sizes]


def crossovers(series: list[GridRow]) -> Iterator[tuple[GridRow, int]]:
    """Each row at which the lead passes to another column, with that column."""
    previous = None
    for row in series:
        if (column := leader(row)) is not None:
            if previous not in (None, column):
                yield row, column
            previous = column


class Cliff(NamedTuple):
    """Neighbouring cases between which the time grows far more than the work."""

    before: Measurement
    after: Measurement
    time_factor: float
    work_factor: float


def cliffs(series: list[GridRow], column: int) -> Iterator[Cliff]:
    timed = [row.timed[column] for row in series if row.time(column)]
    for before, after in pairwise(timed):
        assert before.cell.time_ms and after.cell.time_ms
        was, now = before.result, after.result
        growths = [b / a for a, b in ((was.flops, now.flops), (was.bytes, now.bytes)) if a]
        time = stats.quotient(after.cell.time_ms, before.cell.time_ms)
        expected = max([1, *growths])
        if growths and time.value > CLIFF * expected and time.low > expected:
            yield Cliff(before, after, time.value, max(growths))

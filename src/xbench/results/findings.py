"""What the numbers say: rates, shares of the machine's limit, crossovers and cliffs."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from math import prod

from xbench.results import stats
from xbench.results.document import Cell, Result, Target
from xbench.results.grid import Axes, Entry, Grid, Row

# Leaving a cache level costs up to about twice the time for the same work; a cliff is more.
CLIFF = 3.0


def rate(amount: int, cell: Cell) -> float | None:
    """Billions a second."""
    return amount / cell.time_ms.value / 1e6 if cell.time_ms and amount else None


def share_of_limit(result: Result, cell: Cell, target: Target) -> tuple[float, str] | None:
    """The least time that the machine could take, over the time taken, and what sets it."""
    limits = target.limits
    if not (limits and cell.time_ms):
        return None
    peak = limits.gflops.get(str(result.params.get("dtype")), limits.gflops.get("float32"))
    cached = result.bytes / int(result.params.get("depth", 1)) <= limits.cache_bytes
    bandwidth = limits.cache_gbps if cached else limits.memory_gbps
    least_ms = {
        "compute": result.useful_flops / peak / 1e6 if peak else 0,
        "cache" if cached else "memory": result.bytes / bandwidth / 1e6 if bandwidth else 0,
    }
    bound = max(least_ms, key=lambda name: least_ms[name])
    return (least_ms[bound] / cell.time_ms.value, bound) if least_ms[bound] else None


def leader(row: Row) -> int | None:
    """The column that clearly beats every other timed one."""
    ratios = {n: e.cell.ratio for n, e in enumerate(row.entries) if e and e.cell.ratio}
    if len(ratios) < 2:
        return None
    best = min(ratios, key=lambda column: ratios[column].value)
    others = (ratio for column, ratio in ratios.items() if column != best)
    clear = all(stats.verdict(stats.quotient(ratios[best], ratio)) == "faster" for ratio in others)
    return best if clear else None


@dataclass(frozen=True)
class Series:
    """Rows that differ in one numeric axis only, in its order."""

    axis: str
    where: Axes  # the other varying axes
    rows: list[Row]


def all_series(grid: Grid) -> Iterator[Series]:
    varying = [] if grid.is_layers else grid.axes()[1]
    for axis in varying:
        others = [name for name in varying if name != axis]
        for part in grid.split(others):
            rows = _in_order_of_size(part.rows, axis)
            if len(rows) > 1:
                where = {name: rows[0].params[name] for name in others if name in rows[0].params}
                yield Series(axis, where, rows)


def _in_order_of_size(rows: list[Row], axis: str) -> list[Row]:
    """Those with a number or a size on that axis. Beside 5x9, 7 stands for 7x7."""
    sizes = [
        (row, list(map(int, text.split("x"))))
        for row in rows
        if re.fullmatch(r"[0-9]{1,18}(x[0-9]{1,18})*", text := str(row.params.get(axis)))
    ]
    dims = max((len(size) for _, size in sizes), default=1)
    sizes.sort(key=lambda pair: prod(pair[1] * (dims // len(pair[1]))))
    return [row for row, _ in sizes]


def crossovers(series: Series) -> Iterator[tuple[Row, int]]:
    """Each row from which another column leads than the last one that did."""
    led = [(row, column) for row in series.rows if (column := leader(row)) is not None]
    return (after for before, after in pairwise(led) if before[1] != after[1])


@dataclass(frozen=True)
class Cliff:
    column: int
    before: Entry
    after: Entry
    time: float
    work: float


def cliffs(series: Series) -> Iterator[Cliff]:
    for column in range(len(series.rows[0].entries)):
        entries = (row.entries[column] for row in series.rows)
        timed = [(entry, entry.cell.time_ms) for entry in entries if entry and entry.cell.time_ms]
        for (before, earlier), (after, later) in pairwise(timed):
            growth = [
                getattr(after.result, amount) / getattr(before.result, amount)
                for amount in ("flops", "bytes")
                if getattr(before.result, amount)
            ]
            work, time = max(growth, default=1), stats.quotient(later, earlier)
            if time.value > CLIFF * max(work, 1) and time.low > max(work, 1):
                yield Cliff(column, before, after, time.value, work)

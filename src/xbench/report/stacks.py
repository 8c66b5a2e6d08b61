"""A list's total as stacked bars, for the plot and the page alike."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple

from xbench.analysis import totals
from xbench.analysis.grid import Grid, Row
from xbench.report import words
from xbench.report.words import SEPARATOR

MOST_PARTS = 9


class Stack(NamedTuple):
    label: str
    ms: list[float]  # one for each part; empty where there is no total


class Stacks(NamedTuple):
    title: str
    parts: list[str]  # operator families, or layers where all are of one family
    bars: list[Stack]


def stacks(lists: list[Grid]) -> Stacks:
    rows = [row for grid in lists for row in grid.rows]
    by_family = len({row.display.family for row in rows}) > 1

    def part_of(row: Row) -> str:
        return row.display.family if by_family else words.layer_name(row)

    names = list(dict.fromkeys(grid.listing.name for grid in lists if grid.listing))
    sums: list[tuple[str, Counter[str]]] = []
    for column, label in enumerate(lists[0].columns):
        for grid in lists:
            own: Counter[str] = Counter()
            for row in grid.rows if totals.total_time(grid.rows, column) else ():
                own.update({part_of(row): totals.layer_ms(row, column)})
            name = grid.listing.name if grid.listing and len(names) > 1 else ""
            sums.append((SEPARATOR.join(filter(None, [name, grid.title, label])), own))
    parts = [part for part, _ in sum((own for _, own in sums), Counter[str]()).most_common()]
    groups = {part: [part] for part in parts}
    if len(parts) > MOST_PARTS:
        rest = parts[MOST_PARTS - 1 :]
        groups = {part: [part] for part in parts[: MOST_PARTS - 1]} | {f"{len(rest)} others": rest}
    bars = [
        Stack(label, [sum(own[part] for part in group) for group in groups.values()] if own else [])
        for label, own in sums
    ]
    return Stacks(words.listed(names) or "layers", list(groups), bars)

"""Cases as rows, with a cell in each column. Tables, plots and findings all start from these."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from xbench.results.document import (
    Cell,
    Display,
    Interval,
    Layer,
    Listing,
    Measurement,
    Result,
    Value,
)

Axes = dict[str, Value]
TARGET = "target"  # an axis of the rows, where the columns are something else
ALWAYS_NEUTRAL: Axes = {"dims": 2, "depth": 1}
Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


def distinct(values: Iterable[Item]) -> list[Item]:
    """Without repeats. Unlike a set, it tells 1, 1.0 and True apart."""
    return list({repr(value): value for value in values}.values())


def merged_order(lists: Iterable[Iterable[Key]]) -> list[Key]:
    """The lists merged without repeats, with each item after its predecessor in its own list."""
    order: list[Key] = []
    for items in dict.fromkeys(map(tuple, lists)):
        for position, item in enumerate(items):
            if item not in order:
                order.insert(order.index(items[position - 1]) + 1 if position else 0, item)
    return order


class Versus(NamedTuple):
    """A value of the --versus axis."""

    title: str
    value: Value


class ColumnKey(NamedTuple):
    """What tells the cells of one row apart. A grid's column has one of these parts."""

    target: str = ""
    versus: Versus | None = None
    machine: str = ""  # the short name of a file that stands beside others
    listing: str = ""  # where the totals of several lists stand side by side

    @property
    def title(self) -> str:
        return self.versus.title if self.versus else self.target or self.machine or self.listing

    def within(self, rest: ColumnKey) -> ColumnKey:
        """The whole key of this column's cell, given the parts that its row fixes."""
        return ColumnKey(self.target or rest.target, self.versus or rest.versus, self.machine)


@dataclass(frozen=True, eq=False)
class GridRow:
    operator: str
    params: Axes
    implied: dict[str, str]
    measurements: list[Measurement | None]  # one for each column
    display: Display
    layer: Layer | None = None
    is_total: bool = False
    undecided: bool = False  # a total that must not name a winner

    @classmethod
    def of(cls, result: Result, target: str = "") -> GridRow:
        """A case's row, with no columns."""
        params = {TARGET: target, **result.params} if target else result.params
        return cls(result.operator, params, result.implied, [], result.display)

    @property
    def typed(self) -> Axes:
        """Its parameters, with a usual rule in place of its result, such as padding 'same'."""
        usual = {n: rule for n, rule in self.implied.items() if rule == self.display.neutral.get(n)}
        return {name: usual.get(name, given) for name, given in self.params.items()}

    @property
    def count(self) -> int:
        """How often its list has it."""
        return self.layer.count if self.layer else 1

    @property
    def timed(self) -> dict[int, Measurement]:
        """The measurements that have a time, by column."""
        return {column: m for column, m in enumerate(self.measurements) if m and m.cell.time_ms}

    def cell(self, column: int) -> Cell | None:
        measurement = self.measurements[column]
        return measurement.cell if measurement else None

    def time(self, column: int) -> Interval | None:
        cell = self.cell(column)
        return cell.time_ms if cell else None

    def ms(self, column: int) -> float:
        """0 where it has no time."""
        time = self.time(column)
        return time.value if time else 0.0

    def ratio(self, column: int) -> Interval | None:
        cell = self.cell(column)
        return cell.ratio if cell else None


@dataclass(frozen=True, eq=False)
class RowSet:
    """Rows, and the parameters in which they agree and differ."""

    rows: list[GridRow]

    @cached_property
    def display(self) -> Display:
        """How to write any parameter of these rows."""
        displays = [row.display for row in self.rows]
        return replace(
            displays[0],
            neutral={name: v for display in displays for name, v in display.neutral.items()},
            beside=merged_order(display.beside for display in displays),
            bare=merged_order(display.bare for display in displays),
            binary=merged_order(display.binary for display in displays),
            naming=merged_order(display.naming for display in displays),
        )

    @cached_property
    def constant(self) -> Axes:
        """The parameters that are the same in every row, or that follow one rule."""
        constant: Axes = {}
        for name in merged_order(row.params for row in self.rows):
            having = [row for row in self.rows if name in row.params]
            rules = {row.implied.get(name) for row in having}
            is_varied = len(self.values(name)) > 1
            if len(rules) == 1 and None not in rules and (is_varied or "same" in rules):
                constant[name] = having[0].implied[name]
            elif not is_varied:
                constant[name] = having[0].params[name]
        return constant

    @cached_property
    def varying(self) -> list[str]:
        return [n for n in merged_order(row.params for row in self.rows) if n not in self.constant]

    def shared(self, names: list[str]) -> Axes:
        """The named parameters that have one value in all the rows that have them."""
        rows = [row.typed for row in self.rows]
        by_name = {name: distinct(row[name] for row in rows if name in row) for name in names}
        return {name: values[0] for name, values in by_name.items() if len(values) == 1}

    def values(self, axis: str) -> list[Value | None]:
        return distinct(row.params.get(axis) for row in self.rows)

    def is_numeric(self, axis: str) -> bool:
        return all(type(value) in (int, float) for value in self.values(axis))

    def main_axis(self) -> tuple[str, list[str]]:
        """The axis with most values, and the others. A tie goes to numbers, then to the last."""
        ranks = {n: (n != TARGET, len(self.values(n)), self.is_numeric(n)) for n in self.varying}
        axis = max(reversed(self.varying), key=lambda name: ranks[name], default="")
        return axis, [name for name in self.varying if name != axis]


@dataclass(frozen=True, eq=False)
class Grid(RowSet):
    columns: list[ColumnKey]  # the first is the baseline
    title: str = ""  # the operator, or a list's swept values
    listing: Listing | None = None
    swept: Axes = field(default_factory=dict)  # of a list: what tells its totals apart

    @property
    def titles(self) -> list[str]:
        return [column.title for column in self.columns]

    @property
    def is_layers(self) -> bool:
        return self.rows[0].layer is not None

    @property
    def list_name(self) -> str:
        return self.listing.name if self.listing else "layers"

    def rivals(self) -> list[tuple[int, str]]:
        """The position and title of each column after the baseline."""
        return list(enumerate(self.titles))[1:]

    def split(self, names: list[str]) -> list[Grid]:
        """One grid for each combination of these axes' values."""
        parts = grouped(self.rows, lambda row: repr([row.params.get(name) for name in names]))
        return [Grid(rows, self.columns, self.title) for rows in parts.values()]


def is_neutral(name: str, params: Axes, display: Display) -> bool:
    """Whether a parameter has the value that goes without saying."""
    neutral = display.neutral.get(name, ALWAYS_NEUTRAL.get(name))
    usual = [neutral]
    if isinstance(neutral, str) and neutral.startswith("= "):
        usual.append(params.get(neutral[2:]))
    return repr(params[name]) in map(repr, usual)

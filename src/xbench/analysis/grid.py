"""A document arranged as rows and columns. Tables, plots and findings all start from this."""

from __future__ import annotations

import dataclasses
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from xbench.analysis.setups import written
from xbench.results.document import (
    Cell,
    Display,
    Document,
    Interval,
    Layer,
    Listing,
    Note,
    Result,
    Value,
    with_pass,
)
from xbench.results.legacy import display_of

Axes = dict[str, Value]
TARGET = "target"  # an axis of the rows, where the columns are something else
UNKNOWN = Display("", "", "")
Item = TypeVar("Item")
Key = TypeVar("Key")


def grouped(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return groups


class Entry(NamedTuple):
    result: Result
    cell: Cell


@dataclass(frozen=True)
class Row:
    operator: str
    params: Axes
    implied: dict[str, str]
    entries: list[Entry | None]  # one for each column
    display: Display
    layer: Layer | None = None
    undecided: bool = False  # a total that must not name a winner

    @classmethod
    def of(cls, result: Result, entries: Iterable[Entry | None] = (), target: str = "") -> Row:
        params = result.params | ({TARGET: target} if target else {})
        return cls(result.operator, params, result.implied, list(entries), display_of(result))

    @property
    def typed(self) -> Axes:
        """Its parameters, with a usual rule in place of its result, such as padding 'same'."""
        usual = {n: rule for n, rule in self.implied.items() if rule == self.display.neutral.get(n)}
        return {name: usual.get(name, given) for name, given in self.params.items()}

    def time(self, column: int) -> Interval | None:
        return entry.cell.time_ms if (entry := self.entries[column]) else None


@dataclass(frozen=True)
class Grid:
    title: str  # the operator, or what tells one list of layers from the next
    columns: list[str]  # targets, or the values of the --versus axis; the first is the baseline
    rows: list[Row]
    listing: Listing | None = None
    variant: Axes = field(default_factory=dict)  # of a list: its values of the swept options

    @cached_property
    def display(self) -> Display:
        """How to write any parameter of these rows."""
        displays = [row.display for row in self.rows]

        def every(name: str) -> list[str]:
            return _in_order([getattr(display, name) for display in displays])

        return replace(
            displays[0],
            neutral={name: v for display in displays for name, v in display.neutral.items()},
            **{name: every(name) for name in ("beside", "bare", "binary", "naming")},
        )

    @property
    def is_layers(self) -> bool:
        return self.rows[0].layer is not None

    @property
    def list_name(self) -> str:
        return self.listing.name if self.listing else "layers"

    def axes(self) -> tuple[Axes, list[str]]:
        """What is the same in every row, and the names of what varies."""
        constant: Axes = {}
        varying = []
        for name in _in_order([list(row.params) for row in self.rows]):
            having = [row for row in self.rows if name in row.params]
            rules = {row.implied.get(name) for row in having}
            values = {row.params.get(name) for row in self.rows}
            if len(rules) == 1 and None not in rules and (len(values) > 1 or "same" in rules):
                constant[name] = having[0].implied[name]  # it follows from another axis
            elif len(values) == 1:
                constant[name] = having[0].params[name]
            else:
                varying.append(name)
        return constant, varying

    def shared(self, names: list[str]) -> Axes:
        """Those of these parameters that have one value in all the rows that have them."""
        rows = [row.typed for row in self.rows]
        found = {name: {row[name] for row in rows if name in row} for name in names}
        return {name: min(values) for name, values in found.items() if len(values) == 1}

    def rivals(self) -> list[tuple[int, str]]:
        """The columns after the baseline, each with its position."""
        return list(enumerate(self.columns))[1:]

    def values(self, axis: str) -> list[Value | None]:
        return list(dict.fromkeys(row.params.get(axis) for row in self.rows))

    def is_numeric(self, axis: str) -> bool:
        return all(type(value) is int for value in self.values(axis))

    def main_axis(self) -> tuple[str, list[str]]:
        """The axis with most values, and the others. A tie goes to numbers, then to the last."""
        varying = self.axes()[1]
        ranks = {n: (n != TARGET, len(self.values(n)), self.is_numeric(n)) for n in varying}
        axis = max(reversed(varying), key=lambda name: ranks[name], default="")
        return axis, [name for name in varying if name != axis]

    def split(self, names: list[str]) -> list[Grid]:
        """One grid for each combination of these axes' values."""
        parts = grouped(self.rows, lambda row: tuple(map(row.params.get, names)))
        return [Grid(self.title, self.columns, rows) for rows in parts.values()]


def _in_order(lists: list[list[str]]) -> list[str]:
    """The lists merged without repeats, with each name after its predecessor in its own list."""
    order: list[str] = []
    for names in dict.fromkeys(map(tuple, lists)):
        for position, name in enumerate(names):
            if name not in order:
                order.insert(order.index(names[position - 1]) + 1 if position else 0, name)
    return order


def is_neutral(name: str, params: Axes, display: Display) -> bool:
    """Whether a parameter has the value that goes without saying."""
    neutral = display.neutral.get(name)
    follows = isinstance(neutral, str) and neutral.startswith("= ")
    return params[name] == neutral or (follows and params[name] == params.get(str(neutral)[2:]))


def param_names(results: list[Result]) -> list[str]:
    return _in_order([list(result.params) for result in results])


def subject(document: Document) -> str:
    """The model that every column runs, if there is one. It is a better title than 'model'."""
    first, *others = {target.params.get("model", "") for target in document.targets}
    return "" if others else first


def grids(document: Document) -> list[Grid]:
    """A grid for each operator, and for each list at each value of the swept options."""
    groups = document.groups()
    listed = {layer.group for layer in document.layers}
    unlisted, found = (group for number, group in groups.items() if number not in listed), []
    for operator, members in grouped(unlisted, lambda group: group[0].operator).items():
        columns = _columns(document, members)
        rows = [row for group in members for row in _rows(document, group, columns)]
        if any("pass" in row.params for row in rows):  # a forward-only sweep may not record it
            rows = [dataclasses.replace(r, params=with_pass(r.params)) for r in rows]
        found.append(Grid(subject(document) or operator, columns, rows))
    return found + (_layer_grids(document, groups) if listed & set(groups) else [])


def variant_axes(variant: str) -> Axes:
    """A layer's variant is saved as 'kernel 7, dtype float16'."""
    pairs = (part.partition(" ") for part in variant.split(", ") if part)
    return {
        name: int(text) if re.fullmatch("[0-9]{1,18}", text) else text for name, _, text in pairs
    }


def _layer_grids(document: Document, groups: dict[int, list[Result]]) -> list[Grid]:
    axis = document.method.versus
    swept = {n: group for n, group in groups.items() if not axis or axis in group[0].params}
    columns = _columns(document, list((swept or groups).values()))
    labels = [target.label for target in document.targets] if axis else [""]
    absent = [Row("", {}, {}, [None] * len(columns), UNKNOWN)] * len(labels)
    parts: dict[tuple[str, str, str], list[Row]] = defaultdict(list)
    for layer in document.layers:
        if layer.group in swept:
            rows = _rows(document, groups[layer.group], columns)
        elif layer.group in groups:
            rows = _in_every_column(groups[layer.group][0], labels, len(columns))
        else:
            rows = absent
        for label, row in zip(labels, rows, strict=True):
            parts[layer.listing, layer.variant, label].append(dataclasses.replace(row, layer=layer))
    listings = {listing.name: listing for listing in document.listings}
    return [
        Grid(
            ", ".join(filter(None, [variant, label])),
            columns,
            rows,
            listings.get(name),
            variant_axes(variant) | ({TARGET: label} if label else {}),
        )
        for (name, variant, label), rows in parts.items()
    ]


def _in_every_column(result: Result, labels: list[str], count: int) -> list[Row]:
    """A layer that lacks the --versus axis is the same in each column's total."""
    rows = []
    for label in labels:
        cell = result.cell(label)
        same = cell and replace(cell, verdict="same" if cell.ratio else None)
        rows.append(Row.of(result, [Entry(result, same) if same else None] * count, label))
    return rows


def column_of(result: Result, axis: str) -> str:
    """A case's column under --versus. A derived value is titled by its rule, such as '= kernel'."""
    given = result.params.get(axis, "none")
    value = result.implied.get(axis) or written(given)
    is_word = isinstance(given, str) and value[:1].isalpha() and axis not in result.implied
    return value if is_word else f"{axis.replace('_', ' ')} {value}"


def _columns(document: Document, groups: list[list[Result]]) -> list[str]:
    axis = document.method.versus
    if axis is None:
        return [target.label for target in document.targets]
    titles = [[column_of(result, axis) for result in group] for group in groups]
    baseline = max(titles, key=len)[0]
    return list(dict.fromkeys([baseline, *_in_order(titles)]))


def _rows(document: Document, group: list[Result], columns: list[str]) -> list[Row]:
    def entry(result: Result | None, target: str) -> Entry | None:
        cell = result and result.cell(target)
        return Entry(result, cell) if result and cell else None

    axis, first = document.method.versus, group[0]
    if axis is None:
        return [Row.of(result, [entry(result, label) for label in columns]) for result in group]
    shared: Axes = {}
    for name in param_names(group):
        having = [result for result in group if name in result.params]
        values = {result.params[name] for result in having}
        is_implicit = len(values) > 1 and all(
            is_neutral(name, r.params, display_of(r)) for r in having
        )
        if name != axis and not is_implicit:
            shared[name] = (
                values.pop() if len(values) == 1 else having[0].implied.get(name, "varies")
            )
    results = {column_of(result, axis): result for result in group}
    if column_of(first, axis) != columns[0]:  # its ratios are to another value than the table's
        fault = "does not start with" if columns[0] in results else "has no"
        why = f"no ratio, as this row {fault} {columns[0]}"
        results = {column: _without_ratios(result, why) for column, result in results.items()}
    return [
        Row(
            first.operator,
            {TARGET: target.label, **shared},
            first.implied,
            [entry(results.get(column), target.label) for column in columns],
            _shared_display(group),
        )
        for target in document.targets
    ]


def _shared_display(group: list[Result]) -> Display:
    """The display of a --versus row: only the words that its cases' names and shapes share."""
    displays = [display_of(result) for result in group]

    def common(texts: list[str]) -> str:
        return " ".join(w for w in texts[0].split() if all(w in text.split() for text in texts))

    name = common([display.name for display in displays]) or group[0].operator
    return replace(displays[0], name=name, shape=common([display.shape for display in displays]))


def _without_ratios(result: Result, why: str) -> Result:
    def bare(cell: Cell) -> Cell:
        notes = [note for note in cell.all_notes() if note.kind != "ratio"]
        return replace(cell, ratio=None, verdict=None).with_notes([*notes, Note("time", why)])

    return replace(result, cells=list(map(bare, result.cells)))

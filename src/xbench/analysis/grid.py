"""A document arranged as rows and columns. Tables, plots and findings all start from this.

Within a case, a cell's key is its target, its --versus value and its machine. One of these parts
goes across a grid, as its columns. The others go down, as more rows.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, NamedTuple, TypeVar

from msgspec.structs import replace

from xbench.analysis.setups import written
from xbench.results.document import (
    CellId,
    Display,
    Document,
    Interval,
    Layer,
    Listing,
    Measurement,
    Result,
    Value,
    with_pass,
)

Axes = dict[str, Value]
Across = Literal["target", "versus", "machine"]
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
        return ColumnKey(self.target or rest.target, self.versus or rest.versus, self.machine)


@dataclass(frozen=True)
class GridRow:
    operator: str
    params: Axes
    implied: dict[str, str]
    measurements: list[Measurement | None]  # one for each column
    display: Display
    layer: Layer | None = None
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

    def time(self, column: int) -> Interval | None:
        own = self.measurements[column]
        return own.cell.time_ms if own else None

    def ratio(self, column: int) -> Interval | None:
        own = self.measurements[column]
        return own.cell.ratio if own else None


@dataclass(frozen=True)
class Grid:
    title: str  # the operator, or a list's swept values
    columns: list[ColumnKey]  # the first is the baseline
    rows: list[GridRow]
    listing: Listing | None = None
    swept: Axes = field(default_factory=dict)  # of a list: what tells its totals apart

    @property
    def titles(self) -> list[str]:
        return [column.title for column in self.columns]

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

    @property
    def is_layers(self) -> bool:
        return self.rows[0].layer is not None

    @property
    def list_name(self) -> str:
        return self.listing.name if self.listing else "layers"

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
        """Those of these parameters that have one value in all the rows that have them."""
        rows = [row.typed for row in self.rows]
        found = {name: distinct(row[name] for row in rows if name in row) for name in names}
        return {name: values[0] for name, values in found.items() if len(values) == 1}

    def rivals(self) -> list[tuple[int, str]]:
        """The position and title of each column after the baseline."""
        return list(enumerate(self.titles))[1:]

    def values(self, axis: str) -> list[Value | None]:
        return distinct(row.params.get(axis) for row in self.rows)

    def is_numeric(self, axis: str) -> bool:
        return all(type(value) in (int, float) for value in self.values(axis))

    def main_axis(self) -> tuple[str, list[str]]:
        """The axis with most values, and the others. A tie goes to numbers, then to the last."""
        ranks = {n: (n != TARGET, len(self.values(n)), self.is_numeric(n)) for n in self.varying}
        axis = max(reversed(self.varying), key=lambda name: ranks[name], default="")
        return axis, [name for name in self.varying if name != axis]

    def split(self, names: list[str]) -> list[Grid]:
        """One grid for each combination of these axes' values."""
        parts = grouped(self.rows, lambda row: repr([row.params.get(name) for name in names]))
        return [Grid(self.title, self.columns, rows) for rows in parts.values()]


def is_neutral(name: str, params: Axes, display: Display) -> bool:
    """Whether a parameter has the value that goes without saying."""
    neutral = display.neutral.get(name, ALWAYS_NEUTRAL.get(name))
    usual = [neutral]
    if isinstance(neutral, str) and neutral.startswith("= "):
        usual.append(params.get(neutral[2:]))
    return repr(params[name]) in map(repr, usual)


def subject(document: Document) -> str:
    """The model that every column runs, if there is one. It is a better title than 'model'."""
    first, *others = {target.params.get("model", "") for target in document.targets}
    return "" if others else first


def grids(document: Document) -> list[Grid]:
    """A grid for each operator, and for each list at each value of the swept options."""
    across: Across = "versus" if document.method.versus else "target"
    labels = [target.label for target in document.targets]
    return Arrangement(document, across, labels, {"": document.measurements()}).grids()


CellGroup = dict[ColumnKey, Measurement]  # the cells that are compared with each other


@dataclass
class Arrangement:
    document: Document
    across: Across
    labels: list[str]  # of the targets
    machines: dict[str, dict[CellId, Measurement]]  # the cells of each

    def grids(self) -> list[Grid]:
        axis = self.document.method.versus
        listed = {layer.group for layer in self.document.layers}
        of_layers: dict[int, CellGroup] = defaultdict(dict)
        of_sweeps: dict[str, dict[object, CellGroup]] = defaultdict(lambda: defaultdict(dict))
        for case, result in self.document.cases_by_id().items():
            if result.group in listed:
                group = of_layers[result.group]
            else:
                group = of_sweeps[result.operator][result.group if axis else case]
            # A layer that lacks the axis has no value of it, and counts in the total of each.
            has_value = axis in result.params or result.group not in listed
            versus = _versus(result, axis) if axis and has_value else None
            for machine, cells in self.machines.items():
                for label in self.labels:
                    if own := cells.get((case, label)):
                        group[ColumnKey(label, versus, machine)] = own
        sweeps = [self._sweep(name, list(groups.values())) for name, groups in of_sweeps.items()]
        lists = self._lists(of_layers) if of_layers else []
        return [grid for grid in sweeps if grid.rows] + lists

    def _keys(self, groups: Iterable[CellGroup]) -> tuple[list[ColumnKey], list[ColumnKey]]:
        """The parts of the cells' keys that go across, and those that go down."""
        in_groups: list[list[Versus | None]] = [
            distinct(key.versus for key in group if key.versus) for group in groups
        ]
        baseline = max(in_groups, key=len)[:1]
        values = list(dict.fromkeys(baseline + merged_order(in_groups))) or [None]
        targets = [ColumnKey(target=label) for label in self.labels]
        if self.across == "target":
            return targets, [ColumnKey()]
        if self.across == "versus":
            return [ColumnKey(versus=value) for value in values], targets
        machines = [ColumnKey(machine=name) for name in self.machines]
        return machines, [ColumnKey(label, value) for label in self.labels for value in values]

    def _sweep(self, operator: str, groups: list[CellGroup]) -> Grid:
        columns, down = self._keys(groups)
        rows = [self._row(group, columns, rest) for group in groups for rest in down]
        rows = [row for row in rows if any(row.measurements)]
        if self.across == "machine":
            rows.sort(key=lambda row: self.labels.index(str(row.params[TARGET])))
        if any("pass" in row.params for row in rows):  # a forward-only sweep may not record it
            rows = [dataclasses.replace(row, params=with_pass(row.params)) for row in rows]
        return Grid(subject(self.document) or operator, columns, rows)

    def _lists(self, groups: dict[int, CellGroup]) -> list[Grid]:
        columns, down = self._keys(groups.values())
        listings = {listing.name: listing for listing in self.document.listings}
        found = []
        for layers in grouped(self.document.layers, lambda x: (x.listing, repr(x.swept))).values():
            for rest in down:
                swept: Axes = {TARGET: rest.target} if rest.target else {}
                swept |= layers[0].swept
                if rest.versus:
                    swept[str(self.document.method.versus)] = rest.versus.value
                title = ", ".join(
                    rest.target if name == TARGET else f"{name} {written(value)}"
                    for name, value in swept.items()
                )
                rows = [
                    dataclasses.replace(self._row(groups.get(x.group, {}), columns, rest), layer=x)
                    for x in layers
                ]
                found.append(Grid(title, columns, rows, listings.get(layers[0].listing), swept))
        return found

    def _row(self, group: CellGroup, columns: list[ColumnKey], rest: ColumnKey) -> GridRow:
        keys = [column.within(rest) for column in columns]
        cells = [group.get(key) or group.get(key._replace(versus=None)) for key in keys]
        first = next(filter(None, cells), None)
        if first is None:
            return GridRow("", {}, {}, cells, Display("", "", ""))
        row = dataclasses.replace(GridRow.of(first.result, rest.target), measurements=cells)
        if self.across == "versus":
            return _versus_row(row, group, columns[0], str(self.document.method.versus))
        return row


def _versus(result: Result, axis: str) -> Versus:
    """A derived value goes by its rule, such as '= kernel'."""
    value = result.implied.get(axis) or result.params.get(axis, "none")
    is_word = isinstance(value, str) and value[:1].isalpha() and axis not in result.implied
    return Versus(str(value) if is_word else f"{axis.replace('_', ' ')} {written(value)}", value)


def _versus_row(row: GridRow, group: CellGroup, baseline: ColumnKey, axis: str) -> GridRow:
    """A row whose columns are different cases. It is named by what those have in common."""
    results = list({key.versus: own.result for key, own in group.items()}.values())
    params: Axes = {TARGET: row.params[TARGET]}
    for name in merged_order(result.params for result in results):
        having = [result for result in results if name in result.params]
        values = distinct(result.params[name] for result in having)
        if name != axis and len(values) == 1:
            params[name] = values[0]
        elif name != axis and not all(is_neutral(name, r.params, r.display) for r in having):
            params[name] = having[0].implied.get(name, "varies")

    def common_words(texts: list[str]) -> str:
        return " ".join(w for w in texts[0].split() if all(w in text.split() for text in texts))

    display = replace(
        results[0].display,
        name=common_words([result.display.name for result in results]) or row.operator,
        shape=common_words([result.display.shape for result in results]),
    )
    cells, values_here = row.measurements, [key.versus for key in group]
    if values_here[0] is None and (only := cells[0]) and only.cell.ratio:
        cells = [only._replace(cell=replace(only.cell, verdict="same"))] * len(cells)
    elif values_here[0] not in (None, baseline.versus):  # its ratios are to another baseline
        fault = "does not start with" if baseline.versus in values_here else "has no"
        why = f"no ratio, as this row {fault} {baseline.title}"
        cells = [
            x and x._replace(cell=x.cell.without_ratio().with_note("time", why)) for x in cells
        ]
    return GridRow(row.operator, params, results[0].implied, cells, display)

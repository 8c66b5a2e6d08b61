"""A document arranged as rows and columns. Tables, plots and findings all start from this."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from xbench.results.document import Cell, Document, Layer, Result, Value
from xbench.results.setups import written

Axes = dict[str, Value]


class Entry(NamedTuple):
    result: Result
    cell: Cell


@dataclass(frozen=True)
class Row:
    operator: str
    params: Axes
    implied: dict[str, str]
    entries: list[Entry | None]  # one for each column
    layer: Layer | None = None


@dataclass(frozen=True)
class Grid:
    title: str  # the operator, or what tells one list of layers from the next
    columns: list[str]  # targets, or the values of the --versus axis; the first is the baseline
    rows: list[Row]

    @property
    def is_layers(self) -> bool:
        return self.rows[0].layer is not None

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

    def split(self, names: list[str]) -> list[Grid]:
        """One grid for each combination of these axes' values."""
        parts = defaultdict(list)
        for row in self.rows:
            parts[tuple(row.params.get(name) for name in names)].append(row)
        return [Grid(self.title, self.columns, rows) for rows in parts.values()]


def _in_order(lists: list[list[str]]) -> list[str]:
    """Every name, each after the one that it followed in its own list."""
    order: list[str] = []
    for names in dict.fromkeys(map(tuple, lists)):
        for position, name in enumerate(names):
            if name not in order:
                order.insert(order.index(names[position - 1]) + 1 if position else 0, name)
    return order


def param_names(results: list[Result]) -> list[str]:
    return _in_order([list(result.params) for result in results])


def grids(document: Document) -> list[Grid]:
    groups = document.groups()
    listed = {layer.group for layer in document.layers}
    by_operator: dict[str, list[list[Result]]] = defaultdict(list)
    for number, group in groups.items():
        if number not in listed:
            by_operator[group[0].operator].append(group)
    found = []
    for operator, members in by_operator.items():
        columns = _columns(document, members)
        rows = [row for group in members for row in _rows(document, group, columns)]
        found.append(Grid(operator, columns, rows))
    return found + (_layer_grids(document, groups) if listed & set(groups) else [])


def _layer_grids(document: Document, groups: dict[int, list[Result]]) -> list[Grid]:
    columns = _columns(document, list(groups.values()))
    labels = [target.label for target in document.targets] if document.method.versus else [""]
    parts: dict[str, list[Row]] = defaultdict(list)
    for layer in document.layers:
        absent = [Row("", {}, {}, [None] * len(columns))] * len(labels)
        rows = _rows(document, groups[layer.group], columns) if layer.group in groups else absent
        for label, row in zip(labels, rows, strict=True):
            title = ", ".join(filter(None, [layer.variant, label]))
            parts[title].append(Row(row.operator, row.params, row.implied, row.entries, layer))
    return [Grid(title, columns, rows) for title, rows in parts.items()]


def _column_of(result: Result, axis: str) -> str:
    value = written(result.params.get(axis, "none"))
    return value if value[:1].isalpha() and axis != "bias" else f"{axis.replace('_', ' ')} {value}"


def _columns(document: Document, groups: list[list[Result]]) -> list[str]:
    axis = document.method.versus
    if axis is None:
        return [target.label for target in document.targets]
    titles = [[_column_of(result, axis) for result in group] for group in groups]
    baseline = max(titles, key=len)[0]
    return list(dict.fromkeys([baseline, *_in_order(titles)]))


def _rows(document: Document, group: list[Result], columns: list[str]) -> list[Row]:
    def entry(result: Result | None, target: str) -> Entry | None:
        cell = result and result.cell(target)
        return Entry(result, cell) if result and cell else None

    axis, first = document.method.versus, group[0]
    if axis is None:
        return [
            Row(r.operator, r.params, r.implied, [entry(r, label) for label in columns])
            for r in group
        ]
    shared: Axes = {}
    for name in param_names(group):
        having = [result for result in group if name in result.params]
        values = {result.params[name] for result in having}
        if name != axis:
            shared[name] = (
                values.pop() if len(values) == 1 else having[0].implied.get(name, "varies")
            )
    results = {_column_of(result, axis): result for result in group}
    if _column_of(first, axis) != columns[0]:  # its ratios are to another value than the table's
        fault = "does not start with" if columns[0] in results else "has no"
        why = f"no ratio, as this row {fault} {columns[0]}"
        results = {column: _without_ratios(result, why) for column, result in results.items()}
    return [
        Row(
            first.operator,
            {"target": target.label, **shared},
            first.implied,
            [entry(results.get(column), target.label) for column in columns],
        )
        for target in document.targets
    ]


def _without_ratios(result: Result, why: str) -> Result:
    cells = [replace(c, ratio=None, verdict=None, notes=[*c.time_notes, why]) for c in result.cells]
    return replace(result, cells=cells)

"""Arranges a document's cells as grids.

Within a case, a cell's key is its target, its --versus value and its machine. One of these parts
goes across a grid, as its columns. The others go down, as more rows.
"""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from xbench.analysis.grid import (
    TARGET,
    Axes,
    ColumnKey,
    Grid,
    GridRow,
    Versus,
    distinct,
    grouped,
    is_neutral,
    merged_order,
)
from xbench.analysis.setups import written
from xbench.results.document import CellId, Display, Document, Layer, Measurement, Result, with_pass

Across = Literal["target", "versus", "machine"]
CellGroup = dict[ColumnKey, Measurement]  # the cells that are compared with each other


def subject(document: Document) -> str:
    """The model that every column runs, if there is one. It is a better title than 'model'."""
    first, *others = {target.params.get("model", "") for target in document.targets}
    return "" if others else first


def grids(document: Document) -> list[Grid]:
    """A grid for each operator, and for each list at each value of the swept options."""
    across: Across = "versus" if document.method.versus else "target"
    labels = [target.label for target in document.targets]
    return Arrangement(document, across, labels, {"": document.measurements()}).grids()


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
                    if (case, label) in cells:
                        group[ColumnKey(label, versus, machine)] = cells[case, label]
        sweeps = [self._sweep(name, list(groups.values())) for name, groups in of_sweeps.items()]
        lists = self._lists(of_layers) if of_layers else []
        return [grid for grid in sweeps if grid.rows] + lists

    def _keys(self, groups: Iterable[CellGroup]) -> tuple[list[ColumnKey], list[ColumnKey]]:
        """The parts of the cells' keys that go across, and those that go down."""
        in_groups: list[list[Versus | None]] = [
            distinct(key.versus for key in group if key.versus) for group in groups
        ]
        # The first value of the fullest group is the baseline.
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
        return Grid(rows, columns, subject(self.document) or operator)

    def _lists(self, groups: dict[int, CellGroup]) -> list[Grid]:
        columns, down = self._keys(groups.values())
        lists = grouped(self.document.layers, lambda layer: (layer.listing, repr(layer.swept)))
        return [self._list(x, groups, columns, rest) for x in lists.values() for rest in down]

    def _list(
        self,
        layers: list[Layer],
        groups: dict[int, CellGroup],
        columns: list[ColumnKey],
        rest: ColumnKey,
    ) -> Grid:
        swept: Axes = {TARGET: rest.target} if rest.target else {}
        swept |= layers[0].swept
        if rest.versus:
            swept[str(self.document.method.versus)] = rest.versus.value
        title = ", ".join(
            rest.target if name == TARGET else f"{name} {written(value)}"
            for name, value in swept.items()
        )
        rows = [
            dataclasses.replace(self._row(groups.get(layer.group, {}), columns, rest), layer=layer)
            for layer in layers
        ]
        listings = {listing.name: listing for listing in self.document.listings}
        return Grid(rows, columns, title, listings.get(layers[0].listing), swept)

    def _row(self, group: CellGroup, columns: list[ColumnKey], rest: ColumnKey) -> GridRow:
        keys = [column.within(rest) for column in columns]
        cells = [group.get(key) or group.get(key._replace(versus=None)) for key in keys]
        first = next((cell for cell in cells if cell), None)
        if first is None:  # the results lack this case, so nothing is known of it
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
    results = list({key.versus: measured.result for key, measured in group.items()}.values())
    params = {TARGET: row.params[TARGET]} | _common_params(results, axis)
    display = replace(
        results[0].display,
        name=_common_words([result.display.name for result in results]) or row.operator,
        shape=_common_words([result.display.shape for result in results]),
    )
    cells = row.measurements
    values = [key.versus for key in group]
    if values[0] is None:  # a layer that lacks the axis: one measurement stands in every column
        if (only := cells[0]) and only.cell.ratio:
            cells = [only._replace(cell=replace(only.cell, verdict="same"))] * len(cells)
    elif values[0] != baseline.versus:  # its ratios are to another baseline
        fault = "does not start with" if baseline.versus in values else "has no"
        why = f"no ratio, as this row {fault} {baseline.title}"
        cells = [
            m._replace(cell=m.cell.without_ratio().with_note("time", why)) if m else None
            for m in cells
        ]
    return GridRow(row.operator, params, results[0].implied, cells, display)


def _common_params(results: list[Result], axis: str) -> Axes:
    """All but the axis. A parameter that changes along with it is given by its rule."""
    params: Axes = {}
    for name in merged_order(result.params for result in results):
        if name == axis:
            continue
        having = [result for result in results if name in result.params]
        values = distinct(result.params[name] for result in having)
        if len(values) == 1:
            params[name] = values[0]
        elif not all(is_neutral(name, result.params, result.display) for result in having):
            params[name] = having[0].implied.get(name, "varies")
    return params


def _common_words(texts: list[str]) -> str:
    return " ".join(word for word in texts[0].split() if all(word in x.split() for x in texts))

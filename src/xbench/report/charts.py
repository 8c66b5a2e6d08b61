"""What a document's charts show. plots.py draws them, for --plot and for the page alike."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Literal, NamedTuple

from xbench.analysis import summary, totals
from xbench.analysis.grid import TARGET, Grid, Row
from xbench.report import keys, words
from xbench.report.words import SEPARATOR
from xbench.results.document import Interval

Point = Interval | str  # a value, or the word that stands in its place

LOG_FROM = 20  # the ratio of largest to smallest that needs a log scale
MOST_PANELS, MOST_BARS, MOST_PARTS = 48, 120, 9
LEAST_BARS = 6  # in a panel: with fewer, one panel with longer labels reads better


class Panel(NamedTuple):
    title: str
    labels: list[str]  # one for each position along the axis
    series: list[list[Point]]  # for each entry of the legend, its point at each position
    positions: list[int] | None = None  # of lines


@dataclass(frozen=True)
class Chart:
    kind: Literal["lines", "bars", "stacks", "ratios"]
    title: str
    legend: list[str]
    panels: list[Panel]
    unit: str
    axis: str = ""  # what lines run along
    always_log: bool = False

    @property
    def values(self) -> list[float]:
        points = (point for panel in self.panels for own in panel.series for point in own)
        return [point.value for point in points if isinstance(point, Interval)]

    @property
    def is_log(self) -> bool:
        values = self.values
        return bool(values) and (self.always_log or max(values) > LOG_FROM * min(values))


def of_times(grids: list[Grid]) -> list[Chart]:
    """A chart for each sweep, and one for the lists' totals."""
    found = [_sweep(grid, "ms per run") for grid in grids if not grid.is_layers]
    lists = [grid for grid in grids if grid.is_layers]
    if totals.are_swept(lists):
        found.append(_sweep(totals.by_variant(lists), "ms in total", log_lines=True))
    elif lists:
        found.append(_stacks(lists))
    return found


def _sweep(grid: Grid, unit: str, log_lines: bool = False) -> Chart:
    """Lines or bars along one axis, with a panel for each value of the others."""
    varying = grid.axes()[1]
    values = {name: {row.params.get(name) for row in grid.rows} for name in varying}
    numeric = [name for name in varying if all(type(v) is int for v in values[name])]
    # The axis with most values. A tie goes to a numeric one, and then to the one swept fastest.
    axis = max(
        reversed(varying), key=lambda n: (n != TARGET, len(values[n]), n in numeric), default=""
    )
    others = [name for name in varying if name != axis]
    lines = axis in numeric and len(grid.rows) > len(grid.split(others))
    while not lines and others and len(grid.rows) < LEAST_BARS * len(grid.split(others)):
        others.pop()

    def panel(part: Grid) -> Panel:
        shared = {name: value for name, value in part.axes()[0].items() if name in varying}
        title = ", ".join(words.phrases(words.remarkable(shared, part.display), part.display))
        if lines:
            rows = sorted(part.rows, key=lambda row: int(row.params[axis]))
            positions = [int(row.params[axis]) for row in rows]
            labels = [words.value(axis, position, part.display) for position in positions]
            return Panel(title, labels, _times(rows), positions)
        title += _cut(len(part.rows), MOST_BARS, "rows")
        return Panel(title, keys.labels(part)[:MOST_BARS], _times(part.rows[:MOST_BARS]))

    parts = grid.split(others)
    return Chart(
        "lines" if lines else "bars",
        keys.heading(grid) + _cut(len(parts), MOST_PANELS, "panels"),
        grid.columns,
        list(map(panel, parts[:MOST_PANELS])),
        unit,
        words.title(axis),
        always_log=lines and log_lines,
    )


def _cut(count: int, most: int, what: str) -> str:
    return f" (the first {most} of {count} {what})" if count > most else ""


def _times(rows: list[Row]) -> list[list[Point]]:
    columns = zip(*(row.entries for row in rows), strict=True)
    return [[(e.cell.time_ms or e.cell.status) if e else "absent" for e in own] for own in columns]


def _stacks(lists: list[Grid]) -> Chart:
    """Each total as a bar, in parts: its operator families, or its layers if it has one family."""
    by_family = len({row.display.family for grid in lists for row in grid.rows}) > 1
    names = list(dict.fromkeys(grid.list_name for grid in lists))
    labels, sums = [], []
    for column, label in enumerate(lists[0].columns):
        for grid in lists:
            ms: Counter[str] = Counter()
            for row in grid.rows if totals.total_time(grid.rows, column) else ():
                part = row.display.family if by_family else words.layer_name(row)
                ms.update({part: totals.row_ms(row, column)})
            name = grid.list_name if len(names) > 1 else ""
            labels.append(SEPARATOR.join(filter(None, [name, grid.title, label])))
            sums.append(ms)
    ranked = [part for part, _ in sum(sums, Counter[str]()).most_common()]
    apart = ranked if len(ranked) <= MOST_PARTS else ranked[: MOST_PARTS - 1]
    groups = {part: [part] for part in apart}
    if rest := ranked[len(apart) :]:
        groups[f"{len(rest)} others"] = rest

    def point(ms: float) -> Point:
        return Interval(ms, ms, ms) if ms else ""

    series = [[point(sum(ms[part] for part in own)) for ms in sums] for own in groups.values()]
    title = f"Where the time of {words.listed(names)} goes"
    return Chart("stacks", title, list(groups), [Panel("", labels, series)], "ms in total")


def overview(grids: list[Grid]) -> list[Chart]:
    """Where several operators were timed, each column's mean ratio for each family of them."""
    found = []
    for sweep in summary.sweeps(grids):
        if len({row.operator for row in sweep.rows}) < 2:
            continue
        what, groups = summary.breakdown(sweep)
        groups = {
            SEPARATOR.join(filter(None, [str(name), target])): own
            for name, rows in groups.items()
            for target, own in summary.by_target(rows).items()
        }
        series: list[list[Point]] = [[""] * len(groups)]  # the baseline has no bar
        for column in range(1, len(sweep.columns)):
            means = (summary.geometric_mean(rows, column) for rows in groups.values())
            series.append([mean.ratio if mean else "no ratio" for mean in means])
        title = f"Geometric mean of the ratios, by {what}"
        unit = f"time over that of {sweep.columns[0]} (left is faster)"
        panel = Panel("", list(map(str, groups)), series)
        found.append(Chart("ratios", title, sweep.columns, [panel], unit, always_log=True))
    return [chart for chart in found if chart.values]

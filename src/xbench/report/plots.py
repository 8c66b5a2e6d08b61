"""Pictures: a sweep's times against its axes, and a list's total as stacked bars."""

from __future__ import annotations

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from math import ceil, nan
from typing import Any

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch

from xbench.analysis.grid import TARGET, Grid, Row
from xbench.analysis.machines import shown_grids
from xbench.report import coverage, keys, setup, words
from xbench.report.stacks import stacks
from xbench.results.document import Document, Interval

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = (
    "#0072B2",
    "#D55E00",
    "#009E73",
    "#CC79A7",
    "#E69F00",
    "#56B4E9",
    "#000000",
    "#F0E442",
    "#999999",
)
DARK = (COLOURS[0], COLOURS[1], COLOURS[2], COLOURS[6])
MARKERS = "osD^vP*"
STYLE: Any = {
    "text.parse_math": False,  # a label such as $x$ is text
    "svg.fonttype": "none",
    "svg.hashsalt": "xbench",
    "font.size": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "grid.color": "#e4e4e4",
}
LOG_FROM = 20  # the ratio of largest to smallest that needs a log scale
MOST_PANELS, MOST_BARS = 48, 120
# In inches.
PANEL_WIDTH, PANEL_HEIGHT, LEAST_WIDTH = 3.9, 2.9, 7.0
TITLE_HEIGHT, LINE_HEIGHT, LETTER_WIDTH = 0.6, 0.2, 0.08


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def picture(document: Document, kind: str) -> bytes:
    found = shown_grids(document)
    layouts: list[Layout | Totals] = [Layout(g, keys.heading(g)) for g in found if not g.is_layers]
    if lists := [grid for grid in found if grid.is_layers]:
        layouts.append(Totals(lists))
    width = max(LEAST_WIDTH, *(layout.width for layout in layouts))
    legends = [Legend(layout.legend, width) for layout in layouts]
    heights = [a.height + b.height for a, b in zip(layouts, legends, strict=True)]
    said = [*coverage.of_document(document), *setup.heading(document)]
    caption = "\n".join(_wrapped(line, int(width * 16)) for line in said)
    with _style():
        height = sum(heights) + 0.7 * LINE_HEIGHT * len(caption.splitlines())
        figure = Figure((width, height), layout="constrained")
        parts = figure.subfigures(len(layouts), squeeze=False, height_ratios=heights)
        for layout, legend, part in zip(layouts, legends, parts[:, 0], strict=True):
            part.suptitle(_wrapped(layout.title, int(width * 11)), fontweight="bold", fontsize=10)
            layout.draw(part)
            legend.draw(part)
        figure.supxlabel(caption, fontsize=7.5, color="#555555")
        return _saved(figure, kind)


def panels(grid: Grid) -> tuple[str, list[bytes]]:
    """A remark on what is left out, and an SVG for each panel, so that a page can reflow them."""
    layout, pictures = Layout(grid, ""), []
    with _style():
        for panel in layout.panels:
            size = (PANEL_WIDTH * (1 if layout.lines else 1.35), layout.row_height([panel]))
            figure = Figure(size, layout="constrained")
            layout.draw_panel(figure.subplots(), panel)
            pictures.append(_saved(figure, "svg"))
    return layout.title, pictures


def _saved(figure: Figure, kind: str) -> bytes:
    data = io.BytesIO()
    metadata = {"Date": None, "Creator": None} if kind == "svg" else {"Software": None}
    dpi = min(130, 30_000 / figure.get_figheight())
    figure.savefig(data, format=kind, dpi=dpi, metadata=metadata)
    return data.getvalue()


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as a glyph that the font lacks
        yield


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(words.printable(text), width)


def _times(rows: list[Row], column: int) -> list[Interval | None]:
    return [entry.cell.time_ms if (entry := row.entries[column]) else None for row in rows]


class Legend:
    """It takes as many lines as its labels need."""

    def __init__(self, labels: list[str], width: float) -> None:
        self.labels = [_wrapped(label, int((width - 1) / LETTER_WIDTH)) for label in labels]
        longest = max((len(x) for label in self.labels for x in label.splitlines()), default=0)
        self.across = max(1, min(len(labels), int(width / (longest * LETTER_WIDTH + 0.7))))
        lines = sum(label.count("\n") + 1 for label in self.labels)
        self.height = LINE_HEIGHT * (1 + ceil(lines / self.across))

    def draw(self, figure: SubFigure) -> None:
        figure.legend(
            [Patch(color=colour(number)) for number in range(len(self.labels))],
            # The space is there because matplotlib hides a label that starts with an underscore.
            [" " + label for label in self.labels],
            loc="outside lower center",
            ncols=self.across,
            frameon=False,
        )


class Totals:
    """Each total as a bar, in parts, on a linear axis."""

    def __init__(self, lists: list[Grid]) -> None:
        self.title, self.legend, self.bars = stacks(lists)
        self.width = 8.0
        self.height = TITLE_HEIGHT + 0.6 + 0.45 * len(self.bars)

    def draw(self, figure: SubFigure) -> None:
        axes = figure.subplots()
        longest = max(sum(bar.ms) for bar in self.bars) or 1
        for y, (_, parts) in enumerate(self.bars):
            for number, ms in enumerate(parts):
                left = sum(parts[:number])
                axes.barh(y, ms, 0.7, left, color=colour(number), edgecolor="white", linewidth=0.5)
                if ms > 0.07 * longest:  # a narrower part has no room for its share
                    ink = "white" if colour(number) in DARK else "black"
                    share = words.percent(ms / sum(parts))
                    axes.text(left + ms / 2, y, share, ha="center", va="center", color=ink)
            total = f"{words.digits(sum(parts))} ms" if parts else "no total"
            axes.text(sum(parts) + longest / 100, y, total, va="center")
        axes.set_yticks(range(len(self.bars)), [_wrapped(bar.label, 32) for bar in self.bars])
        axes.set(xlim=(0, longest * 1.15), ylim=(len(self.bars) - 0.5, -0.5), xlabel="ms in total")
        axes.xaxis.grid(True)


class Layout:
    """A sweep: lines or bars along one axis, with a panel for each value of the others."""

    def __init__(self, grid: Grid, title: str) -> None:
        self.grid, self.title, self.legend = grid, title, grid.columns
        self.varying = varying = grid.axes()[1]
        values = {name: {row.params.get(name) for row in grid.rows} for name in varying}
        numeric = [name for name in varying if all(type(v) is int for v in values[name])]
        # The axis with most values; of equals a number, and then the one swept fastest.
        self.axis = max(
            reversed(varying),
            key=lambda n: (n != TARGET, len(values[n]), n in numeric),
            default=None,
        )
        self.panel_axes = [name for name in varying if name != self.axis]
        self.lines = self.axis in numeric and len(grid.rows) > len(grid.split(self.panel_axes))
        if not self.lines:  # a bar's label can name several axes, which saves many small panels
            while self.panel_axes and len(grid.rows) < 6 * len(grid.split(self.panel_axes)):
                self.panel_axes.pop()
        panels = grid.split(self.panel_axes)
        self.panels = panels[:MOST_PANELS]
        count = len(self.panels)
        if len(panels) > count:
            self.title = f"{title} (the first {count} of {len(panels)} panels)".strip()
        self.across = min(count, 2 if count == 4 or not self.lines else 3 if count <= 9 else 4)
        self.heights = [
            self.row_height(self.panels[start : start + self.across])
            for start in range(0, count, self.across)
        ]
        self.height = TITLE_HEIGHT + sum(self.heights)
        self.width = self.across * PANEL_WIDTH * (1 if self.lines else 1.7)  # room for labels

    def row_height(self, panels: list[Grid]) -> float:
        bars = min(MOST_BARS, max(len(panel.rows) for panel in panels))
        return PANEL_HEIGHT if self.lines else 0.8 + bars * (0.05 + 0.11 * len(self.grid.columns))

    def draw(self, figure: SubFigure) -> None:
        slots = figure.subplots(
            len(self.heights), self.across, squeeze=False, height_ratios=self.heights
        ).flatten()
        for axes, panel in zip(slots, self.panels, strict=False):
            self.draw_panel(axes, panel)
        for axes in slots[len(self.panels) :]:
            axes.set_axis_off()

    def draw_panel(self, axes: Axes, panel: Grid) -> None:
        shared = {name: value for name, value in panel.axes()[0].items() if name in self.varying}
        axes.set_title(_wrapped(", ".join(words.phrases(shared, panel.display)), 40), fontsize=9)
        _scale(axes, "y" if self.lines else "x", self.grid)  # one scale, so that panels compare
        if self.lines and self.axis:
            _draw_lines(axes, panel, self.axis)
        else:
            _draw_bars(axes, panel, keys.labels(panel))


def _scale(axes: Axes, axis: str, grid: Grid) -> None:
    times = [t.value for n in range(len(grid.columns)) for t in _times(grid.rows, n) if t]
    target = axes.xaxis if axis == "x" else axes.yaxis
    if times and max(times) > LOG_FROM * min(times):
        axes.set(**{f"{axis}scale": "log", f"{axis}lim": (min(times) / 2, max(times) * 2)})
        target.set_minor_formatter(ticker.NullFormatter())
    elif times:
        axes.set(**{f"{axis}lim": (0, max(times) * 1.2)})
    target.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    target.set_label_text("ms per run")
    target.grid(True)


def _draw_lines(axes: Axes, panel: Grid, axis: str) -> None:
    rows = sorted(panel.rows, key=lambda row: int(row.params[axis]))
    xs = [int(row.params[axis]) for row in rows]
    absent = []
    for column, label in enumerate(panel.columns):
        times, own = _times(rows, column), colour(column)
        middle, low, high = (
            [getattr(time, end) if time else nan for time in times]
            for end in ("value", "low", "high")
        )
        axes.plot(xs, middle, color=own, marker=MARKERS[column % len(MARKERS)], markersize=3.5)
        axes.fill_between(xs, low, high, color=own, alpha=0.2, linewidth=0)
        absent += [] if any(times) else [label]
    if min(xs) > 0 and max(xs) >= 8 * min(xs) and all(b >= 1.9 * a for a, b in pairwise(xs)):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    ticks = xs[:: ceil(len(xs) / 8)]
    axes.set_xticks(ticks, [words.value(axis, x, panel.display) for x in ticks])
    axes.set_xlabel(words.title(axis))
    if absent:
        note = _wrapped(f"no time: {', '.join(absent)}", 40)
        axes.text(0.03, 0.97, note, transform=axes.transAxes, va="top", color="#555555")


def _draw_bars(axes: Axes, panel: Grid, labels: list[str]) -> None:
    rows, thickness = panel.rows[:MOST_BARS], 0.8 / len(panel.columns)
    for column in range(len(panel.columns)):
        own = colour(column)
        for position, (row, time) in enumerate(zip(rows, _times(rows, column), strict=True)):
            y = position - 0.4 + thickness * (column + 0.5)
            if time:
                error = [[time.value - time.low], [time.high - time.value]]
                axes.barh(y, time.value, thickness, color=own, xerr=error, error_kw={"lw": 0.8})
            else:
                entry = row.entries[column]
                status, place = entry.cell.status if entry else "absent", axes.get_yaxis_transform()
                axes.text(0.01, y, status, transform=place, va="center", color=own, fontsize=7)
    axes.set_yticks(range(len(rows)), [words.printable(label) for label in labels[: len(rows)]])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    if len(panel.rows) > len(rows):
        axes.set_xlabel(f"ms per run (the first {len(rows)} of {len(panel.rows)} rows)")

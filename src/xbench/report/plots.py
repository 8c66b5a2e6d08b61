"""Pictures: time against the swept axis, with a panel for each further axis."""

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

from xbench.report import setup, words
from xbench.report.keys import heading as sweep_heading
from xbench.results.document import Document, Interval
from xbench.results.grid import Grid, Row, grids

# Okabe and Ito's colours, which stay apart for colour-blind readers.
COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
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
PANEL_WIDTH, PANEL_HEIGHT, TITLE_HEIGHT = 3.9, 2.9, 1.1  # inches


def picture(document: Document, kind: str, only: Grid | None = None) -> bytes:
    layouts = [Layout(grid) for grid in ([only] if only else grids(document))]
    width = max([7.0, *(layout.width for layout in layouts)])
    heights = [layout.height for layout in layouts]
    data = io.BytesIO()
    with _style():
        figure = Figure((width, sum(heights) + 0.4), layout="constrained")
        parts = figure.subfigures(len(layouts), squeeze=False, height_ratios=heights)
        for layout, part in zip(layouts, parts[:, 0], strict=True):
            layout.draw(part, width)
        caption = " ".join(setup.heading(document))
        figure.supxlabel(_wrapped(caption, int(width * 16)), fontsize=7.5, color="#555555")
        metadata = {"Date": None, "Creator": None} if kind == "svg" else {"Software": None}
        figure.savefig(data, format=kind, dpi=min(130, 30_000 / sum(heights)), metadata=metadata)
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


class Layout:
    def __init__(self, grid: Grid) -> None:
        self.grid = grid
        self.varying = varying = [] if grid.is_layers else grid.axes()[1]
        values = {name: {row.params.get(name) for row in grid.rows} for name in varying}
        numeric = [name for name in varying if all(type(v) is int for v in values[name])]
        # The axis with most values; of equals a number, and then the one swept fastest.
        self.axis = max(
            reversed(varying), key=lambda n: (len(values[n]), n in numeric), default=None
        )
        self.lines = self.axis in numeric
        self.panel_axes = [name for name in varying if name != self.axis]
        if not self.lines:  # a bar's label can name several axes, which saves many small panels
            while self.panel_axes and len(grid.rows) < 6 * len(grid.split(self.panel_axes)):
                self.panel_axes.pop()
        self.all_panels = grid.split(self.panel_axes)
        self.panels = self.all_panels[:MOST_PANELS]
        count = len(self.panels)
        self.across = min(count, 2 if count == 4 or not self.lines else 3 if count <= 9 else 4)
        self.down = ceil(count / self.across)
        bars = min(MOST_BARS, max(len(panel.rows) for panel in self.panels))
        tall = PANEL_HEIGHT if self.lines else 0.8 + bars * (0.1 + 0.11 * len(grid.columns))
        self.height = TITLE_HEIGHT + self.down * tall
        self.width = self.across * PANEL_WIDTH * (1 if self.lines else 1.7)  # room for labels

    def draw(self, figure: SubFigure, width: float) -> None:
        grid = self.grid
        heading = f"layers {grid.title}".strip() if grid.is_layers else sweep_heading(grid)
        if len(self.all_panels) > len(self.panels):
            heading += f" (the first {len(self.panels)} of {len(self.all_panels)} panels)"
        figure.suptitle(_wrapped(heading, int(width * 11)), fontweight="bold", fontsize=10)
        slots = list(figure.subplots(self.down, self.across, squeeze=False).flat)
        for axes, panel in zip(slots, self.panels, strict=False):
            shared = [name for name in self.varying if name not in panel.axes()[1]]
            axes.set_title(_wrapped(words.named(panel.rows[0], shared), 48), fontsize=9)
            _scale(axes, "y" if self.lines else "x", grid)  # one scale, so that panels compare
            if self.lines and self.axis:
                _draw_lines(axes, panel, self.axis)
            else:
                _draw_bars(axes, panel, _bar_labels(panel))
        for axes in slots[len(self.panels) :]:
            axes.set_axis_off()
        figure.legend(
            [Patch(color=COLOURS[n % len(COLOURS)]) for n in range(len(grid.columns))],
            [" " + words.printable(label) for label in grid.columns],
            # The space is there because matplotlib hides a label that starts with an underscore.
            loc="outside lower center",
            ncols=min(4, len(grid.columns)),
            frameon=False,
        )


def _bar_labels(panel: Grid) -> list[str]:
    if panel.is_layers:
        return [words.layer_name(row)[-48:] for row in panel.rows]
    varying = panel.axes()[1]
    return [words.named(row, varying) for row in panel.rows]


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
        times, colour = _times(rows, column), COLOURS[column % len(COLOURS)]
        middle, low, high = (
            [getattr(time, end) if time else nan for time in times]
            for end in ("value", "low", "high")
        )
        axes.plot(xs, middle, color=colour, marker=MARKERS[column % len(MARKERS)], markersize=3.5)
        axes.fill_between(xs, low, high, color=colour, alpha=0.2, linewidth=0)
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
        colour = COLOURS[column % len(COLOURS)]
        for position, (row, time) in enumerate(zip(rows, _times(rows, column), strict=True)):
            y = position - 0.4 + thickness * (column + 0.5)
            if time:
                error = [[time.value - time.low], [time.high - time.value]]
                axes.barh(y, time.value, thickness, color=colour, xerr=error, error_kw={"lw": 0.8})
            else:
                entry = row.entries[column]
                status, place = entry.cell.status if entry else "absent", axes.get_yaxis_transform()
                axes.text(0.01, y, status, transform=place, va="center", color=colour, fontsize=7)
    axes.set_yticks(range(len(rows)), [words.printable(label) for label in labels[: len(rows)]])
    axes.set_ylim(len(rows) - 0.5, -0.5)
    if len(panel.rows) > len(rows):
        axes.set_xlabel(f"ms per run (the first {len(rows)} of {len(panel.rows)} rows)")

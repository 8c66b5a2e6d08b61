"""Charts drawn with matplotlib: as one picture for --plot, or panel by panel for the page."""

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

from xbench.analysis.machines import shown_grids
from xbench.report import charts, coverage, labels, setup, words
from xbench.report.charts import Chart, Panel
from xbench.results.document import Document, Interval

# Okabe and Ito's colours, which stay apart for colour-blind readers, and a grey.
COLOURS = (
    *("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#F0E442"),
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
# In inches. A panel of bars is wider than one of lines, to leave room for its labels.
LINES_WIDTH, BARS_WIDTH, LEAST_WIDTH = 3.9, 6.0, 7.0
LINES_HEIGHT, TITLE_HEIGHT, TEXT_HEIGHT, LETTER_WIDTH = 2.9, 0.6, 0.2, 0.08
LABEL_LETTERS = 36  # in each line of a bar's label


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def picture(document: Document, kind: str) -> bytes:
    """A PNG or an SVG."""
    with _style():
        return _saved(figure_of(document), kind)


def figure_of(document: Document) -> Figure:
    """The charts one above the other, over a caption that says what ran them."""
    document, said = labels.shortened(document)
    found = charts.of_times(shown_grids(document))
    width = max(LEAST_WIDTH, *(_across(chart) * _panel_width(chart) for chart in found))
    legends = [Legend(chart.legend, width) for chart in found]
    heights = [
        TITLE_HEIGHT + sum(_row_heights(chart)) + legend.height
        for chart, legend in zip(found, legends, strict=True)
    ]
    said += [*coverage.of_document(document), *setup.heading(document)]
    caption = "\n".join(_wrapped(line, int(width * 16)) for line in said)
    height = sum(heights) + 0.7 * TEXT_HEIGHT * len(caption.splitlines())
    figure = Figure((width, height), layout="constrained")
    parts = figure.subfigures(len(found), squeeze=False, height_ratios=heights)
    for chart, legend, part in zip(found, legends, parts[:, 0], strict=True):
        part.suptitle(_wrapped(chart.title, int(width * 11)), fontweight="bold", fontsize=10)
        rows = _row_heights(chart)
        slots = part.subplots(len(rows), _across(chart), squeeze=False, height_ratios=rows).flat
        for panel in chart.panels:
            _draw(next(slots), chart, panel)
        for unused in slots:
            unused.set_axis_off()
        legend.draw(part)
    figure.supxlabel(caption, x=0.01, ha="left", fontsize=7.5, color="#555555")
    return figure


def panels(chart: Chart) -> Iterator[bytes]:
    """An SVG for each panel, so that a page can reflow them."""
    for panel in chart.panels:
        with _style():
            size = (_panel_width(chart), _panel_height(chart, panel))
            figure = Figure(size, layout="constrained")
            _draw(figure.subplots(), chart, panel)
            data = _saved(figure, "svg")
        yield data


def _saved(figure: Figure, kind: str) -> bytes:
    data = io.BytesIO()
    metadata = {"Date": None, "Creator": None} if kind == "svg" else {"Software": None}
    dpi = min(130, 30_000 / figure.get_figheight())  # viewers refuse taller pictures
    figure.savefig(data, format=kind, dpi=dpi, metadata=metadata)
    return data.getvalue()


@contextmanager
def _style() -> Iterator[None]:
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # such as a glyph that the font lacks
        yield


def _wrapped(text: str, width: int) -> str:
    return textwrap.fill(words.printable(text), width)


def _across(chart: Chart) -> int:
    count = len(chart.panels)
    return min(count, 2 if count == 4 or chart.kind != "lines" else 3 if count <= 9 else 4)


def _panel_width(chart: Chart) -> float:
    return LINES_WIDTH if chart.kind == "lines" else BARS_WIDTH


def _panel_height(chart: Chart, panel: Panel) -> float:
    if chart.kind == "lines":
        return LINES_HEIGHT
    bars = 0.35 if chart.kind == "stacks" else 0.06 + 0.12 * len(chart.legend)
    lines = max(_wrapped(label, LABEL_LETTERS).count("\n") + 1 for label in panel.labels)
    return 0.8 + len(panel.labels) * max(bars, 0.16 * lines)


def _row_heights(chart: Chart) -> list[float]:
    heights, across = [_panel_height(chart, panel) for panel in chart.panels], _across(chart)
    return [max(heights[start : start + across]) for start in range(0, len(heights), across)]


class Legend:
    """A legend that takes as many lines as its labels need."""

    def __init__(self, labels: list[str], width: float) -> None:
        self.labels = [_wrapped(label, int((width - 1) / LETTER_WIDTH)) for label in labels]
        longest = max((len(x) for label in self.labels for x in label.splitlines()), default=0)
        self.across = max(1, min(len(labels), int(width / (longest * LETTER_WIDTH + 0.7))))
        lines = sum(label.count("\n") + 1 for label in self.labels)
        self.height = TEXT_HEIGHT * (1 + ceil(lines / self.across))

    def draw(self, figure: SubFigure) -> None:
        figure.legend(
            [Patch(color=colour(number)) for number in range(len(self.labels))],
            # The space is there because matplotlib hides a label that starts with an underscore.
            [" " + label for label in self.labels],
            loc="outside lower center",
            ncols=self.across,
            frameon=False,
        )


def _draw(axes: Axes, chart: Chart, panel: Panel) -> None:
    axes.set_title(_wrapped(panel.title, 44), fontsize=9)
    scale = axes.yaxis if chart.kind == "lines" else axes.xaxis
    if chart.kind == "stacks":
        _draw_stacks(axes, panel)
    elif chart.kind == "lines":
        _set_range(axes, "y", chart)
        _draw_lines(axes, chart, panel)
    else:
        _set_range(axes, "x", chart)
        _draw_bars(axes, panel, start=1 if chart.kind == "ratios" else 0)
    if chart.kind != "lines":
        ticks = [_wrapped(label, LABEL_LETTERS) for label in panel.labels]
        axes.set_yticks(range(len(ticks)), ticks)
        axes.set_ylim(len(ticks) - 0.5, -0.5)
    scale.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    scale.set_minor_formatter(ticker.NullFormatter())
    scale.set_label_text(_wrapped(chart.unit, 50))
    scale.grid(True)


def _set_range(axes: Axes, axis: str, chart: Chart) -> None:
    """Every panel of a chart gets the same range, so that they can be compared."""
    values = chart.values + [1] * (chart.kind == "ratios")
    if chart.is_log:
        low, high = min(values) / 2, max(values) * 2
        axes.set(**{f"{axis}scale": "log", f"{axis}lim": (low, high)})
        if high < 100 * low:  # the powers of ten alone would give one or two ticks
            getattr(axes, f"{axis}axis").set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
    elif values:
        axes.set(**{f"{axis}lim": (0, max(values) * 1.2)})


def _draw_lines(axes: Axes, chart: Chart, panel: Panel) -> None:
    xs, untimed = panel.positions or [], []
    for number, (label, points) in enumerate(zip(chart.legend, panel.series, strict=True)):
        middle, low, high = (
            [getattr(point, end, nan) for point in points] for end in ("value", "low", "high")
        )
        marker = MARKERS[number % len(MARKERS)]
        axes.plot(xs, middle, color=colour(number), marker=marker, markersize=3.5)
        axes.fill_between(xs, low, high, color=colour(number), alpha=0.2, linewidth=0)
        if not any(isinstance(point, Interval) for point in points):
            untimed.append(label)
    is_geometric = min(xs) > 0 and all(b >= 1.9 * a for a, b in pairwise(xs))
    if is_geometric and max(xs) >= 8 * min(xs):
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    step = ceil(len(xs) / 8)
    axes.set_xticks(xs[::step], panel.labels[::step])
    axes.set_xlabel(words.printable(chart.axis))
    if untimed:
        note = _wrapped(f"no time: {', '.join(untimed)}", 40)
        axes.text(0.03, 0.97, note, transform=axes.transAxes, va="top", color="#555555")


def _draw_bars(axes: Axes, panel: Panel, start: float) -> None:
    shown = [(n, points) for n, points in enumerate(panel.series) if any(points)]
    thickness = 0.8 / len(shown)
    for place, (number, points) in enumerate(shown):
        own = colour(number)
        for position, point in enumerate(points):
            y = position - 0.4 + thickness * (place + 0.5)
            if isinstance(point, Interval):
                axes.barh(y, point.value - start, thickness, start, color=own)
                axes.plot([point.low, point.high], [y, y], color="black", linewidth=0.8)
            else:
                edge = axes.get_yaxis_transform()
                axes.text(0.01, y, point, transform=edge, va="center", color=own, fontsize=7)
    if start:
        axes.axvline(start, color=colour(0))


def _draw_stacks(axes: Axes, panel: Panel) -> None:
    bars = [
        [getattr(points[y], "value", 0) for points in panel.series]
        for y in range(len(panel.labels))
    ]
    longest = max(map(sum, bars)) or 1
    for y, parts in enumerate(bars):
        total = sum(parts)
        for number, ms in enumerate(parts):
            left = sum(parts[:number])
            axes.barh(y, ms, 0.7, left, color=colour(number), edgecolor="white", linewidth=0.5)
            if ms > 0.1 * longest:  # a narrower part has no room for its share
                ink = "white" if colour(number) in DARK else "black"
                share = words.percent(ms / total)
                axes.text(left + ms / 2, y, share, ha="center", va="center", color=ink)
        text = f"{words.digits(total)} ms" if total else "no total"
        axes.text(total + longest / 100, y, text, va="center")
    axes.set_xlim(0, longest * 1.2)

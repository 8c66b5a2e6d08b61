"""Charts drawn with matplotlib: as one picture for --plot, or panel by panel for the page."""

import io
import re
import textwrap
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import accumulate, pairwise
from math import ceil, nan
from typing import Any, NamedTuple

import matplotlib
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.patches import Patch

from xbench.analysis import totals
from xbench.analysis.grid import Grid, GridRow
from xbench.analysis.machines import shown_grids
from xbench.report import coverage, keys, page_faults, precision, profile, time_columns, words
from xbench.report.tables import build_report
from xbench.report.text_table import Report
from xbench.results.document import Document

# Okabe and Ito's colours, which stay apart for colour-blind readers, and a grey. Four are dark.
COLOURS = "#0072B2 #D55E00 #009E73 #CC79A7 #E69F00 #56B4E9 #000000 #F0E442 #999999".split()  # noqa: SIM905
DARK = (0, 1, 2, 6)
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
LINES_HEIGHT, TITLE_HEIGHT, TEXT_HEIGHT, LETTER_WIDTH = 2.9, 0.8, 0.2, 0.08
LOG_FROM = 20  # the ratio of largest to smallest that needs a log scale
MOST_PANELS, MOST_BARS, MOST_FOOTNOTES, MOST_PROFILES = 48, 120, 12, 12
LEAST_BARS = 6  # in a panel: with fewer, one panel with longer labels reads better


Marks = list[dict[GridRow, str]]  # for each column: what stands beside each time


class Panel(NamedTuple):
    height: float
    draw: Callable[[Axes], None]


class Chart(NamedTuple):
    title: str
    legend: list[str]
    panels: list[Panel]
    width: float  # of each panel
    colours: Sequence[int] = ()  # of the legend's entries, if those are not the first colours

    def colour(self, entry: int) -> str:
        return colour(self.colours[entry] if self.colours else entry)

    def rows(self) -> list[list[Panel]]:
        count = len(self.panels)
        across = 3 if count <= 9 else 4
        if count == 4 or self.width == BARS_WIDTH:
            across = 2
        return [self.panels[start : start + across] for start in range(0, count, across)]

    def row_heights(self) -> list[float]:
        return [max(panel.height for panel in row) for row in self.rows()]


def colour(number: int) -> str:
    return COLOURS[number % len(COLOURS)]


def charts(grids: list[Grid], report: Report) -> list[Chart]:
    """One for each sweep and profile, and one for the lists' totals. Marks are the report's."""
    charts = [_sweep(grid, report, "ms per run") for grid in grids if not grid.is_layers]
    charts += map(_profile, list(profile.views(grids))[:MOST_PROFILES])
    lists = [grid for grid in grids if grid.is_layers]
    if totals.are_swept(lists):
        return [*charts, _sweep(totals.as_rows(lists), report, "ms in total", log_lines=True)]
    return [*charts, _stacks(lists, report)] if lists else charts


def picture(document: Document, kind: str) -> bytes:
    """A PNG or an SVG."""
    with _style():
        return _saved(figure_of(document), kind)


def panel_picture(chart: Chart, panel: Panel) -> bytes:
    """An SVG of one panel, so that a page can reflow them."""
    with _style():
        figure = Figure((chart.width, panel.height), layout="constrained")
        panel.draw(figure.subplots())
        return _saved(figure, "svg")


def figure_of(document: Document) -> Figure:
    """The charts one above the other, over a caption that says what ran them."""
    report = build_report(document)
    stack = charts(shown_grids(page_faults.with_footnote(document)), report)
    width = max(LEAST_WIDTH, *(len(chart.rows()[0]) * chart.width for chart in stack))
    caption = "\n".join(_wrapped(line, int(width * 16)) for line in _caption(document, report))
    heights = [_chart_height(chart, width) for chart in stack]
    height = sum(heights) + 0.7 * TEXT_HEIGHT * len(caption.splitlines())
    figure = Figure((width, height), layout="constrained")
    parts = figure.subfigures(len(stack), squeeze=False, height_ratios=heights).flat
    for chart, part in zip(stack, parts, strict=True):
        _draw_chart(part, chart, width)
    figure.supxlabel(caption, x=0.01, ha="left", fontsize=7.5, color="#555555")
    return figure


def _caption(document: Document, report: Report) -> list[str]:
    footnotes = [str(footnote) for footnote in report.footnotes if footnote.number]
    if len(footnotes) > MOST_FOOTNOTES:
        footnotes[MOST_FOOTNOTES:] = ["The table has the other footnotes."]
    warning = precision.sentence(document, only_warning=True)
    return [*report.legend, *footnotes, *coverage.of_document(document), *report.setup, *warning]


def _chart_height(chart: Chart, width: float) -> float:
    labels, across = _legend(chart.legend, width)
    legend_lines = ceil(len("\n".join(labels).split("\n")) / across)
    return TITLE_HEIGHT + sum(chart.row_heights()) + TEXT_HEIGHT * legend_lines


def _draw_chart(part: SubFigure, chart: Chart, width: float) -> None:
    part.suptitle(_wrapped(chart.title, int(width * 11)), fontweight="bold", fontsize=10)
    heights = chart.row_heights()
    slots = part.add_gridspec(len(heights), len(chart.rows()[0]), height_ratios=heights)
    for number, panel in enumerate(chart.panels):
        panel.draw(part.add_subplot(slots[number]))
    labels, across = _legend(chart.legend, width)
    patches = [Patch(color=chart.colour(number)) for number in range(len(labels))]
    part.legend(patches, labels, loc="outside lower center", ncols=across, frameon=False)


def _legend(labels: list[str], width: float) -> tuple[list[str], int]:
    """Its labels, and how many fit in a line. Without the space, matplotlib would hide _name."""
    texts = [" " + _wrapped(label, int((width - 1) / LETTER_WIDTH)) for label in labels]
    widest = sorted((len(text) * LETTER_WIDTH + 0.7 for text in texts), reverse=True)
    return texts, max(1, sum(taken <= width for taken in accumulate(widest)))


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
    """Unlike a terminal, a picture cannot wrap a long word by itself."""
    return "\n".join(textwrap.fill(line, width) for line in words.wrapped(text, width, indent=""))


def _cut(count: int, most: int, what: str) -> str:
    return f" (the first {most} of {count} {what})" if count > most else ""


def _sweep(grid: Grid, report: Report, unit: str, *, log_lines: bool = False) -> Chart:
    """Lines or bars along one axis, with a panel for each value of the others."""
    axis, others = grid.main_axis()
    as_lines = grid.is_numeric(axis) and len(grid.rows) > len(grid.split(others))
    while not as_lines and others and len(grid.rows) < LEAST_BARS * len(grid.split(others)):
        others.pop()
    times = [row.ms(column) for row in grid.rows for column in row.timed]
    low, high = min(times, default=1), max(times, default=1)
    is_log = (as_lines and log_lines) or high > LOG_FROM * low
    # Every panel gets the same range, so that they can be compared.
    limits = (low / 2, high * 2) if is_log else (0, high * 1.2)
    marks = [time_columns.marks_by_row(grid, n, report) for n in range(len(grid.columns))]
    legend = [
        f"{title} {time_columns.times(grid.rows, column, report)[0]}".rstrip()
        for column, title in enumerate(grid.titles)
    ]

    def draw(part: Grid, axes: Axes) -> None:
        title = ", ".join(words.notable(part.constant, part.display, grid.varying))
        if not as_lines:
            title += _cut(len(part.rows), MOST_BARS, "rows")
        axes.set_title(_wrapped(title, 44), fontsize=9)
        scale = axes.yaxis if as_lines else axes.xaxis
        name = scale.axis_name
        axes.set(**{f"{name}scale": "log" if is_log else "linear", f"{name}lim": limits})
        if is_log and high < 25 * low:  # the powers of ten alone would give one or two ticks
            scale.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        _label_scale(scale, unit)
        if as_lines:
            _draw_lines(axes, part, axis, marks)
        else:
            _draw_bars(axes, part, marks)

    parts = grid.split(others)
    thickness = 0.06 + 0.12 * len(grid.columns)
    panels = [
        Panel(
            LINES_HEIGHT if as_lines else _height(keys.labels(part)[:MOST_BARS], thickness),
            partial(draw, part),
        )
        for part in parts[:MOST_PANELS]
    ]
    title = keys.heading(grid.title, grid) + _cut(len(parts), MOST_PANELS, "panels")
    return Chart(title, legend, panels, LINES_WIDTH if as_lines else BARS_WIDTH)


def _label_scale(scale: Axis, unit: str) -> None:
    scale.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:g}"))
    scale.set_minor_formatter(ticker.NullFormatter())
    scale.set_label_text(unit)
    scale.grid(True)


def _bar_label(label: str) -> str:
    """A module's long path breaks at a dot."""
    return _wrapped(re.sub(r"\S{37,}", _broken_at_dots, label), 36)


def _broken_at_dots(path: re.Match[str]) -> str:
    return " ".join(re.findall(r".{1,35}\.(?=[A-Za-z_])|.+", path[0]))


def _height(labels: list[str], thickness: float) -> float:
    lines = max(_bar_label(label).count("\n") + 1 for label in labels)
    return 0.8 + len(labels) * max(thickness, 0.16 * lines)


def _label_bars(axes: Axes, labels: list[str]) -> None:
    axes.set_yticks(range(len(labels)), list(map(_bar_label, labels)))
    axes.set_ylim(len(labels) - 0.5, -0.5)


def _draw_lines(axes: Axes, grid: Grid, axis: str, marks: Marks) -> None:
    rows = sorted(grid.rows, key=lambda row: float(row.params[axis]))
    xs = [float(row.params[axis]) for row in rows]
    untimed = []
    for number, label in enumerate(grid.titles):
        times = [row.time(number) for row in rows]
        middle, low, high = (
            [getattr(t, end, nan) for t in times] for end in ("value", "low", "high")
        )
        marker = MARKERS[number % len(MARKERS)]
        axes.plot(xs, middle, color=colour(number), marker=marker, markersize=3.5)
        axes.fill_between(xs, low, high, color=colour(number), alpha=0.2, linewidth=0)
        for row, x, time in zip(rows, xs, times, strict=True):
            if time and (text := marks[number][row]):
                axes.plot(
                    x, time.value, color=colour(number), marker=marker, markerfacecolor="white"
                )
                _mark(axes, text, (x, time.value), colour(number))
        if not any(times):
            untimed.append(label)
    keeps_doubling = xs[0] > 0 and all(b >= 1.9 * a for a, b in pairwise(xs))
    if keeps_doubling and xs[-1] >= 8 * xs[0]:
        axes.set_xscale("log")
        axes.xaxis.set_minor_locator(ticker.NullLocator())
    step = ceil(len(xs) / 8)
    axes.set_xticks(
        xs[::step], [words.value(axis, r.params[axis], grid.display) for r in rows[::step]]
    )
    axes.set_xlabel(words.printable(words.title(axis)))
    if untimed:
        note = _wrapped(f"no time: {', '.join(untimed)}", 40)
        axes.text(0.03, 0.97, note, transform=axes.transAxes, va="top", color="#555555")


def _mark(axes: Axes, text: str, point: tuple[float, float], ink: str) -> None:
    axes.annotate(text, point, (5, 0), textcoords="offset points", va="center", color=ink, size=7)


def _draw_bars(axes: Axes, grid: Grid, marks: Marks) -> None:
    thickness = 0.8 / len(grid.columns)
    edge = axes.get_yaxis_transform()
    for position, row in enumerate(grid.rows[:MOST_BARS]):
        for number, measured in enumerate(row.measurements):
            y = position - 0.4 + thickness * (number + 0.5)
            ink = colour(number)
            if time := row.time(number):
                [bar] = axes.barh(y, time.value, thickness, color=ink)
                axes.plot([time.low, time.high], [y, y], color="black", linewidth=0.8)
                if text := marks[number][row]:
                    bar.set(hatch="////", edgecolor="white", linewidth=0)
                    _mark(axes, text, (min(time.high, axes.get_xlim()[1]), y), "black")
            else:
                status = measured.cell.status if measured else "absent"
                axes.text(0.01, y, status, transform=edge, va="center", color=ink, fontsize=7)
    _label_bars(axes, keys.labels(grid)[:MOST_BARS])


def _profile(view: profile.ProfileView) -> Chart:
    """Each part with a bar for each column, in that column's colour."""
    columns = list(view.split.cells)
    labels = list(map(profile.label, view.parts))
    thickness = 0.8 / len(columns)

    def draw(axes: Axes) -> None:
        for number, column in enumerate(columns):
            ys = [y - 0.4 + thickness * (number + 0.5) for y in range(len(labels))]
            axes.barh(ys, [x.ms(column) for x in view.parts], thickness, color=colour(column))
        _label_bars(axes, labels)
        _label_scale(axes.xaxis, "ms per run")

    panel = Panel(_height(labels, 0.1 + 0.07 * len(columns)), draw)
    titles = [view.titles[column] for column in columns]
    return Chart(view.heading, titles, [panel], BARS_WIDTH, columns)


def _stacks(lists: list[Grid], report: Report) -> Chart:
    """Each total as a bar, in parts: its operator families, or its layers if it has one family."""
    by_family = len({row.display.family for grid in lists for row in grid.rows}) > 1
    names = list(dict.fromkeys(grid.list_name for grid in lists))
    labels, bars, marks = [], [], []
    for column, label in enumerate(lists[0].titles):
        for grid in lists:
            bar: Counter[str] = Counter()
            total = totals.total_row(grid)
            if total.time(column):
                for row in grid.rows:
                    part = row.display.family if by_family else words.layer_name(row)
                    bar.update({part: totals.row_ms(row, column)})
            name = grid.list_name if len(names) > 1 else ""
            labels.append(words.separated(name, grid.title, label))
            bars.append(bar)
            _, [text] = time_columns.times([total], column, report)
            marks.append(text.marks if bar else "")
    ranked = [part for part, _ in sum(bars, Counter[str]()).most_common()]
    coloured = ranked if len(ranked) <= len(COLOURS) else ranked[: len(COLOURS) - 1]
    rest = ranked[len(coloured) :]
    stacks = [[*(bar[part] for part in coloured), sum(bar[part] for part in rest)] for bar in bars]
    panel = Panel(_height(labels, 0.35), partial(_draw_stacks, labels, stacks, marks))
    legend = [*coloured, f"{len(rest)} others"] if rest else coloured
    return Chart(f"Where the time of {words.listed(names)} goes", legend, [panel], BARS_WIDTH)


def _draw_stacks(labels: list[str], stacks: list[list[int]], marks: list[str], axes: Axes) -> None:
    longest = max(map(sum, stacks)) or 1
    for y, parts in enumerate(stacks):
        total = sum(parts)
        for number, ms in enumerate(parts):
            left = sum(parts[:number])
            ink = "white" if number in DARK else "black"
            if ms:
                axes.barh(y, ms, 0.7, left, color=colour(number), edgecolor="white", linewidth=0.5)
            if ms > 0.1 * longest:  # a narrower part has no room for its share
                share = words.percent(ms / total)
                axes.text(left + ms / 2, y, share, ha="center", va="center", color=ink)
        text = f"{words.digits(total)} ms {marks[y]}".strip() if total else "no total"
        axes.text(total + longest / 100, y, text, va="center")
    axes.set_xlim(0, longest * 1.2)
    _label_bars(axes, labels)
    _label_scale(axes.xaxis, "ms in total")

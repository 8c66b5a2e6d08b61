"""The page's first chart. It is drawn in HTML, so that its text keeps its size on a phone."""

from __future__ import annotations

from math import log
from typing import NamedTuple

from xbench.analysis import stats, summary
from xbench.analysis.grid import Grid, Row
from xbench.analysis.machines import have_shared_target, shown_grids
from xbench.report import answer, machines, words
from xbench.report.plots import colour
from xbench.report.stacks import stacks
from xbench.report.words import SEPARATOR
from xbench.results.document import Document

MOST_BARS = 16
FADED = "55"  # an opacity, to follow a colour's hex digits
LEAST_SPAN = log(2)  # so that a few percent do not fill the chart


class Segment(NamedTuple):
    left: float  # as shares of the chart's width
    width: float
    colour: str


class Bar(NamedTuple):
    label: str
    segments: list[Segment]
    text: str


class Chart(NamedTuple):
    title: str
    legend: list[tuple[str, str]]  # a label and its colour
    bars: list[Bar]
    zero: float = 0.0


def chart(document: Document) -> Chart | None:
    found = shown_grids(document)
    if lists := [grid for grid in found if grid.is_layers]:
        return _totals(lists)
    if not found:
        return None
    sweep = summary.sweeps(found)[0]
    if have_shared_target(document):
        by_family = machines.by_family(found).items()
        groups = {SEPARATOR.join(names): rows for names, rows in by_family}
        return _ratios(sweep, groups, "operator family and target")
    labels = answer.case_labels(found)
    if not any(summary.geometric_mean(sweep.rows, n) for n in range(1, len(sweep.columns))):
        return _times(sweep, labels)
    if len(sweep.rows) * (len(sweep.columns) - 1) <= MOST_BARS:
        return _ratios(sweep, {labels[id(row)]: [row] for row in sweep.rows}, "")
    what, groups = answer.breakdown(sweep)
    return _ratios(sweep, groups, what)


def _ratios(sweep: Grid, groups: dict[str, list[Row]], what: str) -> Chart:
    columns = range(1, len(sweep.columns))
    means = [
        (label, column, summary.geometric_mean(rows, column))
        for label, rows in groups.items()
        for column in columns
    ]
    speeds = [0, *(-log(mean.ratio.value) for *_, mean in means if mean)]
    span = max(max(speeds) - min(speeds), LEAST_SPAN)
    zero = ((span - max(speeds) + min(speeds)) / 2 - min(speeds)) / span
    bars = []
    for label, column, mean in means:
        segments, text = [], "no ratio"
        if mean:
            length = -log(mean.ratio.value) / span
            verdict = stats.verdict(mean.ratio)
            paint = colour(column) + FADED * (verdict == "unclear")
            segments = [Segment(zero + min(length, 0), abs(length), paint)]
            text = words.verdict(verdict, mean.ratio)
        bars.append(Bar(label * (column == 1), segments, text))
    title = f"Speed against {sweep.columns[0]}: faster to the right, on a log scale"
    if any(len(rows) > 1 for rows in groups.values()):
        title += f". Each bar is a geometric mean, by {what}"
    return Chart(title, [(sweep.columns[n], colour(n)) for n in columns], bars, zero)


def _times(sweep: Grid, labels: dict[int, str]) -> Chart | None:
    timed = [
        (labels[id(row)], column, entry.cell.time_ms.value)
        for row in sweep.rows
        for column, entry in enumerate(row.entries)
        if entry and entry.cell.time_ms
    ]
    if not timed:
        return None
    title, longest = "Time for one run", max(ms for *_, ms in timed)
    if len(timed) > MOST_BARS:
        title += f": the {MOST_BARS} slowest of {len(timed)}"
        timed = sorted(timed, key=lambda bar: -bar[2])[:MOST_BARS]
    bars = [
        Bar(label, [Segment(0, ms / longest, colour(column))], f"{words.digits(ms)} ms")
        for label, column, ms in timed
    ]
    return Chart(title, [(label, colour(n)) for n, label in enumerate(sweep.columns)], bars)


def _totals(lists: list[Grid]) -> Chart:
    stacked = stacks(lists)
    longest = max(sum(bar.ms) for bar in stacked.bars)
    bars = [
        Bar(
            label,
            [Segment(sum(ms[:n]) / longest, ms[n] / longest, colour(n)) for n in range(len(ms))],
            f"{words.digits(sum(ms))} ms" if ms else "no total",
        )
        for label, ms in stacked.bars
    ]
    legend = [(part, colour(n)) for n, part in enumerate(stacked.parts)]
    return Chart(f"Where the time of {stacked.title} goes", legend, bars)

"""One HTML page that needs nothing else."""

from __future__ import annotations

from base64 import b64encode
from dataclasses import dataclass
from math import log2
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from xbench.analysis.grid import Entry, Grid
from xbench.analysis.machines import shown_grids
from xbench.report import charts, coverage, labels, plots, remarks, summary, words
from xbench.report.tables import build_report
from xbench.results.document import Document

FULL_COLOUR = 3  # doublings of the ratio
MOST_SQUARES = 24  # across a heat map
WIDTH = 130  # characters of a table that fit a window of 1280 pixels


@dataclass(frozen=True)
class HeatMap:
    title: str
    across: list[str]
    rows: list[tuple[str, list[tuple[str, str]]]]  # a label, and each square's text and colour


def page(document: Document) -> str:
    report = build_report(document).fitted(WIDTH)
    document, _ = labels.shortened(document)
    found = shown_grids(document)
    sweeps = [grid for grid in found if not grid.is_layers]
    subjects = [listing.name for listing in document.listings] or ["layers"] * bool(document.layers)
    title = words.listed([*subjects, *(grid.title for grid in sweeps)]) or "no cases"
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=title + f" on {words.listed(list(document.parts))}" * bool(document.parts),
        answer=_answer(document, found),
        plots=list(map(_plot, charts.overview(found) + charts.of_times(found))),
        heat_maps=[heat_map for grid in sweeps for heat_map in _heat_maps(grid)],
        report=report,
        width=WIDTH,
        separator=words.SEPARATOR,
    )


def _answer(document: Document, found: list[Grid]) -> list[str]:
    slow = remarks.for_each_machine(document, remarks.missed_full_speed)
    whole = coverage.model_time(found[0]) if len(found) == 1 else []
    return [
        *summary.sentences(document, for_one_row=True),
        *whole,
        *coverage.of_document(document),
        *slow,
    ]


def _plot(chart: charts.Chart) -> dict[str, object]:
    return {
        "title": chart.title,
        "legend": [(label, plots.colour(number)) for number, label in enumerate(chart.legend)],
        "panels": [b64encode(picture).decode() for picture in plots.panels(chart)],
    }


def _heat_maps(grid: Grid) -> list[HeatMap]:
    """None where the cases are too irregular to fill one."""
    varying = grid.axes()[1]
    values = {name: list(dict.fromkeys(r.params.get(name) for r in grid.rows)) for name in varying}
    usable = [n for n in varying if None not in values[n] and len(values[n]) <= MOST_SQUARES]
    axis = max(reversed(usable), key=lambda name: len(values[name]), default=None)
    if axis is None:
        return []
    others = [name for name in varying if name != axis]
    parts = grid.split(others)
    if len(grid.rows) < len(parts) * len(values[axis]) / 2:
        return []
    maps = []
    for column in range(1, len(grid.columns)):
        rows = []
        for part in parts:
            entries = {row.params.get(axis): row.entries[column] for row in part.rows}
            squares = [_square(entries.get(value)) for value in values[axis]]
            rows.append((words.named(part.rows[0], others), squares))
        title = f"{grid.columns[column]} over {grid.columns[0]}, by {words.title(axis)}"
        across = [words.value(axis, value, grid.display) for value in values[axis]]
        maps.append(HeatMap(f"{grid.title}: {title}", across, rows))
    return maps


def _square(entry: Entry | None) -> tuple[str, str]:
    if entry is None or entry.cell.ratio is None:
        return "" if entry is None else "-", "transparent"
    ratio, verdict = entry.cell.ratio, entry.cell.verdict
    text = words.digits(ratio.value, 2) + "?" * (verdict == "unclear")
    if verdict not in ("faster", "slower"):
        return text, "#f0f0f0"
    lightness = 92 - 32 * min(1, abs(log2(ratio.value)) / FULL_COLOUR)
    return text, f"hsl({205 if verdict == 'faster' else 25} 85% {lightness:.0f}%)"

"""One HTML page that needs nothing else."""

from base64 import b64encode
from collections.abc import Iterator
from math import log2
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from xbench.analysis.grid import Entry, Grid
from xbench.analysis.machines import shown_grids
from xbench.report import coverage, plots, precision, summary, words
from xbench.report.model import Column, Table, Text
from xbench.report.tables import build_report
from xbench.results.document import Document

FULL_COLOUR = 3  # doublings of the ratio
MOST_SQUARES = 24  # across a heat map
WIDTH = 130  # characters of a table that fit a window of 1280 pixels


def page(document: Document) -> str:
    found = shown_grids(document)
    sweeps = [grid for grid in found if not grid.is_layers]
    subjects = [listing.name for listing in document.listings] or ["layers"] * bool(document.layers)
    title = words.listed([*subjects, *(grid.title for grid in sweeps)]) or "no cases"
    slow = precision.sentence(document, only_warning=True)
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=title + f" on {words.listed(list(document.parts))}" * bool(document.parts),
        answer=[*summary.sentences(document, True), *coverage.of_document(document), *slow],
        charts=plots.charts(found),
        colour=plots.colour,
        picture=lambda chart, panel: b64encode(plots.panel_picture(chart, panel)).decode(),
        heat_maps=[heat_map for grid in sweeps for heat_map in _heat_maps(grid)],
        shade=_shade,
        report=build_report(document).fitted(WIDTH),
        width=WIDTH,
        separator=words.SEPARATOR,
    )


def _heat_maps(grid: Grid) -> Iterator[Table]:
    """None where the cases are too irregular to fill one."""
    axis, others = grid.main_axis()
    parts, values = grid.split(others), grid.values(axis)
    if (
        None in values
        or len(values) > MOST_SQUARES
        or len(grid.rows) <= len(parts) * len(values) / 2
    ):
        return
    titles = [Column(words.value(axis, value, grid.display)) for value in [None, *values]]
    for column, label in grid.rivals():
        rows = []
        for part in parts:
            entries = {row.params[axis]: row.entries[column] for row in part.rows}
            squares = (_square(entries.get(value)) for value in values if value is not None)
            rows.append([Text(words.named(part.rows[0], others)), *squares])
        yield Table(
            f"{grid.title}: {label} over {grid.columns[0]}, by {words.title(axis)}", titles, rows
        )


def _square(entry: Entry | None) -> Text:
    if entry is None or entry.cell.ratio is None:
        return Text("-" if entry else "")
    ratio, verdict = entry.cell.ratio.value, entry.cell.verdict or ""
    return Text(words.digits(ratio, 2) + "?" * (verdict == "unclear"), "", ratio, verdict)


def _shade(square: Text) -> str:
    if square.number is None or square.tone not in ("faster", "slower"):
        return "#f0f0f0" if square.tone else "transparent"
    lightness = 92 - 32 * min(1, abs(log2(square.number)) / FULL_COLOUR)
    return f"hsl({205 if square.tone == 'faster' else 25} 85% {lightness:.0f}%)"

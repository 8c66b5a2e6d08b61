"""One HTML page that needs nothing else."""

from base64 import b64encode
from collections.abc import Iterator
from math import log2
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from xbench.analysis.grid import Grid, GridRow
from xbench.analysis.machines import shown_grids
from xbench.report import (
    coverage,
    page_faults,
    plots,
    precision,
    profile,
    summary,
    time_columns,
    words,
)
from xbench.report.tables import build_report
from xbench.report.text_table import Report, Table, TableColumn, Text
from xbench.results.document import Document

FULL_COLOUR = 3  # doublings of the ratio
MOST_SQUARES = 24  # across a heat map
WIDTH = 130  # characters of a table that fit a window of 1280 pixels


def page(document: Document) -> str:
    grids = shown_grids(page_faults.with_footnote(document))
    report = build_report(document)
    sweeps = [grid for grid in grids if not grid.is_layers]
    subjects = list(dict.fromkeys(grid.list_name for grid in grids if grid.is_layers))
    title = words.listed([*subjects, *(grid.title for grid in sweeps)]) or "no cases"
    if document.parts:
        title += f" on {words.listed(list(document.parts))}"
    answer = summary.sentences(document, for_one_row=True)
    answer += [view.answer for view in profile.views(grids) if view.answer]
    answer += coverage.of_document(document) + precision.sentence(document, only_warning=True)
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=title,
        answer=answer,
        charts=plots.charts(grids, report),
        picture=lambda chart, panel: b64encode(plots.panel_picture(chart, panel)).decode(),
        heat_maps=[heat_map for grid in sweeps for heat_map in _heat_maps(grid, report)],
        shade=_shade,
        report=report.fitted(WIDTH),
        width=WIDTH,
        separator=words.SEPARATOR,
    )


def _heat_maps(grid: Grid, report: Report) -> Iterator[Table]:
    """None where the cases are too irregular to fill one."""
    axis, others = grid.main_axis()
    parts = grid.split(others)
    values = grid.values(axis)
    is_half_empty = len(grid.rows) <= len(parts) * len(values) / 2
    if None in values or len(values) > MOST_SQUARES or is_half_empty:
        return
    titles = [TableColumn(words.value(axis, value, grid.display)) for value in [None, *values]]
    for column, label in grid.rivals():
        theirs, ours = (time_columns.marks_by_row(grid, n, report) for n in (0, column))
        rows = []
        for part in parts:
            by_value = {
                repr(row.params[axis]): _square(
                    row, column, "*" if ours[row] or theirs[row] else ""
                )
                for row in part.rows
            }
            squares = (by_value.get(repr(value), Text()) for value in values)
            rows.append([Text(words.named(part.rows[0], others)), *squares])
        yield Table(
            f"{grid.title}: {label} over {grid.titles[0]}, by {words.title(axis)}", titles, rows
        )


def _square(row: GridRow, column: int, mark: str) -> Text:
    cell = row.cell(column)
    if not (cell and cell.ratio):
        return Text("-" if cell else "")
    doubt = "?" if cell.verdict == "unclear" else ""
    text = words.digits(cell.ratio.value, 2) + doubt
    return Text(text, mark, cell.ratio.value, cell.verdict or "")


def _shade(square: Text) -> str:
    if square.number is None or square.tone not in ("faster", "slower"):
        return "#f0f0f0" if square.tone else "transparent"
    lightness = 92 - 32 * min(1, abs(log2(square.number)) / FULL_COLOUR)
    return f"hsl({205 if square.tone == 'faster' else 25} 85% {lightness:.0f}%)"

"""One HTML page that needs nothing else."""

from __future__ import annotations

from base64 import b64encode
from collections import Counter
from dataclasses import dataclass
from math import log2
from pathlib import Path

from jinja2 import Environment, StrictUndefined

from xbench.report import plots, words
from xbench.report.keys import heading
from xbench.report.tables import build_report
from xbench.results import findings
from xbench.results.document import Document
from xbench.results.grid import Entry, Grid, Row, grids

FULL_COLOUR = 3  # doublings of the ratio
MOST_PLACES = 4


@dataclass(frozen=True)
class HeatMap:
    title: str
    across: list[str]
    rows: list[tuple[str, list[tuple[str, str]]]]  # a label, and each square's text and colour


def page(document: Document) -> str:
    sections = [
        {
            "title": f"layers {grid.title}" if grid.is_layers else heading(grid),
            "winners": _winners(grid),
            "plot": b64encode(plots.picture(document, "svg", grid)).decode(),
            "heat_maps": [_heat_map(grid, column) for column in range(1, len(grid.columns))],
        }
        for grid in grids(document)
    ]
    environment = Environment(
        autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    template = Path(__file__).with_name("page.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        report=build_report(document), sections=sections
    )


def _label(row: Row, names: list[str]) -> str:
    if row.layer:
        return words.layer_name(row)
    return words.named(row, names)


def _winners(grid: Grid) -> list[str]:
    if len(grid.columns) < 2:
        return []
    varying = grid.axes()[1]
    leaders = [findings.leader(row) for row in grid.rows]
    lines = []
    for column, count in Counter(leaders).most_common():
        who = "No clear winner" if column is None else f"{grid.columns[column]} is fastest"
        rows = [row for row, leader in zip(grid.rows, leaders, strict=True) if leader == column]
        places = [label for row in rows if (label := _label(row, varying))]
        more = f"; and {len(places) - MOST_PLACES} more" if len(places) > MOST_PLACES else ""
        partly = places and count < len(grid.rows)
        where = f": {'; '.join(places[:MOST_PLACES])}{more}" if partly else ""
        lines.append(f"{who} in {count} of {len(grid.rows)}{where}.")
    return lines


def _heat_map(grid: Grid, column: int) -> HeatMap:
    varying = [] if grid.is_layers else grid.axes()[1]
    everywhere = [name for name in varying if all(name in row.params for row in grid.rows)]
    axis = max(
        reversed(everywhere), key=lambda n: len({row.params[n] for row in grid.rows}), default=None
    )
    others = [name for name in varying if name != axis]
    parts = [[row] for row in grid.rows] if grid.is_layers else [g.rows for g in grid.split(others)]
    across = list(dict.fromkeys(row.params[axis] if axis else "" for row in grid.rows))
    rows = []
    for part in parts:
        entries = {row.params[axis] if axis else "": row.entries[column] for row in part}
        rows.append((_label(part[0], others), [_square(entries.get(value)) for value in across]))
    return HeatMap(
        f"{grid.columns[column]} over {grid.columns[0]}"
        + (f", by {words.title(axis)}" if axis else ""),
        [words.value(axis or "", value, grid.display) for value in across],
        rows,
    )


def _square(entry: Entry | None) -> tuple[str, str]:
    if entry is None or entry.cell.ratio is None:
        return "" if entry is None else "-", "transparent"
    ratio, verdict = entry.cell.ratio, entry.cell.verdict
    text = words.digits(ratio.value, 2) + "?" * (verdict == "unclear")
    if verdict not in ("faster", "slower"):
        return text, "#f0f0f0"
    lightness = 92 - 32 * min(1, abs(log2(ratio.value)) / FULL_COLOUR)
    return text, f"hsl({205 if verdict == 'faster' else 25} 85% {lightness:.0f}%)"

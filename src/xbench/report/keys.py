"""Which axes get a column, and which stand in a heading."""

from __future__ import annotations

from collections.abc import Callable

from xbench.report import words
from xbench.report.model import GAP, Column, Table, Text
from xbench.report.words import SEPARATOR
from xbench.results.grid import Grid, Row


def fitted(grid: Grid, make: Callable[[Grid], Table], width: int | None) -> list[Table]:
    table, varying = make(grid), grid.axes()[1]
    if width is None or table.width() <= width or len(varying) < 2:
        return [table]
    parts = [table for part in grid.split(varying[:1]) for table in fitted(part, make, width)]
    keys = sum(table.widths(n)[0] + GAP for n, column in enumerate(table.columns) if column.is_key)
    # Where even the parts are too wide, one table in blocks reads better, if its keys leave room.
    helps = keys > width / 2 or all(part.width() <= width for part in parts)
    return parts if helps else [table]


def keyed(grid: Grid) -> tuple[str, list[Column], list[list[Text]]]:
    """The heading, and the columns and texts that tell the rows apart."""
    constant, varying = grid.axes()
    heading = SEPARATOR.join([grid.title, *words.phrases(words.remarkable(constant))])
    columns = [
        Column(words.title(name), True, left=name in words.SPEAK_FOR_THEMSELVES) for name in varying
    ]
    rows = [[_key(name, row) for name in varying] for row in grid.rows]
    return heading, columns, rows


def _key(name: str, row: Row) -> Text:
    given = row.params.get(name)
    return Text(words.value(name, given), number=given if isinstance(given, int) else None)

"""A report as lines for a terminal. A table that is too wide is split; no number is ever cut."""

from __future__ import annotations

import textwrap
from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text as Line

from xbench.report.model import GAP, Report, Table, Text
from xbench.report.words import SEPARATOR, printable

STYLES = {
    "faster": "green",
    **dict.fromkeys(("slower", "broke"), "red"),
    **dict.fromkeys(("wrong", "failed", "timeout"), "bold red"),
    **dict.fromkeys(("unsupported", "unclear"), "dim"),
}


def lines(report: Report, width: int) -> Iterator[Line]:
    for number, table in enumerate(report.tables):
        if number:
            yield Line()
        yield from (Line(part, "bold") for part in _wrapped_at_dots(table.heading, width))
        for text in report.setup if number == 0 else ():
            yield from map(Line, _wrapped_at_dots(text, width))
        for block in _blocks(table, width):
            yield Line()
            yield from _block_lines(table, block)
        yield from _paragraphs(table.remarks, width)
    yield from _paragraphs(report.footnotes, width)
    yield from _paragraphs(report.remarks, width)


def _paragraphs(texts: list[str], width: int) -> Iterator[Line]:
    if texts:
        yield Line()
    for text in texts:
        yield from map(Line, _wrapped(printable(text), width))


def _wrapped(text: str, width: int) -> list[str]:
    return textwrap.wrap(
        text, width, subsequent_indent="    ", break_long_words=False, break_on_hyphens=False
    )


def _wrapped_at_dots(text: str, width: int) -> list[str]:
    rows: list[str] = []
    for part in printable(text).split(SEPARATOR):
        if rows and cell_len(rows[-1] + SEPARATOR + part) <= width:
            rows[-1] += SEPARATOR + part
        else:
            rows += _wrapped(part, width)
    return rows


def _blocks(table: Table, width: int) -> list[list[int]]:
    """The columns of each part of the table. Every part repeats the keys."""
    keys = [index for index, column in enumerate(table.columns) if column.is_key]
    needs = [sum(table.widths(index)) + GAP for index in range(len(table.columns))]
    blocks = [keys.copy()]
    for index, column in enumerate(table.columns):
        if column.is_key:
            continue
        over = sum(needs[other] for other in [*blocks[-1], index]) - GAP > width
        if over and blocks[-1] != keys and column.title != "GB/s":
            blocks.append(keys.copy())
        blocks[-1].append(index)
    return [sorted(block) for block in blocks if block]


def _block_lines(table: Table, block: list[int]) -> Iterator[Line]:
    widths = {index: table.widths(index) for index in block}

    def line(cells: list[Text], style: str = "") -> Line:
        pieces = []
        for index in block:
            (room, marks), cell = widths[index], cells[index]
            if table.columns[index].left:
                text = str(cell) + " " * (room - cell_len(str(cell)))
            elif cell_len(cell.text) > room:  # a title that reaches over the marks
                text = " " * (room + marks - cell_len(cell.text)) + cell.text
            else:
                text = " " * (room - cell_len(cell.text)) + cell.text
                text += f" {cell.marks}".ljust(marks) if marks else ""
            pieces.append(Line(text, STYLES.get(cell.tone, style)))
        joined = Line(" " * GAP).join(pieces)
        joined.rstrip()
        return joined

    yield line([Text(column.title) for column in table.columns], "bold")
    yield from map(line, table.rows)
    yield from (line(row, "bold") for row in table.totals)

"""A report as lines for a terminal. A table that is too wide is split; no number is ever cut."""

import re
from collections.abc import Iterator, Sequence

import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.padding import Padding
from rich.text import Text as Line

from xbench.report.text_table import (
    GAP,
    LABEL_BREAK,
    TITLE_BREAK,
    Report,
    Table,
    Widths,
    total_width,
)
from xbench.report.words import wrapped

STYLES = {
    "faster": "green",
    **dict.fromkeys(("slower", "broke"), "red"),
    **dict.fromkeys(("wrong", "failed", "timeout"), "bold red"),
    **dict.fromkeys(("unsupported", "unclear"), "dim"),
}


def lines(report: Report, width: int) -> Iterator[Line]:
    report = report.fitted(width)
    sections = [[Line(part, "bold red") for x in report.alerts for part in wrapped(x, width)]]
    for number, table in enumerate(report.tables):
        if number == 0:
            sections += _table(table, width, report.setup, report.legend)
        else:
            sections += _table(table, width)
    for texts in (list(map(str, report.footnotes)), report.remarks, report.summary):
        sections.append(_paragraphs(texts, width))
    for table in report.closing:
        sections += _table(table, width)
    for number, section in enumerate(section for section in sections if section):
        if number > 0:
            yield Line()
        yield from section


def _table(
    table: Table, width: int, setup: Sequence[str] = (), legend: Sequence[str] = ()
) -> Iterator[list[Line]]:
    heading = [Line(part, "bold") for part in wrapped(table.heading, width)]
    yield heading + _paragraphs(setup, width)
    yield [Line(text) for text in legend]
    for block in table.blocks(width, may_wrap=True):
        yield list(_block_lines(table, block, width))
    yield _paragraphs(table.remarks, width)


def _paragraphs(texts: Sequence[str], width: int) -> list[Line]:
    return [Line(part) for text in texts for part in wrapped(text, width)]


def _column_widths(table: Table, block: list[int], width: int) -> dict[int, int]:
    """Wraps no more than it must: titles, then labels, then cells, the largest saving first."""
    needs = table.widths()
    widths = {index: needs[index].unwrapped for index in block}
    for step in range(1, len(Widths._fields)):
        for index in sorted(block, key=lambda index: needs[index][step] - widths[index]):
            excess = total_width(widths.values()) - width
            if excess > 0 and table.columns[index].left:  # only its longest texts need wrap
                widths[index] = max(needs[index][step], widths[index] - excess)
            elif excess > 0:
                widths[index] = needs[index][step]
    if table.columns[block[0]].is_label:
        spare = max(0, width - total_width(widths.values()))
        widths[block[0]] = min(needs[block[0]].unwrapped, widths[block[0]] + spare)
    return widths


def _column(table: Table, index: int, texts: list[str], room: int) -> tuple[Padding, list[Line]]:
    """A column's title and its cells, given their aligned texts."""
    column = table.columns[index]
    cells = table.cells(index)
    title = Line(_broken(column.title, TITLE_BREAK, room))
    title.justify = "left" if column.left else "right"
    inset = 0
    if column.left:
        lines = [Line(_broken(text, LABEL_BREAK, room)) for text in texts]
    elif any(cell_len(text) > room for text in texts):
        lines = [Line(str(cell), justify="right") for cell in cells]
    else:  # padded here, as rich would strip the spaces that line up the points
        lines = [Line(" " * (room - cell_len(text)) + text) for text in texts]
        # The title ends above the numbers, unless it needs the room above their marks.
        inset = max(0, min(table.marks_width(index), room - cell_len(column.title)))
    for line, cell in zip(lines, cells, strict=True):
        line.style = STYLES.get(cell.tone, "")
    return Padding(title, (0, inset, 0, 0)), lines


def _block_lines(table: Table, block: list[int], width: int) -> Iterator[Line]:
    widths = _column_widths(table, block, width)
    aligned = list(table.aligned())
    layout = rich.table.Table(box=None, padding=(0, GAP, 0, 0), pad_edge=False)
    columns = []
    for index, room in widths.items():
        title, cells = _column(table, index, aligned[index], room)
        layout.add_column(title, width=room, overflow="fold")
        columns.append(cells)
    for number, row in enumerate(zip(*columns, strict=True)):
        layout.add_row(*row, style="" if number < len(table.rows) else "bold")
    console = Console(width=total_width(widths.values()), height=1)
    for segments in console.render_lines(layout, pad=False):
        line = Line.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        yield line


def _broken(text: str, breaks: re.Pattern[str], room: int) -> str:
    """With line breaks in the words that are too long, as rich would break those anywhere."""

    def broken(word: re.Match[str]) -> str:
        lines = [""]
        for piece in breaks.split(word[0]):
            if lines[-1] and cell_len(lines[-1] + piece) > room:
                lines.append("")
            lines[-1] += piece
        return "\n".join(lines)

    return re.sub(r"\S+", broken, text) if cell_len(text) > room else text

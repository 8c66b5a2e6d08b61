"""A report as lines for a terminal. A table that is too wide is split; no number is ever cut."""

from collections.abc import Iterator

from rich.cells import cell_len
from rich.text import Text as Line

from xbench.report.model import GAP, LEAST_ROOM, Report, Table, Text
from xbench.report.words import SEPARATOR, wrapped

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
        sections += _table(table, None if number else report, width)
    sections += (_paragraphs(x, width) for x in (report.footnotes, report.remarks, report.summary))
    for table in report.closing:
        sections += _table(table, None, width)
    for number, section in enumerate(filter(None, sections)):
        yield from [Line()] * bool(number) + section


def _table(table: Table, opens: Report | None, width: int) -> Iterator[list[Line]]:
    """The first table of a report also has its set-up and its legend."""
    heading = [Line(part, "bold") for part in wrapped(table.heading, width)]
    setup, legend = (opens.setup, opens.legend) if opens else ([], [])
    yield heading + [Line(part) for text in setup for part in wrapped(text, width)]
    yield [Line(text) for text in legend]
    yield from (list(_block_lines(table, block, width)) for block in table.blocks(width))
    yield _paragraphs(table.remarks, width)


def _paragraphs(texts: list[str], width: int) -> list[Line]:
    return [Line(part) for text in texts for part in wrapped(text, width)]


def _block_lines(table: Table, block: list[int], width: int) -> Iterator[Line]:
    height = max(len(table.columns[index].lines()) for index in block)
    body = table.lines(table.rows)
    rows = [[Text()] * len(table.columns)] * height + body + table.lines(table.totals)
    columns = [texts for index, texts in enumerate(_padded(table, height)) if index in block]
    above: list[list[str]] = [[] for _ in rows]
    excess = sum(cell_len(texts[0]) + GAP for texts in columns) - GAP - width
    if table.columns[block[0]].wraps and excess > 0:
        room = max(LEAST_ROOM, cell_len(columns[0][0]) - excess)
        for number, text in enumerate(columns[0]):
            above[number], last = _spilled(text.rstrip(), room, width)
            columns[0][number] = last + " " * (room - cell_len(last))
    for number, row in enumerate(rows):
        style = "" if 0 <= number - height < len(body) else "bold"
        yield from (Line(text, style) for text in above[number])
        joined = Line(" " * GAP).join(
            Line(texts[number], STYLES.get(row[index].tone, style))
            for index, texts in zip(block, columns, strict=True)
        )
        joined.rstrip()
        yield joined


def _padded(table: Table, height: int) -> Iterator[list[str]]:
    """Each column's title, on `height` lines, and its texts, all of one width."""
    for index, (texts, width) in enumerate(zip(table.aligned(), table.widths(), strict=True)):
        column, marks = table.columns[index], table.marks_width(index)
        title = [""] * (height - len(column.lines())) + column.lines()
        if column.left:
            yield [text + " " * (width - cell_len(text)) for text in title + texts]
        else:  # the title ends above the numbers, unless it needs the room above their marks
            title = [line + " " * min(marks, width - cell_len(line)) for line in title]
            yield [" " * (width - cell_len(text)) + text for text in title + texts]


def _spilled(label: str, room: int, width: int) -> tuple[list[str], str]:
    """The lines of a label that stand above its row, and the end that fits beside it."""
    start, _, end = label.rpartition(SEPARATOR)
    end = "  " * bool(start) + end
    if cell_len(end) <= room:
        return wrapped(start, width), end
    return wrapped(label, width), ""

"""Times and ratios as the columns of a table."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xbench.analysis.compare import OTHER_ALLOCATOR
from xbench.analysis.grid import Grid, GridRow
from xbench.report import words
from xbench.report.text_table import Report, TableColumn, Text
from xbench.results.document import Interval

ABSENT = "not in these results: an impossible case, another shard's, or never reached"
SHORT_LABEL = r"[\w .:=+#-]{1,16}|\S{1,16}"  # any other is "baseline" in the titles of ratios


class Extra(NamedTuple):
    """An optional column beside each time, such as a rate."""

    title: str
    number: Callable[[GridRow, int], float | None]  # for a row and a column
    written: Callable[[float], str] = words.digits


def side_by_side(
    titles: list[str], rows: list[GridRow], report: Report, extras: Sequence[Extra] = ()
) -> tuple[list[TableColumn], list[list[Text]]]:
    """Each column's time, followed by its extras and its ratio. Returns the columns and rows."""
    columns: list[tuple[TableColumn, list[Text]]] = []
    baseline = titles[0] if re.fullmatch(SHORT_LABEL, titles[0]) else "baseline"
    for column, title in enumerate(titles):
        marks, texts = times(rows, column, report)
        columns.append((TableColumn(f"{title} ms {marks}".rstrip()), texts))
        for extra in extras:
            numbers = [extra.number(row, column) for row in rows]
            texts = [Text() if x is None else Text(extra.written(x), number=x) for x in numbers]
            columns.append((TableColumn(extra.title, attached=True, optional=True), texts))
        if column > 0:
            texts = [_ratio(row, column, report) for row in rows]
            columns.append((TableColumn(f"vs {baseline}", left=True, attached=True), texts))
    filled = [(column, texts) for column, texts in columns if any(text.text for text in texts)]
    by_row = zip(*(texts for _, texts in filled), strict=True)
    return [column for column, _ in filled], list(map(list, by_row))


def times(rows: list[GridRow], column: int, report: Report) -> tuple[str, list[Text]]:
    """The marks of the notes that every time in a column has, and each time with its own marks."""
    cells = [row.cell(column) for row in rows]
    notes = [cell.time_notes for cell in cells if cell and cell.time_ms]
    shared = []
    if len(notes) > 1:
        shared = [note for note in notes[0] if all(note in others for others in notes)]
    shared_marks = report.marks(shared)
    texts = []
    for cell in cells:
        if cell is None:
            texts.append(Text("-", report.marks([ABSENT])))
            continue
        marks = report.marks([note for note in cell.time_notes if note not in shared])
        if cell.stalls and cell.mean_ms:
            marks = f"mean {words.digits(cell.mean_ms)} {marks}".strip()
        if cell.time_ms:
            texts.append(time(cell.time_ms, report, marks))
        else:
            texts.append(Text(cell.status, marks, tone=cell.status))
    return shared_marks, texts


def marks_by_row(grid: Grid, column: int, report: Report) -> dict[GridRow, str]:
    """What the table puts beside each time of a column."""
    _, texts = times(grid.rows, column, report)
    return {row: text.marks for row, text in zip(grid.rows, texts, strict=True)}


def time(interval: Interval, report: Report, marks: str = "") -> Text:
    if interval.spread > report.mark_above:
        marks = f"{words.uncertainty(interval)} {marks}".strip()
    return Text(words.digits(interval.value), marks, interval.value)


def ratio(interval: Interval, verdict: str, marks: str = "") -> Text:
    return Text(words.verdict(verdict, interval), marks, interval.value, verdict)


def _ratio(row: GridRow, column: int, report: Report) -> Text:
    cell = row.cell(column)
    shown = words.shown_ratio(row, column)
    if not (cell and cell.verdict and shown):
        return Text("no winner", tone="unclear") if row.undecided and row.time(column) else Text()
    marks = ""
    for note in cell.ratio_notes:
        if note == OTHER_ALLOCATOR:
            marks = report.marks([note])
        else:  # a measured ratio's only note explains the word "unclear"
            report.add_unmarked(note)
    return ratio(shown, cell.verdict, marks)

"""Times and ratios as the columns of a table."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from xbench.analysis.grid import Entry, Row
from xbench.report import words
from xbench.report.model import Column, Report, Text
from xbench.results.document import Interval

ABSENT = "not in these results: an impossible case, another shard's, or never reached"
SHORT_LABEL = r"[\w .:=+#-]{1,16}|\S{1,16}"  # any other is "baseline" in the titles of ratios


class Figure(NamedTuple):
    """What stands beside each time where there is room, such as a rate."""

    title: str
    text: Callable[[Row, int], Text]  # for a row and a column


def side_by_side(
    labels: list[str], rows: list[Row], report: Report, figure: Figure | None = None
) -> tuple[list[Column], list[list[Text]]]:
    """Each label's time, followed by its figure and its ratio. Returns the columns and rows."""
    found: list[tuple[Column, list[Text]]] = []
    for number, label in enumerate(labels):
        entries = [row.entries[number] for row in rows]
        shared = _shared_notes(entries)
        title = Column(f"{label} ms {report.marks(shared)}".rstrip())
        found.append((title, [_time_of(entry, report, shared) for entry in entries]))
        figures = [figure.text(row, number) for row in rows] if figure else []
        if figure and any(text.text for text in figures):
            found.append((Column(figure.title, attached=True, optional=True), figures))
        ratios = [_ratio(row, number, report) for row in rows] if number else []
        if any(text.text for text in ratios):
            baseline = labels[0] if re.fullmatch(SHORT_LABEL, labels[0]) else "baseline"
            found.append((Column(f"vs {baseline}", left=True, attached=True), ratios))
    by_row = zip(*(texts for _, texts in found), strict=True)
    return [column for column, _ in found], list(map(list, by_row))


def _shared_notes(entries: list[Entry | None]) -> list[str]:
    """The notes that every time in a column has. They are marked once, in its title."""
    timed = [entry.cell.time_notes for entry in entries if entry and entry.cell.time_ms]
    if len(timed) < 2:
        return []
    return [note for note in timed[0] if all(note in notes for notes in timed)]


def time(interval: Interval, report: Report, marks: str = "") -> Text:
    if interval.spread > report.mark_above:
        marks = f"{words.uncertainty(interval)} {marks}".strip()
    return Text(words.digits(interval.value), marks, interval.value)


def _time_of(entry: Entry | None, report: Report, unmarked: Sequence[str]) -> Text:
    if entry is None:
        return Text("-", report.marks([ABSENT]))
    cell = entry.cell
    marks = report.marks([note for note in cell.time_notes if note not in unmarked])
    if cell.stalls and cell.mean_ms:
        marks = f"mean {words.digits(cell.mean_ms)} {marks}"
    if cell.time_ms:
        return time(cell.time_ms, report, marks)
    return Text(cell.status, marks, tone=cell.status)


def ratio(interval: Interval, verdict: str, marks: str = "") -> Text:
    short = f"{words.span(interval)}?" if verdict == "unclear" else ""
    return Text(words.verdict(verdict, interval), marks, interval.value, verdict, short)


def _ratio(row: Row, column: int, report: Report) -> Text:
    entry, shown = row.entries[column], words.shown_ratio(row, column)
    if entry and shown and (verdict := entry.cell.verdict):
        return ratio(shown, verdict, report.marks(entry.cell.ratio_notes, beside=verdict))
    is_withheld = row.undecided and entry and entry.cell.time_ms
    return Text("no winner", tone="unclear") if is_withheld else Text()

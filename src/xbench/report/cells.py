"""The texts of times and ratios, and the titles of their columns."""

from __future__ import annotations

from xbench.analysis import findings, stats
from xbench.analysis.grid import Entry, Row
from xbench.report import words
from xbench.report.model import Column, Report, Text
from xbench.results.document import Interval

ABSENT = "not in these results: an impossible case, another shard's, or never reached"
LONGEST_TITLE, LONGEST_LABEL = 24, 16


def time_columns(labels: list[str], beside: str | None = None) -> list[Column]:
    """Each time may have a figure beside it, such as a rate."""
    more = [Column(beside, attached=True)] if beside else []
    return [column for label in labels for column in [Column(f"{label} ms"), *more]]


def ratio_columns(labels: list[str]) -> list[Column]:
    titles = [f"{label} vs {labels[0]}" for label in labels[1:]]
    if len(titles) == 1 and len(titles[0]) > LONGEST_TITLE:
        titles = [f"vs {labels[0]}" if len(labels[0]) <= LONGEST_LABEL else "vs baseline"]
    elif titles and len(labels[0]) > LONGEST_LABEL and max(map(len, titles)) > 2 * LONGEST_TITLE:
        titles = [f"{label} vs baseline" for label in labels[1:]]
    return [Column(title, left=True) for title in titles]


def time(interval: Interval, marks: str = "") -> Text:
    after = f"{words.uncertainty(interval)} {marks}".strip()
    return Text(words.digits(interval.value), after, interval.value)


def time_of(entry: Entry | None, report: Report) -> Text:
    if entry is None:
        return Text("-", report.marks([ABSENT]))
    cell = entry.cell
    marks = report.marks(cell.time_notes)
    if cell.stalls and cell.mean_ms:
        marks = f"mean {words.digits(cell.mean_ms)} {marks}"
    return time(cell.time_ms, marks) if cell.time_ms else Text(cell.status, marks, tone=cell.status)


def rate_of(entry: Entry | None) -> Text:
    rate = findings.rate(entry.result.bytes, entry.cell) if entry else None
    return Text(words.digits(rate), number=rate) if rate else Text()


def ratio(interval: Interval | None, above: Interval | None, below: Interval | None) -> Text:
    """The verdict on the ratio of two times."""
    if interval is None:
        return Text()
    name = stats.verdict(interval)
    shown = words.verdict(name, words.as_divided(interval, above, below))
    return Text(shown, "", interval.value, name)


def ratios_of(row: Row, report: Report) -> list[Text]:
    baseline = row.entries[0].cell.time_ms if row.entries and row.entries[0] else None
    texts = []
    for entry in row.entries[1:]:
        if entry and (cell := entry.cell).ratio:
            shown = words.verdict(
                cell.verdict, words.as_divided(cell.ratio, cell.time_ms, baseline)
            )
            marks = report.marks(cell.ratio_notes)
            texts.append(Text(shown, marks, cell.ratio.value, cell.verdict or ""))
        else:
            texts.append(Text())
    return texts

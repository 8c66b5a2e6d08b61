"""The table model: text that is ready to show, with nothing of any one format in it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from math import inf

from rich.cells import cell_len

from xbench.report.words import printable

GAP = 2  # columns of space between two columns of a table
LEAST_ROOM = 14  # for a column that wraps
# A title may break before a setting, after a prefix such as "torch: ", and before its unit.
TITLE_BREAK = re.compile(r"(?<=:)(?=[\w.]+=)|(?<=: )|(?= ms(?: [\d\[\]]+)?$)")
SHORT_FORMS = "?: unclear, with the interval of the ratio"


@dataclass
class Text:
    text: str = ""
    marks: str = ""  # what follows it: a wide interval, and footnotes as [1][2]
    number: float | None = None  # what it sorts by
    tone: str = ""  # a verdict or a status, for colour
    short: str = ""  # a form for a table that is too wide

    def __post_init__(self) -> None:
        self.text = printable(self.text)

    def __str__(self) -> str:
        return f"{self.text} {self.marks}".strip()

    def stacked(self) -> tuple[Text, Text]:
        """On two lines, if it is more than a number or a plain ratio."""
        if not self.marks and len(self.text) <= len("1.23× faster"):
            return self, Text()
        top, _, rest = str(self).partition(" ")
        return Text(top, tone=self.tone), Text(rest, tone=self.tone)


@dataclass
class Column:
    title: str
    is_key: bool = False  # it says which row this is, so it is repeated where a table is split
    left: bool = False
    wraps: bool = False  # its text may take lines of its own, where the table is too wide
    attached: bool = False  # it stays with the column before it, where a table is split
    optional: bool = False  # it is left out where the table is too wide
    room: float = inf  # for each line of its title

    def __post_init__(self) -> None:
        self.title = printable(self.title)

    def lines(self) -> list[str]:
        pieces = TITLE_BREAK.split(self.title)
        lines, room = pieces[:1], max(self.room, *(cell_len(piece.strip()) for piece in pieces))
        for piece in pieces[1:]:
            fits = cell_len(lines[-1] + piece) <= room
            lines[-1:] = [lines[-1] + piece] if fits else [lines[-1], piece]
        return [line.strip() for line in lines]


@dataclass
class Table:
    heading: str
    columns: list[Column]
    rows: list[list[Text]]
    totals: list[list[Text]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    brief: Callable[[], Table] | None = None  # the same, with one short label for each row
    is_stacked: bool = False  # in a terminal, each row may take two lines

    def fitted(self, width: int) -> Table:
        """The fullest form that fits. If none does, the one that is split or wrapped least."""
        tried = []
        for form in self._forms():
            if (excess := form.width() - width) <= 0:
                return form
            parts = len(form.blocks(width))
            tried.append(((parts, form.is_stacked, excess if parts == 1 else 0), form))
        return min(tried, key=lambda pair: pair[0])[1]

    def _forms(self) -> Iterator[Table]:
        """Each is narrower than the last, and gives up a little more."""
        yield self
        yield (table := self._with_broken_titles(LEAST_ROOM))
        if self.brief:
            yield (table := replace(self.brief(), remarks=self.remarks))
            yield (table := table._with_broken_titles(LEAST_ROOM))
        yield (table := table._without_options(lambda text: text))
        yield (table := table._with_broken_titles(0))
        yield table._without_options(lambda text: replace(text, text=text.short or text.text))
        yield replace(table, is_stacked=True)._with_broken_titles(0)

    def _with_broken_titles(self, least_room: int) -> Table:
        rooms = (max(0, least_room, *map(cell_len, own)) for own in self.aligned())
        columns = [replace(c, room=room) for c, room in zip(self.columns, rooms, strict=True)]
        return replace(self, columns=columns)

    def _without_options(self, change: Callable[[Text], Text]) -> Table:
        kept = [index for index, column in enumerate(self.columns) if not column.optional]
        rows, totals = (
            [[change(row[index]) for index in kept] for row in part]
            for part in (self.rows, self.totals)
        )
        return replace(self, columns=[self.columns[n] for n in kept], rows=rows, totals=totals)

    def lines(self, rows: list[list[Text]]) -> list[list[Text]]:
        """The cells of each line that these rows take in a terminal."""
        if not self.is_stacked:
            return rows
        lines = []
        for row in rows:
            cells = zip(self.columns, row, strict=True)
            pairs = [(text, Text()) if column.is_key else text.stacked() for column, text in cells]
            lines += [list(line) for line in zip(*pairs, strict=True) if any(map(str, line))]
        return lines

    def marks_width(self, index: int) -> int:
        marks = (row[index].marks for row in self.lines(self.rows + self.totals))
        return max((len(own) + 1 for own in marks if own), default=0)

    def aligned(self) -> Iterator[list[str]]:
        """Each column's texts, padded on the right so that their points and marks line up."""
        lines = self.lines(self.rows + self.totals)
        for index, column in enumerate(self.columns):
            cells, marks = [line[index] for line in lines], self.marks_width(index)
            plain = [re.fullmatch(r"\d+(\.\d+)?", cell.text) for cell in cells]
            most = max((len(number[1] or "") for number in plain if number), default=0)
            pads = [" " * (most - len(number[1] or "")) if number else "" for number in plain]
            yield [
                str(cell) if column.left else cell.text + pad + f" {cell.marks:{marks}}"[:marks]
                for cell, pad in zip(cells, pads, strict=True)
            ]

    def widths(self) -> list[int]:
        columns = zip(self.columns, self.aligned(), strict=True)
        return [max(map(cell_len, column.lines() + texts)) for column, texts in columns]

    def width(self) -> int:
        return sum(own + GAP for own in self.widths()) - GAP

    def blocks(self, width: int) -> list[list[int]]:
        """The columns of each part, where the table is too wide. Every part repeats the keys."""
        keys = [index for index, column in enumerate(self.columns) if column.is_key]
        needs, units = self.widths(), []
        for index, column in enumerate(self.columns):
            if column.wraps:
                needs[index] = min(needs[index], LEAST_ROOM)
            if not (column.is_key or column.attached):
                units.append([index])
            elif column.attached:
                units[-1].append(index)
        blocks = [keys.copy()]
        for unit in units:
            if blocks[-1] != keys and sum(needs[n] + GAP for n in blocks[-1] + unit) - GAP > width:
                blocks.append(keys.copy())
            blocks[-1] += unit
        return list(filter(None, blocks))


@dataclass
class Report:
    setup: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    alerts: list[str] = field(default_factory=list)  # what went wrong, before all else
    legend: list[str] = field(default_factory=list)  # lines of code, which are never wrapped
    remarks: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)  # the conclusion, after the remarks
    closing: list[Table] = field(default_factory=list)  # and its tables
    details: list[str] = field(default_factory=list)  # versions and hardware, for a bug report
    command: str = ""
    mark_above: float = inf  # a time with a larger spread is shown with its interval
    footnotes: list[str] = field(default_factory=list)
    _marks: dict[str, str] = field(default_factory=dict)

    def fitted(self, width: int) -> Report:
        tables, closing = ([x.fitted(width) for x in own] for own in (self.tables, self.closing))
        texts = (text for x in tables + closing for row in x.rows + x.totals for text in row)
        footnotes = self.footnotes + [SHORT_FORMS] * any(x.short == x.text != "" for x in texts)
        return replace(self, tables=tables, closing=closing, footnotes=footnotes)

    def marks(self, notes: list[str], beside: str = "") -> str:
        """The footnote marks for these notes. One that explains the word `beside` needs none."""
        for note in notes:
            if note not in self._marks:
                self.footnotes.append(self.quoted(note, not note.startswith(f"{beside}:")))
        return "".join(sorted({self._marks[note] for note in notes}, key=lambda x: (len(x), x)))

    def quoted(self, note: str, numbered: bool = True) -> str:
        """A note with its mark, to stand outside the footnotes. The second time, the mark alone."""
        if note in self._marks:
            return self._marks[note]
        self._marks[note] = f"[{sum(map(bool, self._marks.values())) + 1}]" * numbered
        return f"{self._marks[note]} {note}".strip()

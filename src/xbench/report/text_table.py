"""Tables of text that is ready to show, and how they fit a width. It knows no output format."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from math import inf
from typing import NamedTuple

from rich.cells import cell_len

from xbench.report.words import printable

GAP = 2  # spaces between two columns
TITLE_ROOM = 14  # what a title keeps while there is room
LABEL_ROOM = 18  # what a row's label always keeps
# Besides at spaces, a title may break before a setting, and a label between the parts of a path.
TITLE_BREAK = re.compile(r"(?<=:)(?=[\w.]+=)")
LABEL_BREAK = re.compile(r"(?<=[./:])(?=[A-Za-z_])")


@dataclass
class Text:
    text: str = ""
    marks: str = ""  # what follows it: a wide interval, and footnotes as [1][2]
    number: float | None = None  # what it sorts by
    tone: str = ""  # a verdict or a status, for colour

    def __post_init__(self) -> None:
        self.text = printable(self.text)

    def __str__(self) -> str:
        return f"{self.text} {self.marks}".strip()


@dataclass
class TableColumn:
    title: str
    is_key: bool = False  # it says which row this is, so it is repeated where a table is split
    left: bool = False
    is_label: bool = False  # its texts are the first to wrap
    attached: bool = False  # it stays with the column before it, where a table is split
    optional: bool = False  # it is left out where the table is too wide

    def __post_init__(self) -> None:
        self.title = printable(self.title)


class Widths(NamedTuple):
    """What a column needs, as more and more of it is wrapped."""

    unwrapped: int
    long_title_wrapped: int
    title_wrapped: int
    label_wrapped: int
    all_wrapped: int


def total_width(widths: Iterable[int]) -> int:
    return sum(width + GAP for width in widths) - GAP


def _longest_word(text: str) -> int:
    return max(map(cell_len, text.split()), default=0)


@dataclass
class Table:
    heading: str
    columns: list[TableColumn]
    rows: list[list[Text]]
    totals: list[list[Text]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    brief: Callable[[], Table] | None = None  # the same, with one short label for each row

    def fitted(self, width: int) -> Table:
        """The first layout that fits: in full, with brief labels, or without optional columns."""
        if self.width() <= width:
            return self
        brief = replace(self.brief(), remarks=self.remarks) if self.brief else self
        if brief.width() <= width:
            return brief
        kept = [index for index, column in enumerate(brief.columns) if not column.optional]
        return replace(
            brief,
            columns=[brief.columns[index] for index in kept],
            rows=[[row[index] for index in kept] for row in brief.rows],
            totals=[[row[index] for index in kept] for row in brief.totals],
        )

    def width(self) -> int:
        """With each row on one line."""
        return total_width(needs.title_wrapped for needs in self.widths())

    def cells(self, index: int) -> list[Text]:
        return [row[index] for row in self.rows + self.totals]

    def marks_width(self, index: int) -> int:
        return max((len(cell.marks) + 1 for cell in self.cells(index) if cell.marks), default=0)

    def aligned(self) -> Iterator[list[str]]:
        """Each column's texts, padded on the right so that their points and marks line up."""
        for index, column in enumerate(self.columns):
            cells = self.cells(index)
            if column.left:
                yield list(map(str, cells))
                continue
            numbers = (re.fullmatch(r"-?\d+(\.\d+)?", cell.text) for cell in cells)
            decimals = {number[0]: len(number[1] or "") for number in numbers if number}
            most = max(decimals.values(), default=0)
            marks_width = self.marks_width(index)
            yield [
                cell.text
                + " " * (most - decimals.get(cell.text, most))
                + f" {cell.marks}".rstrip().ljust(marks_width)
                for cell in cells
            ]

    def widths(self) -> list[Widths]:
        widths = []
        for column, texts in zip(self.columns, self.aligned(), strict=True):
            title = cell_len(column.title)
            title_word = _longest_word(TITLE_BREAK.sub(" ", column.title))
            one_line = max(title_word, *map(cell_len, texts), 0)
            if column.is_label:
                word = _longest_word(LABEL_BREAK.sub(" ", " ".join(texts)))
                label_wrapped = all_wrapped = min(one_line, max(word, LABEL_ROOM))
            else:
                label_wrapped = one_line
                all_wrapped = max(title_word, _longest_word(" ".join(texts)))
            roomy = max(one_line, min(title, TITLE_ROOM))
            widths.append(Widths(max(one_line, title), roomy, one_line, label_wrapped, all_wrapped))
        return widths

    def blocks(self, width: int, *, may_wrap: bool = False) -> list[list[int]]:
        """The columns of each part, where the table is too wide. Every part repeats the keys.

        With `may_wrap`, a row takes several lines if that saves a part.
        """
        widths = self.widths()
        blocks = self._split([needs.label_wrapped for needs in widths], width)
        wrapped = self._split([needs.all_wrapped for needs in widths], width)
        return wrapped if may_wrap and len(wrapped) < len(blocks) else blocks

    def _split(self, needs: list[int], width: int) -> list[list[int]]:
        keys = [index for index, column in enumerate(self.columns) if column.is_key]
        units: list[list[int]] = []
        for index, column in enumerate(self.columns):
            if column.attached:
                units[-1].append(index)
            elif not column.is_key:
                units.append([index])
        blocks = [keys.copy()]
        for unit in units:
            if blocks[-1] != keys and total_width(needs[n] for n in blocks[-1] + unit) > width:
                blocks.append(keys.copy())
            blocks[-1] += unit
        return [block for block in blocks if block]


class Footnote(NamedTuple):
    text: str
    number: int | None = None  # none if it explains a word of the table, and so needs no mark

    def __str__(self) -> str:
        return f"[{self.number}] {self.text}" if self.number else self.text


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
    footnotes: list[Footnote] = field(default_factory=list)
    _numbers: dict[str, int] = field(default_factory=dict)  # of the notes that have a mark

    def fitted(self, width: int) -> Report:
        tables = [table.fitted(width) for table in self.tables]
        return replace(self, tables=tables, closing=[x.fitted(width) for x in self.closing])

    def marks(self, notes: list[str]) -> str:
        """The marks for these notes. Each new note becomes a footnote."""
        for note in notes:
            if note not in self._numbers:
                self.footnotes.append(self._numbered(note))
        numbers = {self._numbers[note] for note in notes}
        return "".join(f"[{number}]" for number in sorted(numbers))

    def add_unmarked(self, note: str) -> None:
        if Footnote(note) not in self.footnotes:
            self.footnotes.append(Footnote(note))

    def quoted(self, note: str) -> str:
        """A note with its mark, to stand outside the footnotes. The second time, the mark alone."""
        return self.marks([note]) if note in self._numbers else str(self._numbered(note))

    def _numbered(self, note: str) -> Footnote:
        self._numbers[note] = len(self._numbers) + 1
        return Footnote(note, self._numbers[note])

"""The table model: text that is ready to show, with nothing of any one format in it."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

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
    short: str = ""  # a form for a table that fits in no other way

    def __post_init__(self) -> None:
        self.text = printable(self.text)

    def __str__(self) -> str:
        return f"{self.text} {self.marks}".strip()

    @property
    def decimals(self) -> int | None:
        """The width of a plain number's point and fraction. None for any other text."""
        plain = re.fullmatch(r"\d+(\.\d+)?", self.text) if self.number is not None else None
        return len(plain[1] or "") if plain else None


@dataclass
class Column:
    title: str
    is_key: bool = False  # it says which row this is, so it is repeated where a table is split
    left: bool = False
    wraps: bool = False  # its text may take lines of its own, where the table is too wide
    attached: bool = False  # it stays with the column before it, where a table is split
    optional: bool = False  # it is left out where the table is too wide

    def __post_init__(self) -> None:
        self.title = printable(self.title)
        self.lines = [self.title]

    def broken(self, room: int) -> Column:
        """The same column, with its title on as many lines as it takes."""
        column = replace(self)
        first, *pieces = TITLE_BREAK.split(self.title)
        room = max(room, *(cell_len(piece.strip()) for piece in (first, *pieces)))
        lines = [first]
        for piece in pieces:
            lines[-1:] = (
                [lines[-1] + piece] if cell_len(lines[-1] + piece) <= room else [lines[-1], piece]
            )
        column.lines = [line.strip() for line in lines]
        return column


@dataclass
class Table:
    heading: str
    columns: list[Column]
    rows: list[list[Text]]
    totals: list[list[Text]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    brief: Callable[[], Table] | None = None  # the same, with one short label for each row

    def fitted(self, width: int) -> Table:
        """The fullest form that fits. If none does, the one that is split or wrapped least."""
        tried = []
        for form in self._forms():
            if (excess := form.width() - width) <= 0:
                return form
            parts = len(form.blocks(width))
            tried.append(((parts, excess if parts == 1 else 0), form))
        return min(tried, key=lambda pair: pair[0])[1]

    def _forms(self) -> Iterator[Table]:
        """Each is narrower than the last, and gives up a little more."""
        yield self
        yield (table := self._with_broken_titles(LEAST_ROOM))
        if self.brief:
            yield (table := self.brief())
            yield (table := table._with_broken_titles(LEAST_ROOM))
        kept = [index for index, column in enumerate(table.columns) if not column.optional]
        yield (table := table._remade(kept, lambda text: text))
        yield (table := table._with_broken_titles(0))
        yield table._remade(range(len(kept)), lambda x: replace(x, text=x.short or x.text))

    def _with_broken_titles(self, least_room: int) -> Table:
        untitled = replace(self, columns=[replace(column, title="") for column in self.columns])
        rooms = (max(least_room, sum(untitled.widths(n))) for n in range(len(self.columns)))
        return replace(self, columns=list(map(Column.broken, self.columns, rooms)))

    def _remade(self, kept: Sequence[int], change: Callable[[Text], Text]) -> Table:
        rows, totals = (
            [[change(row[index]) for index in kept] for row in part]
            for part in (self.rows, self.totals)
        )
        return replace(self, columns=[self.columns[n] for n in kept], rows=rows, totals=totals)

    def _decimals(self, index: int) -> int:
        return max((row[index].decimals or 0 for row in self.rows + self.totals), default=0)

    def paddings(self) -> list[tuple[int, int]]:
        """For each column, the widths of its longest fraction and of its marks."""
        return [(self._decimals(n), self.widths(n)[1]) for n in range(len(self.columns))]

    def aligned(self, index: int) -> list[str]:
        """A column's texts, padded on the right so that the points of its numbers line up."""
        cells = [row[index] for row in self.rows + self.totals]
        most = self._decimals(index)
        return [c.text + " " * (0 if c.decimals is None else most - c.decimals) for c in cells]

    def widths(self, index: int) -> tuple[int, int]:
        """A column's text and its marks, which are aligned apart."""
        cells = [row[index] for row in self.rows + self.totals]
        title = max(map(cell_len, self.columns[index].lines))
        if self.columns[index].left:
            return max([title, *(cell_len(str(text)) for text in cells)]), 0
        marks = max((len(cell.marks) + 1 for cell in cells if cell.marks), default=0)
        text = max(map(cell_len, self.aligned(index)), default=0)
        return max(text, title - marks), marks

    def width(self) -> int:
        return sum(sum(self.widths(index)) + GAP for index in range(len(self.columns))) - GAP

    def blocks(self, width: int) -> list[list[int]]:
        """The columns of each part, where the table is too wide. Every part repeats the keys."""
        keys = [index for index, column in enumerate(self.columns) if column.is_key]
        needs = [sum(self.widths(index)) for index in range(len(self.columns))]
        needs = [
            min(n, LEAST_ROOM) if c.wraps else n for n, c in zip(needs, self.columns, strict=True)
        ]
        units: list[list[int]] = []
        for index, column in enumerate(self.columns):
            if column.attached:
                units[-1].append(index)
            elif not column.is_key:
                units.append([index])
        blocks = [keys.copy()]
        for unit in units:
            if blocks[-1] != keys and sum(needs[n] + GAP for n in blocks[-1] + unit) - GAP > width:
                blocks.append(keys.copy())
            blocks[-1] += unit
        return [sorted(block) for block in blocks if block]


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
    footnotes: list[str] = field(default_factory=list)
    _said: set[str] = field(default_factory=set)
    _marks: dict[str, str] = field(default_factory=dict)

    def fitted(self, width: int) -> Report:
        tables, closing = ([x.fitted(width) for x in own] for own in (self.tables, self.closing))
        texts = (
            text for table in tables + closing for row in table.rows + table.totals for text in row
        )
        footnotes = self.footnotes + [SHORT_FORMS] * any(x.short == x.text != "" for x in texts)
        return replace(self, tables=tables, closing=closing, footnotes=footnotes)

    def marks(self, notes: list[str], beside: str = "") -> str:
        """The footnote marks for these notes. One that explains the word `beside` needs none."""
        for note in notes:
            if note not in self._marks:
                self.footnotes.append(self.quoted(note, not note.startswith(f"{beside}:")))
        return "".join(sorted({self._marks[note] for note in notes}, key=lambda x: (len(x), x)))

    def unsaid(self, texts: list[str]) -> list[str]:
        """Those of these remarks that the report has not made yet."""
        new = [text for text in texts if text not in self._said]
        self._said.update(new)
        return new

    def quoted(self, note: str, numbered: bool = True) -> str:
        """A note with its mark, to stand outside the footnotes. The second time, the mark alone."""
        if note in self._marks:
            return self._marks[note]
        self._marks[note] = f"[{sum(map(bool, self._marks.values())) + 1}]" * numbered
        return f"{self._marks[note]} {note}".strip()

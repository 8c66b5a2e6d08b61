"""The table model: text that is ready to show, with nothing of any one format in it."""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from rich.cells import cell_len

from xbench.report.words import printable

GAP = 2  # columns of space between two columns of a table
LEAST_ROOM = 16  # for a column that wraps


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

    def __post_init__(self) -> None:
        self.title = printable(self.title)


@dataclass
class Table:
    heading: str
    columns: list[Column]
    rows: list[list[Text]]
    totals: list[list[Text]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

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
        if self.columns[index].left:
            return max(cell_len(str(text)) for text in [*cells, self.columns[index].title]), 0
        marks = max((len(cell.marks) + 1 for cell in cells if cell.marks), default=0)
        text = max(map(cell_len, self.aligned(index)), default=0)
        return max(text, cell_len(self.columns[index].title) - marks), marks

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
    remarks: list[str] = field(default_factory=list)
    summary: list[str] = field(default_factory=list)  # the conclusion, after the remarks
    closing: list[Table] = field(default_factory=list)  # and its tables
    details: list[str] = field(default_factory=list)  # versions and hardware, for a bug report
    command: str = ""
    _footnotes: dict[str, int] = field(default_factory=dict)

    def marks(self, notes: list[str]) -> str:
        numbers = {self._footnotes.setdefault(note, len(self._footnotes) + 1) for note in notes}
        return "".join(f"[{number}]" for number in sorted(numbers))

    @property
    def footnotes(self) -> list[str]:
        return [f"[{number}] {note}" for note, number in self._footnotes.items()]

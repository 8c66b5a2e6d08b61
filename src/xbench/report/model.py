"""The table model: text that is ready to show, with nothing of any one format in it."""

from __future__ import annotations

from dataclasses import dataclass, field

from rich.cells import cell_len

from xbench.report.words import printable

GAP = 2  # columns of space between two columns of a table


@dataclass
class Text:
    text: str = ""
    marks: str = ""  # footnotes, as [1][2]
    number: float | None = None  # what it sorts by
    tone: str = ""  # a verdict or a status, for colour

    def __post_init__(self) -> None:
        self.text = printable(self.text)

    def __str__(self) -> str:
        return f"{self.text} {self.marks}".strip()


@dataclass
class Column:
    title: str
    is_key: bool = False  # it says which row this is, so it is repeated where a table is split
    left: bool = False

    def __post_init__(self) -> None:
        self.title = printable(self.title)


@dataclass
class Table:
    heading: str
    columns: list[Column]
    rows: list[list[Text]]
    totals: list[list[Text]] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)

    def widths(self, index: int) -> tuple[int, int]:
        """A column's text and its marks, which are aligned apart."""
        cells = [row[index] for row in self.rows + self.totals]
        marks = max((len(cell.marks) + 1 for cell in cells if cell.marks), default=0)
        if self.columns[index].left:
            return max(cell_len(str(text)) for text in [*cells, self.columns[index].title]), 0
        text = max((cell_len(cell.text) for cell in cells), default=0)
        return max(text, cell_len(self.columns[index].title) - marks), marks

    def width(self) -> int:
        return sum(sum(self.widths(index)) + GAP for index in range(len(self.columns))) - GAP


@dataclass
class Report:
    setup: list[str] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    details: list[str] = field(default_factory=list)  # versions and hardware, for a bug report
    command: str = ""
    _footnotes: dict[str, int] = field(default_factory=dict)

    def marks(self, notes: list[str]) -> str:
        numbers = {self._footnotes.setdefault(note, len(self._footnotes) + 1) for note in notes}
        return "".join(f"[{number}]" for number in sorted(numbers))

    @property
    def footnotes(self) -> list[str]:
        return [f"[{number}] {note}" for note, number in self._footnotes.items()]

"""What tells a table's rows apart: a column for each axis, or a short label in a narrow table."""

from xbench.analysis.grid import TARGET, Grid, GridRow, grouped
from xbench.report import words
from xbench.report.text_table import Table, TableColumn, Text
from xbench.report.words import SEPARATOR

CASE = TableColumn("case", is_key=True, left=True, is_label=True)


def heading(grid: Grid) -> str:
    """The operator, and what is the same in every row."""
    return SEPARATOR.join([grid.title, *words.notable(grid.constant, grid.display)])


def keyed_table(grid: Grid, columns: list[TableColumn], texts: list[list[Text]]) -> Table:
    """The given columns, after those that say which row is which."""
    varying = grid.varying
    keys = []
    for name in varying:
        has_words = any(isinstance(x, str) and x[:1].isalpha() for x in grid.values(name))
        keys.append(TableColumn(words.title(name), is_key=True, left=has_words))
    rows = [
        [_key(n, row) for n in varying] + own for row, own in zip(grid.rows, texts, strict=True)
    ]

    def brief() -> Table:
        title = SEPARATOR.join([heading(grid), *words.notable(grid.shared(varying), grid.display)])
        labelled = [[Text(label), *own] for label, own in zip(labels(grid), texts, strict=True)]
        return Table(title, [CASE, *columns], labelled)

    return Table(heading(grid), keys + columns, rows, brief=brief if len(varying) > 2 else None)


def _key(name: str, row: GridRow) -> Text:
    given = row.params.get(name)
    number = given if isinstance(given, int | float) else None
    return Text(words.value(name, given, row.display), number=number)


def labels_across(rows: list[GridRow]) -> list[str]:
    """The same as `labels`, for rows that may be of several operators."""
    found = {}
    for operator, alike in grouped(rows, lambda row: row.operator).items():
        for row, label in zip(alike, labels(Grid("", [], alike)), strict=True):
            is_named = label and len(alike) == len(rows)
            found[id(row)] = label if is_named else f"{operator} {label}".strip()
    return [found[id(row)] for row in rows]


def labels(grid: Grid) -> list[str]:
    """A short text for each row, which no other row has."""
    varying = grid.varying
    if len(varying) < 3:
        notable = (", ".join(words.notable(row.params, row.display, varying)) for row in grid.rows)
        return [x or words.named(row, varying) for x, row in zip(notable, grid.rows, strict=True)]
    fields = [f for f in ("name", "shape") if len({getattr(r.display, f) for r in grid.rows}) > 1]
    briefs = [" ".join(getattr(row.display, field) for field in fields) for row in grid.rows]

    def with_axes(names: list[str]) -> list[str]:
        texts = []
        for row, brief in zip(grid.rows, briefs, strict=True):
            target = str(row.params[TARGET]) if TARGET in names else ""
            parts = [target, brief, *words.notable(row.typed, row.display, set(names) - {TARGET})]
            texts.append(SEPARATOR.join(filter(None, parts)))
        return texts

    shared = grid.shared(varying)
    shown = [name for name in varying if name in grid.display.beside and name not in shared]
    for name in varying:
        if len(set(with_axes([*shown, name]))) > len(set(with_axes(shown))):
            shown.append(name)
    return with_axes(shown)

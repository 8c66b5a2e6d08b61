"""What tells a table's rows apart: a column for each axis, or a short label in a narrow table."""

from xbench.analysis.grid import TARGET, GridRow, RowSet, grouped
from xbench.report import words
from xbench.report.text_table import Table, TableColumn, Text
from xbench.report.words import SEPARATOR

CASE = TableColumn("case", is_key=True, left=True, is_label=True)
MOST_NAMED_AXES = 2  # with more, a label gives the brief shape in place of each value


def heading(title: str, cases: RowSet) -> str:
    """The title, and what is the same in every row."""
    return SEPARATOR.join([title, *words.notable(cases.constant, cases.display)])


def keyed_table(
    title: str, cases: RowSet, columns: list[TableColumn], texts: list[list[Text]]
) -> Table:
    """The given columns, after those that say which row is which."""
    varying = cases.varying
    keys = []
    for name in varying:
        has_words = any(isinstance(x, str) and x[:1].isalpha() for x in cases.values(name))
        keys.append(TableColumn(words.title(name), is_key=True, left=has_words))
    rows = [
        [_key(name, row) for name in varying] + cells
        for row, cells in zip(cases.rows, texts, strict=True)
    ]
    table = Table(heading(title, cases), keys + columns, rows)

    def brief() -> Table:
        shared = words.notable(cases.shared(varying), cases.display)
        rows = [[Text(label), *cells] for label, cells in zip(labels(cases), texts, strict=True)]
        return Table(SEPARATOR.join([table.heading, *shared]), [CASE, *columns], rows)

    if len(varying) > MOST_NAMED_AXES:
        table.brief = brief
    return table


def _key(name: str, row: GridRow) -> Text:
    given = row.params.get(name)
    number = given if isinstance(given, int | float) else None
    return Text(words.value(name, given, row.display), number=number)


def labels_across(rows: list[GridRow]) -> list[str]:
    """The same as `labels`, for rows that may be of several operators."""
    by_row = {}
    for operator, alike in grouped(rows, lambda row: row.operator).items():
        for row, label in zip(alike, labels(RowSet(alike)), strict=True):
            is_named = label and len(alike) == len(rows)
            by_row[row] = label if is_named else f"{operator} {label}".strip()
    return [by_row[row] for row in rows]


def labels(cases: RowSet) -> list[str]:
    """A short text for each row, which no other row has."""
    varying = cases.varying
    if len(varying) <= MOST_NAMED_AXES:
        return [
            ", ".join(words.notable(row.params, row.display, varying)) or words.named(row, varying)
            for row in cases.rows
        ]
    # To each row's brief shape, add only the axes that it omits or that tell more rows apart.
    shared = cases.shared(varying)
    axes = [name for name in varying if name in cases.display.beside and name not in shared]
    for name in varying:
        if len(set(_brief_labels(cases, [*axes, name]))) > len(set(_brief_labels(cases, axes))):
            axes.append(name)
    return _brief_labels(cases, axes)


def _brief_labels(cases: RowSet, axes: list[str]) -> list[str]:
    names_differ = len({row.display.name for row in cases.rows}) > 1
    shapes_differ = len({row.display.shape for row in cases.rows}) > 1
    texts = []
    for row in cases.rows:
        target = str(row.params[TARGET]) if TARGET in axes else ""
        brief = [row.display.name] if names_differ else []
        if shapes_differ:
            brief.append(row.display.shape)
        values = words.notable(row.typed, row.display, set(axes) - {TARGET})
        texts.append(words.separated(target, " ".join(brief), *values))
    return texts

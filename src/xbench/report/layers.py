"""The tables of a layer list or model: its time by operator family, and by layer."""

from dataclasses import replace

from xbench.analysis import totals
from xbench.analysis.grid import Grid, Row
from xbench.report import cells, words
from xbench.report.model import Column, Report, Table, Text
from xbench.report.words import SEPARATOR

LAYER = Column("layer", is_key=True, left=True, wraps=True)


def tables(grid: Grid, report: Report) -> list[Table]:
    families = totals.families(grid)
    first = [_family_table(grid, families, report)] if len(families) > 1 else []
    return [*first, _layer_table(grid, report)]


def _with_total(
    grid: Grid, rows: list[Row], report: Report
) -> tuple[list[Column], list[list[Text]]]:
    """These rows and then the list's total, with each time's share of that."""
    total = totals.summed(grid, grid.rows)

    def share(row: Row, column: int) -> Text:
        ms, whole = totals.row_ms(row, column), totals.row_ms(total, column) * (len(rows) > 1)
        return Text(words.percent(ms / whole), number=ms / whole) if ms and whole else Text()

    columns, texts = cells.side_by_side(
        grid.columns, [*rows, total], report, cells.Figure("share", share)
    )
    for first_share in [column for column in columns if column.optional][:1]:
        first_share.optional = False
    return columns, texts


def _family_table(grid: Grid, families: dict[str, list[Row]], report: Report) -> Table:
    sums = [totals.summed(grid, rows) for rows in families.values()]
    columns, texts = _with_total(grid, sums, report)
    *rows, total = (
        [Text(name), *own] for name, own in zip([*families, "total"], texts, strict=True)
    )
    heading = SEPARATOR.join(filter(None, [grid.list_name, grid.title, "time by operator family"]))
    return Table(heading, [replace(LAYER, title="family"), *columns], rows, [total])


def _layer_table(grid: Grid, report: Report) -> Table:
    """What all the layers share stands in the heading, and takes no column."""
    display, shared = grid.display, grid.shared(grid.display.beside)
    differing = [name for name in display.beside if name not in shared]
    in_all = {n: v for n, v in shared.items() if all(n in row.params for row in grid.rows)}
    operator, *others = {row.display.name for row in grid.rows}
    count = totals.layer_count(grid.rows)
    layers = words.counted(count, "layer" if others else f"{operator} layer".strip())
    parts = [grid.list_name] * bool(grid.listing) + [layers]
    heading = SEPARATOR.join(parts + words.notable(in_all | grid.variant, display))
    in_some = words.notable(shared, display, shared.keys() - in_all - grid.variant.keys())
    remarks = [f"In the layers that have them: {', '.join(in_some)}."] * bool(in_some)

    columns, texts = _with_total(grid, grid.rows, report)
    if count > len(grid.rows):
        columns.insert(0, Column("count"))
        for own, n in zip(
            texts, [*(totals.layer_count([x]) for x in grid.rows), count], strict=True
        ):
            own.insert(0, Text(str(n), number=n))

    def names(row: Row) -> list[str]:
        shape = filter(None, [row.display.shape, *words.notable(row.typed, row.display, differing)])
        name = row.layer.name if row.layer else ""
        return [name, *[row.display.name] * bool(others), ", ".join(shape)]

    def table(key_columns: list[Column], keys: list[list[str]]) -> Table:
        *rows, total = ([*map(Text, key), *own] for key, own in zip(keys, texts, strict=True))
        return Table(heading, key_columns + columns, rows, [total] * (count > 1), remarks)

    titles = ["layer", *["operator"] * bool(others), "shape"]
    keys = [*map(names, grid.rows), ["total", *[""] * len(titles[1:])]]
    joined = [
        [SEPARATOR.join(filter(None, [name, " ".join(rest).strip()]))] for name, *rest in keys
    ]
    brief = table([LAYER], joined)
    if not any(name for name, *_ in keys[:-1]):
        return brief
    apart = [Column(title, is_key=True, left=True) for title in titles]
    return replace(table(apart, keys), brief=lambda: brief)

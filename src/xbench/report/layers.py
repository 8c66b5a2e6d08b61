"""The tables of a layer list or model: its time by operator family, and by layer."""

from dataclasses import replace

from xbench.analysis import totals
from xbench.analysis.grid import Grid, GridRow
from xbench.report import time_columns, words
from xbench.report.text_table import Report, Table, TableColumn, Text

LAYER = TableColumn("layer", is_key=True, left=True, is_label=True)


def tables(grid: Grid, report: Report) -> list[Table]:
    families = totals.families(grid)
    first = [_family_table(grid, families, report)] if len(families) > 1 else []
    return [*first, _layer_table(grid, report)]


def _with_total(
    grid: Grid, rows: list[GridRow], report: Report
) -> tuple[list[TableColumn], list[list[Text]]]:
    """These rows and then the list's total, with each time's share of that."""
    total = totals.total_row(grid)

    def share(row: GridRow, column: int) -> float | None:
        ms, whole = totals.row_ms(row, column), total.ms(column)
        return ms / whole if ms and whole else None

    extras = [time_columns.Extra("share", share, words.percent)] if len(rows) > 1 else []
    columns, texts = time_columns.side_by_side(grid.titles, [*rows, total], report, extras)
    if shares := [column for column in columns if column.optional]:
        shares[0].optional = False  # even a narrow table keeps one column of shares
    return columns, texts


def _family_table(grid: Grid, families: dict[str, list[GridRow]], report: Report) -> Table:
    sums = [totals.summed(grid, rows) for rows in families.values()]
    columns, texts = _with_total(grid, sums, report)
    *rows, total = (
        [Text(name), *cells] for name, cells in zip([*families, "total"], texts, strict=True)
    )
    heading = words.separated(grid.list_name, grid.title, "time by operator family")
    return Table(heading, [replace(LAYER, title="family"), *columns], rows, [total])


def _layer_table(grid: Grid, report: Report) -> Table:
    """What all the layers share stands in the heading, and takes no column."""
    shared = grid.shared(grid.display.beside)
    in_all = {n: v for n, v in shared.items() if all(n in row.params for row in grid.rows)}
    in_some = words.notable(shared, grid.display, shared.keys() - in_all - grid.swept.keys())
    remarks = [f"In the layers that have them: {', '.join(in_some)}."] if in_some else []
    is_mixed = len({row.display.name for row in grid.rows}) > 1
    count = totals.layer_count(grid.rows)
    noun = "layer" if is_mixed else f"{grid.display.name} layer".strip()
    heading = words.separated(
        grid.list_name if grid.listing else "",
        words.counted(count, noun),
        *words.notable(in_all | grid.swept, grid.display),
    )

    columns, texts = _with_total(grid, grid.rows, report)
    if count > len(grid.rows):
        counts = [*(row.count for row in grid.rows), count]
        columns = [TableColumn("count"), *columns]
        texts = [[Text(str(n), number=n), *cells] for n, cells in zip(counts, texts, strict=True)]

    def table(key_columns: list[TableColumn], keys: list[list[str]]) -> Table:
        keys = [*keys, ["total", *("" for _ in key_columns[1:])]]
        *rows, total = ([*map(Text, key), *cells] for key, cells in zip(keys, texts, strict=True))
        return Table(heading, key_columns + columns, rows, [total] if count > 1 else [], remarks)

    differing = [name for name in grid.display.beside if name not in shared]
    keys = [_layer_key(row, differing, with_operator=is_mixed) for row in grid.rows]
    labels = [[words.separated(name, " ".join(what).strip())] for name, *what in keys]
    brief = table([LAYER], labels)
    if not any(name for name, *_ in keys):
        return brief
    titles = ["layer", "operator", "shape"] if is_mixed else ["layer", "shape"]
    full = table([TableColumn(title, is_key=True, left=True) for title in titles], keys)
    return replace(full, brief=lambda: brief)


def _layer_key(row: GridRow, differing: list[str], *, with_operator: bool) -> list[str]:
    """Its name, perhaps its operator, and its shape with the differing parameters."""
    name = row.layer.name if row.layer else ""
    phrases = [row.display.shape, *words.notable(row.typed, row.display, differing)]
    shape = ", ".join(phrase for phrase in phrases if phrase)
    return [name, row.display.name, shape] if with_operator else [name, shape]

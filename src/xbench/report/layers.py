"""The tables of a layer list or model: its time by operator family, and by layer."""

from dataclasses import replace

from xbench.analysis import totals
from xbench.analysis.grid import Grid, GridRow
from xbench.report import time_columns, words
from xbench.report.text_table import Report, Table, TableColumn, Text
from xbench.report.words import SEPARATOR

LAYER = TableColumn("layer", is_key=True, left=True, is_label=True)


def tables(grid: Grid, report: Report) -> list[Table]:
    families = totals.families(grid)
    first = [_family_table(grid, families, report)] if len(families) > 1 else []
    return [*first, _layer_table(grid, report)]


def _with_total(
    grid: Grid, rows: list[GridRow], report: Report
) -> tuple[list[TableColumn], list[list[Text]]]:
    """These rows and then the list's total, with each time's share of that."""
    total = totals.summed(grid, grid.rows)

    def share(row: GridRow, column: int) -> float | None:
        ms, whole = totals.row_ms(row, column), totals.row_ms(total, column)
        return ms / whole if ms and whole else None

    extras = [time_columns.Extra("share", share, words.percent)] if len(rows) > 1 else []
    columns, texts = time_columns.side_by_side(grid.titles, [*rows, total], report, extras)
    if shares := [column for column in columns if column.optional]:
        shares[0].optional = False
    return columns, texts


def _family_table(grid: Grid, families: dict[str, list[GridRow]], report: Report) -> Table:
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
    in_some = words.notable(shared, display, shared.keys() - in_all - grid.swept.keys())
    remarks = [f"In the layers that have them: {', '.join(in_some)}."] if in_some else []
    operator, *others = {row.display.name for row in grid.rows}
    count = totals.layer_count(grid.rows)
    parts = [grid.list_name] if grid.listing else []
    parts.append(words.counted(count, "layer" if others else f"{operator} layer".strip()))
    heading = SEPARATOR.join(parts + words.notable(in_all | grid.swept, display))

    columns, texts = _with_total(grid, grid.rows, report)
    if count > len(grid.rows):
        counts = [*(totals.layer_count([row]) for row in grid.rows), count]
        columns = [TableColumn("count"), *columns]
        texts = [[Text(str(n), number=n), *own] for n, own in zip(counts, texts, strict=True)]

    def table(key_columns: list[TableColumn], keys: list[list[str]]) -> Table:
        *rows, total = ([*map(Text, key), *own] for key, own in zip(keys, texts, strict=True))
        return Table(heading, key_columns + columns, rows, [total] if count > 1 else [], remarks)

    titles = ["layer", "operator", "shape"] if others else ["layer", "shape"]
    keys, labels = [], []
    for row in grid.rows:
        name = row.layer.name if row.layer else ""
        shape = filter(None, [row.display.shape, *words.notable(row.typed, row.display, differing)])
        what = [row.display.name, ", ".join(shape)] if others else [", ".join(shape)]
        keys.append([name, *what])
        labels.append([SEPARATOR.join(filter(None, [name, " ".join(what).strip()]))])
    brief = table([LAYER], [*labels, ["total"]])
    if not any(name for name, *_ in keys):
        return brief
    keys.append(["total" if title == "layer" else "" for title in titles])
    full = table([TableColumn(title, is_key=True, left=True) for title in titles], keys)
    return replace(full, brief=lambda: brief)

"""The tables of a layer list or model: its time by operator family, and by layer."""

from __future__ import annotations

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
        ms, whole = totals.row_ms(row, column), totals.row_ms(total, column)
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
    shared = totals.shared_params(grid)
    differing = [name for name in grid.display.beside if name not in shared]

    def names(row: Row) -> list[str]:
        own = {n: v for n, v in words.remarkable(row.params, row.display).items() if n in differing}
        shape = ", ".join(filter(None, [row.display.shape, *words.phrases(own, row.display)]))
        return [row.layer.name if row.layer else "", row.display.name, shape]

    columns, texts = _with_total(grid, grid.rows, report)
    keys = [*map(names, grid.rows), ["total", "", ""]]
    counts = [*(totals.layer_count([row]) for row in grid.rows), totals.layer_count(grid.rows)]
    parts = [grid.listing.name] if grid.listing else []
    parts.append(words.counted(counts[-1], "layer"))
    parts += words.phrases(words.remarkable(shared | grid.variant, grid.display), grid.display)

    def table(key_columns: list[Column], keys: list[list[str]]) -> Table:
        *rows, total = (
            [*map(Text, key), Text(str(count), number=count), *own]
            for key, count, own in zip(keys, counts, texts, strict=True)
        )
        titles = [*key_columns, Column("count"), *columns]
        return Table(SEPARATOR.join(parts), titles, rows, [total], _gaps(grid))

    joined = [[SEPARATOR.join(filter(None, [n, f"{op} {shape}".strip()]))] for n, op, shape in keys]
    brief = table([LAYER], joined)
    if not any(name for name, _, _ in keys[:-1]):
        return brief
    apart = [Column(title, is_key=True, left=True) for title in ("layer", "operator", "shape")]
    return replace(table(apart, keys), brief=lambda: brief)


def _gaps(grid: Grid) -> list[str]:
    """For each column that is faster or slower in total, the few layers that make it so."""
    lines, total = [], totals.summed(grid, grid.rows)
    for column, label in grid.rivals():
        entry = total.entries[column]
        verb = entry and {"faster": "gains", "slower": "loses"}.get(entry.cell.verdict or "")
        if verb and len(found := totals.main_gaps(grid, column)) < len(grid.rows):
            layers = [f"{words.layer_name(row)} ({words.digits(ms, 2)} ms)" for row, ms in found]
            lines.append(f"{label} {verb} most against {grid.columns[0]} in {', '.join(layers)}.")
    return lines

"""What follows the like-for-like tables: who wins on each machine, and the means by family."""

from __future__ import annotations

from dataclasses import replace

from xbench.analysis import findings
from xbench.analysis.grid import TARGET, Grid, Row, grids
from xbench.analysis.summary import geometric_mean, grouped
from xbench.report import cells, keys, layers, summary, words
from xbench.report.model import Column, Table, Text
from xbench.results.document import Document

NO_WINNER = Text("no clear winner", tone="unclear")


def winner_tables(document: Document, width: int | None) -> list[Table]:
    """For each case, each machine's fastest column and its lead over the next."""
    cases: dict[str, dict[object, Row]] = {}
    winners: dict[tuple[object, str], Text] = {}
    for name, part in document.parts.items():
        for grid in grids(part):
            for row in grid.rows if len(grid.columns) > 1 and not grid.is_layers else ():
                cases.setdefault(grid.title, {}).setdefault(_identity(row), row)
                winners[_identity(row), name] = _winner(grid, row)
    tables = []
    for operator, rows in cases.items():
        table = keys.keyed_table(
            Grid(operator, [], list(rows.values())),
            [Column(f"on {name}", left=True) for name in document.parts],
            [[winners.get((case, name), Text("-")) for name in document.parts] for case in rows],
            width,
        )
        heading = f"{operator}: the fastest on each machine, and its lead over the next"
        tables.append(replace(table, heading=heading))
    return tables


def _identity(row: Row) -> object:
    return (row.operator, *sorted(row.params.items()))


def _winner(grid: Grid, row: Row) -> Text:
    if found := findings.lead(row):
        column, ratio = found
        return Text(f"{grid.columns[column]} {words.factor(ratio)}")
    timed = [grid.columns[column] for column in findings.timed_columns(row)]
    return NO_WINNER if len(timed) > 1 else Text(f"only {timed[0]}" if timed else "-")


def winner_lines(document: Document) -> list[str]:
    found = []
    for name, part in document.parts.items():
        own = grids(part)
        lines = summary.lines(own)
        lines += [line for grid in own if grid.is_layers for line in layers.outcome(grid)]
        found += [f"On {name}, {line}" for line in lines]
    return found


def by_family(like_for_like: list[Grid]) -> dict[tuple[str, str], list[Row]]:
    """The timed rows of each operator family and target."""
    rows = [row for grid in like_for_like for row in grid.rows if row.operator]
    groups = grouped(rows, lambda row: (row.display.family, str(row.params[TARGET])))
    order = list(dict.fromkeys(family for family, _ in groups))
    return dict(sorted(groups.items(), key=lambda item: order.index(item[0][0])))


def family_table(names: list[str], like_for_like: list[Grid]) -> Table:
    rows = []
    for (family, target), own in by_family(like_for_like).items():
        means = [geometric_mean(own, column) for column in range(1, len(names))]
        if most := max((mean.cases for mean in means if mean), default=0):
            texts = [cells.ratio(mean.ratio, None, None) if mean else Text() for mean in means]
            for text, mean in zip(texts, means, strict=True):
                text.marks = f"({mean.cases} cases)" if mean and mean.cases < most else ""
            rows.append([Text(family), Text(target), Text(str(most), number=most), *texts])
    columns = [Column("family", True, left=True), Column("target", True, left=True)]
    columns += [Column("cases"), *cells.ratio_columns(names)]
    return Table("Geometric mean by operator family", columns, rows)

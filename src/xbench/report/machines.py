"""What follows the tables of several machines: who wins on each, and the means by family."""

from __future__ import annotations

from xbench.analysis import findings, stats, summary
from xbench.analysis.grid import Grid, Row, grids
from xbench.report import cells, keys, words
from xbench.report.model import Column, Table, Text
from xbench.results.document import Document

NO_WINNER = Text("no clear winner", tone="unclear")


def winner_tables(document: Document) -> list[Table]:
    """For each case, each machine's fastest column and its lead over the next."""
    cases: dict[str, dict[object, Row]] = {}
    winners: dict[tuple[object, str], Text] = {}
    for name, part in document.parts.items():
        for grid in grids(part):
            for row in grid.rows if len(grid.columns) > 1 and not grid.is_layers else ():
                case = (row.operator, *sorted(row.params.items()))
                cases.setdefault(grid.title, {}).setdefault(case, row)
                winners[case, name] = _winner(grid, row)
    tables = []
    for operator, rows in cases.items():
        tables.append(
            keys.keyed_table(
                Grid(operator, [], list(rows.values())),
                [Column(f"on {name}", left=True) for name in document.parts],
                [
                    [winners.get((case, name), Text("-")) for name in document.parts]
                    for case in rows
                ],
            )
        )
        tables[-1].heading = f"{operator}: the fastest on each machine, and its lead over the next"
    return tables


def _winner(grid: Grid, row: Row) -> Text:
    if lead := findings.lead(row):
        times = (e and e.cell.time_ms for e in (row.entries[lead.first], row.entries[lead.second]))
        return Text(
            f"{grid.columns[lead.first]} {words.factor(words.as_divided(lead.ratio, *times))}"
        )
    timed = [grid.columns[column] for column in findings.timed_columns(row)]
    return NO_WINNER if len(timed) > 1 else Text(f"only {timed[0]}" if timed else "-")


def family_tables(like_for_like: list[Grid]) -> list[Table]:
    """Each target against itself on the first machine, for each operator family of the sweeps."""
    tables = []
    for sweep in summary.sweeps(like_for_like):
        rows = []
        for family, members in summary.grouped(sweep.rows, lambda row: row.display.family).items():
            for target, own in summary.by_target(members).items():
                means = [_mean(own, column) for column in range(1, len(sweep.columns))]
                if any(mean.text for mean in means):
                    rows.append(
                        [Text(family), Text(target), Text(str(len(own)), number=len(own)), *means]
                    )
        first, *others = sweep.columns
        columns = [Column(title, is_key=True, left=True) for title in ("family", "target")]
        columns += [Column("cases"), *(Column(f"{name} vs {first}", left=True) for name in others)]
        tables += [Table("Geometric mean by operator family", columns, rows)] * bool(rows)
    return tables


def _mean(rows: list[Row], column: int) -> Text:
    mean = words.shown_mean(rows, column)
    if mean is None:
        return Text()
    count = sum(summary.ratio_in(row, column) is not None for row in rows)
    marks = f"({words.counted(count, 'case')})" if count < len(rows) else ""
    if ends := [words.shown_ratio(row, column) for row in summary.hidden_by_mean(rows, column)]:
        return Text(f"mixed: up to {' and '.join(map(words.judged, ends))}", marks, mean.value)
    return cells.ratio(mean, stats.verdict(mean), marks)

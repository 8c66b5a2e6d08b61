"""A comparison of two runs as a report."""

from __future__ import annotations

from collections import Counter
from functools import partial

from xbench.report import words
from xbench.report.keys import fitted, keyed
from xbench.report.model import Column, Report, Table, Text
from xbench.results.compare import Change, Comparison
from xbench.results.document import Cell
from xbench.results.grid import Grid, Row

UNCLEAR = (
    "unclear: noise, or the machine's own change of speed, could account for it. To settle it, "
    "time both in one run, as in -b torch==OLD,torch"
)


def comparison_report(comparison: Comparison, names: tuple[str, str], width: int | None) -> Report:
    report = Report([f"old: {names[0]}{words.SEPARATOR}new: {names[1]}"])
    changes = comparison.changes
    for operator in dict.fromkeys(change.result.operator for change in changes):
        own = [change for change in changes if change.result.operator == operator]
        rows = [
            Row(operator, {**c.result.params, "target": c.target}, c.result.implied, [])
            for c in own
        ]
        lookup = {id(row): change for row, change in zip(rows, own, strict=True)}
        report.tables += fitted(Grid(operator, [], rows), partial(_table, lookup, report), width)
    counts = Counter(change.verdict for change in changes)
    report.remarks = [f"Cells: {', '.join(f'{n} {name}' for name, n in counts.most_common())}."]
    if machine := [ratio for change in changes for ratio in change.machine]:
        span = "-".join(dict.fromkeys(map(words.digits, (min(machine), max(machine)))))
        report.remarks.append(
            f"Fixed reference workloads took {span}× as long in the new run. "
            "Each interval allows for the machine's change."
        )
    report.remarks += [f"Differs: {text}" for text in comparison.differences]
    if not comparison.differences:
        report.remarks.append("The two set-ups are the same.")
    if comparison.threshold is not None:
        count = sum(change.regressed for change in changes)
        report.remarks.append(
            f"{count} cell{'s' * (count != 1)} stopped working or slowed by over "
            f"{comparison.threshold * 100:g}%."
        )
    return report


def _table(lookup: dict[int, Change], report: Report, grid: Grid) -> Table:
    heading, columns, keys = keyed(grid)
    columns += [Column("old ms"), Column("new ms"), Column("new/old"), Column("verdict", left=True)]
    rows = [key + _texts(lookup[id(row)], report) for key, row in zip(keys, grid.rows, strict=True)]
    return Table(heading, columns, rows)


def _texts(change: Change, report: Report) -> list[Text]:
    def time(cell: Cell | None) -> Text:
        if cell and cell.time_ms:
            return Text(words.time(cell.time_ms), number=cell.time_ms.value)
        return Text(cell.status, report.marks(cell.notes)) if cell else Text("-")

    unclear = change.verdict == "unclear"
    verdict = change.verdict if unclear else words.verdict(change.verdict, change.ratio)
    return [
        time(change.old),
        time(change.new),
        Text(words.span(change.ratio), number=change.ratio.value) if change.ratio else Text(),
        Text(verdict, report.marks([UNCLEAR] * unclear), tone=change.verdict),
    ]

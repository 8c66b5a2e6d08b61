"""The answer in a few sentences: who wins, by how much, and where that changes.

They end the tables in a terminal, and open the page.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from xbench.analysis import findings, setups, summary, totals
from xbench.analysis.grid import Grid, Row, grids
from xbench.analysis.machines import have_shared_target, shown_grids
from xbench.analysis.setups import written
from xbench.report import keys, words
from xbench.results.document import Document

BESIDE_THE_POINT = ("python", "numpy", "gpu", "placement")  # these go with the machine


def sentences(document: Document, for_one_row: bool) -> list[str]:
    """`for_one_row` also puts a table of one row into words, for a reader who has not seen it."""
    found = shown_grids(document)
    if not have_shared_target(document):
        return [*_of_grids(found, for_one_row), *document.conclusion]
    said = [*_across_machines(found), *_unlike_targets(document)]
    for name, part in document.parts.items():
        said += [f"On {name}, {text}" for text in _winners(grids(part))]
    return said


def _races(found: list[Grid]) -> Iterator[tuple[Grid, str]]:
    """The rows whose columns compete, and what such a row is called."""
    yield from ((sweep, "case") for sweep in summary.sweeps(found))
    lists = [grid for grid in found if grid.is_layers]
    yield from ((sums, "total") for sums in totals.side_by_side(lists))


def _of_grids(found: list[Grid], for_one_row: bool) -> Iterator[str]:
    for grid, noun in _races(found):
        rows = [row for row in grid.rows if findings.is_race(row)]
        if len(rows) > 1:
            yield from _wins(grid, rows, noun)
            yield from _where_the_lead_changes(Grid("", grid.columns, rows))
        elif for_one_row:
            for column, label in list(enumerate(grid.columns))[1:]:
                if ratio := words.shown_mean(rows, column):
                    where = " in total" * (noun == "total")
                    yield f"{words.compared(label, ratio, grid.columns[0])}{where}."


def _winners(found: list[Grid]) -> Iterator[str]:
    for grid, noun in _races(found):
        wins = Counter(findings.leader(row) for row in grid.rows if findings.is_race(row))
        raced = words.counted(wins.total(), noun)
        ranked = [(grid.columns[n], won) for n, won in wins.most_common() if n is not None]
        if ranked:
            (first, won), *others = ranked
            clauses = [f"{first} is the fastest in {won} of {raced}"]
            yield words.listed(clauses + [f"{label} in {won}" for label, won in others]) + "."
        elif wins:
            yield f"none is clearly the fastest in {raced}."


def _wins(grid: Grid, rows: list[Row], noun: str) -> Iterator[str]:
    wins = Counter(map(findings.leader, rows))
    for column, label in enumerate(grid.columns):
        mean = _mean(grid, rows, column) if column else "the baseline"
        won = f"fastest in {wins[column]} of {words.counted(len(rows), noun)}"
        yield f"{label}: {'; '.join(filter(None, [won, mean]))}."


def _mean(grid: Grid, rows: list[Row], column: int) -> str:
    """A column against the baseline. Clear differences that the mean hides follow it."""
    ratio = words.shown_mean(rows, column)
    if ratio is None:
        return ""
    count = sum(summary.ratio_in(row, column) is not None for row in rows)
    text = words.relative(ratio, grid.columns[0])
    if count > 1:
        text = f"geometric mean {text}"
    if count < len(rows):
        text += f" in the {count} with a ratio"
    ends = [
        f"{words.judged(words.shown_ratio(row, column))} ({keys.label_among(row, rows)})"
        for row in summary.hidden_by_mean(rows, column)
    ]
    if ends:
        text += f", but up to {' and '.join(ends)}"
    return text


def _where_the_lead_changes(sweep: Grid) -> Iterator[str]:
    what, groups = summary.breakdown(sweep)
    places: dict[int, list[str]] = {}
    for name, rows in groups.items():
        [(column, won)] = Counter(map(findings.leader, rows)).most_common(1)
        if column is not None and won > len(rows) / 2:
            places.setdefault(column, []).append(words.value(what, name, sweep.display) or "none")
    if len(places) > 1:
        clauses = [f"{sweep.columns[n]} for {words.listed(own)}" for n, own in places.items()]
        yield f"The lead changes with the {words.title(what)}: {'; '.join(clauses)}."


def _unlike_targets(document: Document) -> Iterator[str]:
    """A label that stands for different set-ups makes its ratio more than the machines'."""
    (first, base), *others = document.parts.items()
    bases = {target.label: target for target in base.targets}
    for name, part in others:
        for target in (target for target in part.targets if target.label in bases):
            was, now = setups.facts(bases[target.label]), setups.facts(target)
            clauses = [
                f"{fact} ({written(now.get(fact))} on {name}, {written(was.get(fact))} on {first})"
                for fact in was | now
                if fact not in BESIDE_THE_POINT and was.get(fact) != now.get(fact)
            ]
            if clauses:
                yield f"{target.label} also differs in {words.listed(clauses, most=len(clauses))}."


def _across_machines(found: list[Grid]) -> Iterator[str]:
    """Each target on each later machine, against itself on the first."""
    lists = [grid for grid in found if grid.is_layers]
    for grid in summary.sweeps(found) + ([totals.by_variant(lists)] if lists else []):
        for column, machine in list(enumerate(grid.columns))[1:]:
            for target, rows in summary.by_target(grid.rows).items():
                if mean := _mean(grid, rows, column):
                    yield f"{target} on {machine}: {mean}."

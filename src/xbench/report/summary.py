"""The answer in a few sentences: who wins, by how much, and where that changes.

They end the tables in a terminal, and open the page.
"""

from collections import Counter
from collections.abc import Iterator
from math import log
from typing import NamedTuple

from xbench.analysis import findings, setups, stats, totals
from xbench.analysis.arrange import grids
from xbench.analysis.grid import TARGET, Grid, GridRow, grouped
from xbench.analysis.machines import have_shared_target, shown_grids
from xbench.analysis.setups import written
from xbench.report import keys, time_columns, words
from xbench.report.text_table import Table, TableColumn, Text
from xbench.results.document import Document, Interval, case_key

BESIDE_THE_POINT = ("python", "numpy", "gpu", "placement")  # these go with the machine
FAMILY = "operator family"


class Mean(NamedTuple):
    """The geometric mean of a column's ratios."""

    ratio: Interval
    cases: int  # that have a ratio
    hidden: dict[GridRow, str]  # the largest clear gain and loss, unless its verdict covers them


def sentences(document: Document, *, for_one_row: bool) -> list[str]:
    """`for_one_row` also puts a table of one row into words, for a reader who has not seen it."""
    shown = shown_grids(document)
    if have_shared_target(document):
        return [*_across_machines(shown), *_unlike_targets(document)]
    texts = []
    for race in _races(shown):
        if len(race.rows) > 1:
            texts += [*_wins(race), *_where_the_lead_changes(race)]
        elif for_one_row:
            where = " in total" if race.rows[0].is_total else ""
            for column, label in race.rivals():
                if ratio := _against_baseline(race.rows, race, column):
                    texts.append(f"{label}{where}: {ratio}.")
    return texts + document.conclusion


def _sweeps(shown: list[Grid]) -> list[Grid]:
    """The rows outside layer lists, as one grid for each set of columns."""
    by_columns = grouped((grid for grid in shown if not grid.is_layers), lambda x: tuple(x.columns))
    return [
        Grid([row for grid in alike for row in grid.rows], list(columns))
        for columns, alike in by_columns.items()
    ]


def _races(shown: list[Grid]) -> Iterator[Grid]:
    """The cases, and then the totals, whose columns compete."""
    sums = totals.side_by_side([grid for grid in shown if grid.is_layers])
    for grid in _sweeps(shown) + sums:
        if rows := [row for row in grid.rows if findings.is_race(row)]:
            yield Grid(rows, grid.columns)


def _wins(race: Grid) -> Iterator[str]:
    noun = "total" if race.rows[0].is_total else "case"
    wins = Counter(map(findings.leader, race.rows))
    for column, label in enumerate(race.titles):
        rows = [row for row in race.rows if row.measurements[column]]
        clauses = []
        if wins[column]:
            clauses.append(f"fastest in {wins[column]} of {words.counted(len(rows), noun)}")
        if column > 0 and (mean := _against_baseline(rows, race, column)):
            clauses.append(mean)
        if clauses:
            yield f"{label}: {'; '.join(clauses)}."
    if set(wins) == {None}:
        yield f"In every {noun}, the fastest two are too close to call."


def _mean(rows: list[GridRow], column: int) -> Mean | None:
    exact, shown = [], {}
    for row in rows:
        if ratio := row.ratio(column):
            exact.append(ratio)
            shown[row] = words.as_divided(ratio, row.time(column), row.time(0))
    if not shown:
        return None
    if len(shown) == 1:  # the mean of one ratio must read as the ratio itself does
        return Mean(next(iter(shown.values())), 1, {})
    mean = stats.geometric_mean(exact)
    ranked = sorted(shown, key=lambda row: abs(log(shown[row].value)))
    largest = {stats.verdict(shown[row]): row for row in ranked}
    clear = [verdict for verdict in ("faster", "slower") if verdict in largest]
    hidden = [] if clear == [stats.verdict(mean)] else [largest[verdict] for verdict in clear]
    return Mean(mean, len(shown), {row: words.judged(shown[row]) for row in hidden})


def _against_baseline(rows: list[GridRow], grid: Grid, column: int) -> str:
    mean = _mean(rows, column)
    if mean is None:
        return ""
    text = words.relative(mean.ratio, grid.titles[0])
    if mean.cases > 1:
        text = f"geometric mean {text}"
    if mean.cases < len(rows):
        text += f" in the {mean.cases} with a ratio"
    if mean.hidden:
        labels = dict(zip(rows, keys.labels_across(rows), strict=True))
        extremes = [f"{ratio} ({labels[row]})" for row, ratio in mean.hidden.items()]
        text += f", but up to {' and '.join(extremes)}"
    return text


class UsualWinner(NamedTuple):
    """The column that wins most of the rows that have one value of an axis."""

    value: str
    column: int
    wins: int


def _where_the_lead_changes(race: Grid) -> Iterator[str]:
    """By the family or the operator if there are several, or else by the most telling axis."""
    kinds = [kind for kind in (FAMILY, "operator") if len(_rows_by_value(race, kind)) > 1]
    by_axis = {axis: list(_usual_winners(race, axis)) for axis in kinds[:1] or race.varying}
    if not by_axis:
        return
    # Each value's first win is not counted, or an axis with one row for each value would top all.
    axis = max(by_axis, key=lambda name: sum(winner.wins - 1 for winner in by_axis[name]))
    clauses = [
        f"{title} for {words.listed([winner.value for winner in winners])}"
        for title, winners in grouped(by_axis[axis], lambda x: race.titles[x.column]).items()
    ]
    if len(clauses) > 1:
        yield f"The lead changes with {words.title(axis)}: {'; '.join(clauses)}."


def _rows_by_value(race: Grid, axis: str) -> dict[str, list[GridRow]]:
    def value(row: GridRow) -> str:
        given = ({FAMILY: row.display.family, "operator": row.operator} | row.params).get(axis)
        return words.value(axis, given, race.display)

    return grouped(race.rows, value)


def _usual_winners(race: Grid, axis: str) -> Iterator[UsualWinner]:
    for value, rows in _rows_by_value(race, axis).items():
        [(column, wins)] = Counter(map(findings.leader, rows)).most_common(1)
        if value and column is not None and wins > len(rows) / 2:
            yield UsualWinner(value, column, wins)


def _across_machines(shown: list[Grid]) -> Iterator[str]:
    """Each target on each later machine, against itself on the first."""
    lists = [grid for grid in shown if grid.is_layers]
    for grid in _sweeps(shown) + ([totals.as_rows(lists)] if lists else []):
        for column, machine in grid.rivals():
            for part in grid.split([TARGET]):
                if mean := _against_baseline(part.rows, grid, column):
                    yield f"{part.rows[0].params[TARGET]} on {machine}: {mean}."


def _unlike_targets(document: Document) -> Iterator[str]:
    """A label that stands for different set-ups makes its ratio more than the machines'."""
    (first, base), *others = document.parts.items()
    bases = {target.label: target for target in base.targets}
    for name, part in others:
        for target in part.targets:
            if target.label not in bases:
                continue
            was, now = setups.facts(bases[target.label]), setups.facts(target)
            clauses = [
                f"{fact} ({written(now.get(fact))} on {name}, {written(was.get(fact))} on {first})"
                for fact in was | now
                if fact not in BESIDE_THE_POINT and was.get(fact) != now.get(fact)
            ]
            if target.file_digest != bases[target.label].file_digest:
                clauses.append("the contents of its files")
            if clauses:
                yield f"{target.label} also differs in {words.listed(clauses, most=None)}."


def winners(document: Document) -> Iterator[Table]:
    """For each case and each total, each machine's fastest column."""
    cases: dict[object, GridRow] = {}
    texts: dict[tuple[object, str], Text] = {}
    for name, part in document.parts.items():
        for race in _races(grids(part)):
            for row in race.rows:
                case = case_key(row.operator, row.params)
                cases.setdefault(case, row)
                texts[case, name] = _winner(row, race.titles)
    rows = [
        [Text(label), *(texts.get((case, name), Text("-")) for name in document.parts)]
        for case, label in zip(cases, keys.labels_across(list(cases.values())), strict=True)
    ]
    columns = [keys.CASE, *(TableColumn(f"on {name}", left=True) for name in document.parts)]
    if rows:
        yield Table("The fastest on each machine, and its lead over the next", columns, rows)


def _winner(row: GridRow, titles: list[str]) -> Text:
    lead = findings.lead(row)
    if lead is None:
        return Text("no clear winner", tone="unclear")
    ratio = words.as_divided(lead.ratio, row.time(lead.first), row.time(lead.second))
    return Text(f"{titles[lead.first]} {words.factor(ratio)}")


def family_tables(shown: list[Grid], least: int) -> Iterator[Table]:
    """The mean ratio in each operator family, for the sweeps that have `least` families or more."""
    for sweep in _sweeps(shown):
        families = grouped(sweep.rows, lambda row: row.display.family)
        names = ["family", TARGET] if TARGET in sweep.rows[0].params else ["family"]
        rows = []
        for family, members in families.items():
            for target, cases in grouped(members, lambda row: row.params.get(TARGET)).items():
                means = [_mean_text(cases, column) for column, _ in sweep.rivals()]
                key = [Text(family), Text(str(target))][: len(names)]
                if any(mean.text for mean in means):
                    rows.append([*key, Text(str(len(cases)), number=len(cases)), *means])
        columns = [TableColumn(name, is_key=True, left=True) for name in names]
        columns.append(TableColumn("cases"))
        columns += [TableColumn(f"{x} vs {sweep.titles[0]}", left=True) for _, x in sweep.rivals()]
        if rows and len(families) >= least:
            yield Table("Geometric mean by operator family", columns, rows)


def _mean_text(rows: list[GridRow], column: int) -> Text:
    mean = _mean(rows, column)
    if mean is None:
        return Text()
    marks = f"({words.counted(mean.cases, 'case')})" if mean.cases < len(rows) else ""
    if mean.hidden:
        return Text(f"varies: up to {' and '.join(mean.hidden.values())}", marks, mean.ratio.value)
    return time_columns.ratio(mean.ratio, stats.verdict(mean.ratio), marks)

"""The answer in a few sentences: who wins, by how much, and where that changes.

They end the tables in a terminal, and open the page.
"""

from collections import Counter
from collections.abc import Iterator
from math import log

from xbench.analysis import findings, setups, stats, totals
from xbench.analysis.grid import TARGET, Grid, GridRow, grids, grouped
from xbench.analysis.machines import have_shared_target, shown_grids
from xbench.analysis.setups import written
from xbench.report import keys, time_columns, words
from xbench.report.text_table import Table, TableColumn, Text
from xbench.results.document import Document, Interval, case_key

BESIDE_THE_POINT = ("python", "numpy", "gpu", "placement")  # these go with the machine
FAMILY = "operator family"


def sentences(document: Document, for_one_row: bool) -> list[str]:
    """`for_one_row` also puts a table of one row into words, for a reader who has not seen it."""
    found = shown_grids(document)
    if have_shared_target(document):
        return [*_across_machines(found), *_unlike_targets(document)]
    said = []
    for race in _races(found):
        if len(race.rows) > 1:
            said += [*_wins(race), *_where_the_lead_changes(race)]
        elif for_one_row:
            where = " in total" if race.title == "total" else ""
            means = ((label, _against_baseline(race.rows, race, n)) for n, label in race.rivals())
            said += [f"{label}{where}: {mean}." for label, mean in means if mean]
    return said + document.conclusion


def _sweeps(found: list[Grid]) -> list[Grid]:
    """The rows outside layer lists, as one grid for each set of columns."""
    alike = grouped((grid for grid in found if not grid.is_layers), lambda x: tuple(x.columns))
    return [Grid("case", [*own], [r for x in alike[own] for r in x.rows]) for own in alike]


def _races(found: list[Grid]) -> Iterator[Grid]:
    """The rows whose columns compete, titled by what such a row is called."""
    sums = totals.side_by_side([grid for grid in found if grid.is_layers])
    for grid in _sweeps(found) + sums:
        if rows := list(filter(findings.is_race, grid.rows)):
            yield Grid("total" if grid.title == totals.TITLE else "case", grid.columns, rows)


def _wins(race: Grid) -> Iterator[str]:
    wins = Counter(map(findings.leader, race.rows))
    for column, label in enumerate(race.titles):
        rows = [row for row in race.rows if row.measurements[column]]
        clauses = []
        if wins[column]:
            clauses.append(f"fastest in {wins[column]} of {words.counted(len(rows), race.title)}")
        if column > 0 and (mean := _against_baseline(rows, race, column)):
            clauses.append(mean)
        if clauses:
            yield f"{label}: {'; '.join(clauses)}."
    if set(wins) == {None}:
        yield f"In every {race.title}, the fastest two are too close to call."


def _mean(rows: list[GridRow], column: int) -> tuple[Interval | None, int, dict[int, str]]:
    """The geometric mean of a column's ratios, their count, and what the mean hides.

    That is the largest clear gain and loss, by row, unless the mean's verdict covers them.
    """
    shown = {n: ratio for n, row in enumerate(rows) if (ratio := words.shown_ratio(row, column))}
    if len(shown) < 2:  # the mean of one ratio must read as the ratio itself does
        return next(iter(shown.values()), None), len(shown), {}
    mean = stats.geometric_mean([ratio for row in rows if (ratio := row.ratio(column))])
    ranked = sorted(shown, key=lambda number: abs(log(shown[number].value)))
    largest = {stats.verdict(shown[number]): number for number in ranked}
    clear = [verdict for verdict in ("faster", "slower") if verdict in largest]
    hidden = [] if clear == [stats.verdict(mean)] else [largest[verdict] for verdict in clear]
    return mean, len(shown), {number: words.judged(shown[number]) for number in hidden}


def _against_baseline(rows: list[GridRow], grid: Grid, column: int) -> str:
    mean, count, hidden = _mean(rows, column)
    if mean is None:
        return ""
    text = words.relative(mean, grid.titles[0])
    if count > 1:
        text = f"geometric mean {text}"
    if count < len(rows):
        text += f" in the {count} with a ratio"
    if hidden:
        labels = keys.labels_across(rows)
        text += ", but up to " + " and ".join(f"{end} ({labels[n]})" for n, end in hidden.items())
    return text


def _where_the_lead_changes(race: Grid) -> Iterator[str]:
    """By the one thing that best predicts each row's winner."""

    def value(row: GridRow, what: str) -> str:
        given = ({FAMILY: row.display.family, "operator": row.operator} | row.params).get(what)
        return words.value(what, given, race.display)

    def leads(what: str) -> list[tuple[int, int, str]]:
        """For each value with a usual winner: that column, its wins, and the value."""
        found = []
        for own, rows in grouped(race.rows, lambda row: value(row, what)).items():
            [(column, won)] = Counter(map(findings.leader, rows)).most_common(1)
            if own and column is not None and won > len(rows) / 2:
                found.append((column, won, own))
        return found

    kinds = [what for what in (FAMILY, "operator") if len({value(r, what) for r in race.rows}) > 1]
    # Each value's first win is not counted, or an axis with one row for each value would top all.
    scores = {x: sum(won - 1 for _, won, _ in leads(x)) for x in kinds[:1] or race.varying}
    what = max(scores, key=lambda name: scores[name], default="")
    places = grouped(leads(what), lambda lead: race.titles[lead[0]])
    clauses = [f"{x} for {words.listed([text for *_, text in own])}" for x, own in places.items()]
    if len(clauses) > 1:
        yield f"The lead changes with {words.title(what)}: {'; '.join(clauses)}."


def _across_machines(found: list[Grid]) -> Iterator[str]:
    """Each target on each later machine, against itself on the first."""
    lists = [grid for grid in found if grid.is_layers]
    for grid in _sweeps(found) + ([totals.as_rows(lists)] if lists else []):
        for column, machine in grid.rivals():
            for part in grid.split([TARGET]):
                if mean := _against_baseline(part.rows, grid, column):
                    yield f"{part.rows[0].params[TARGET]} on {machine}: {mean}."


def _unlike_targets(document: Document) -> Iterator[str]:
    """A label that stands for different set-ups makes its ratio more than the machines'."""
    (first, base), *others = document.parts.items()
    bases = {target.label: target for target in base.targets}
    for name, part in others:
        for target in (target for target in part.targets if target.label in bases):
            was, now = setups.facts(bases[target.label]), setups.facts(target)
            is_edited = was.pop("file_digest") != now.pop("file_digest")
            clauses = [
                f"{fact} ({written(now.get(fact))} on {name}, {written(was.get(fact))} on {first})"
                for fact in was | now
                if fact not in BESIDE_THE_POINT and was.get(fact) != now.get(fact)
            ]
            if is_edited:
                clauses.append("the contents of its files")
            if clauses:
                yield f"{target.label} also differs in {words.listed(clauses, most=len(clauses))}."


def winners(document: Document) -> Iterator[Table]:
    """For each case and each total, each machine's fastest column."""
    cases: dict[object, GridRow] = {}
    found: dict[tuple[object, str], Text] = {}
    for name, part in document.parts.items():
        for race, row in ((own, row) for own in _races(grids(part)) for row in own.rows):
            case = case_key(row.operator, row.params)
            cases.setdefault(case, row)
            found[case, name] = Text("no clear winner", tone="unclear")
            if lead := findings.lead(row):
                ratio = words.as_divided(lead.ratio, row.time(lead.first), row.time(lead.second))
                found[case, name] = Text(f"{race.titles[lead.first]} {words.factor(ratio)}")
    rows = [
        [Text(label), *(found.get((case, name), Text("-")) for name in document.parts)]
        for case, label in zip(cases, keys.labels_across(list(cases.values())), strict=True)
    ]
    columns = [keys.CASE, *(TableColumn(f"on {name}", left=True) for name in document.parts)]
    if rows:
        yield Table("The fastest on each machine, and its lead over the next", columns, rows)


def family_tables(found: list[Grid], least: int) -> Iterator[Table]:
    """The mean ratio in each operator family, for the sweeps that have `least` families or more."""

    def text(rows: list[GridRow], column: int) -> Text:
        mean, count, hidden = _mean(rows, column)
        marks = f"({words.counted(count, 'case')})" if 0 < count < len(rows) else ""
        if mean and hidden:
            return Text(f"varies: up to {' and '.join(hidden.values())}", marks, mean.value)
        return time_columns.ratio(mean, stats.verdict(mean), marks) if mean else Text()

    for sweep in _sweeps(found):
        families, rows = grouped(sweep.rows, lambda row: row.display.family), []
        names = ["family", TARGET] if TARGET in sweep.rows[0].params else ["family"]
        for family, members in families.items():
            for target, own in grouped(members, lambda row: row.params.get(TARGET)).items():
                means = [text(own, column) for column, _ in sweep.rivals()]
                key = [Text(family), Text(str(target))][: len(names)]
                if any(mean.text for mean in means):
                    rows.append([*key, Text(str(len(own)), number=len(own)), *means])
        columns = [
            *(TableColumn(name, is_key=True, left=True) for name in names),
            TableColumn("cases"),
        ]
        columns += [TableColumn(f"{x} vs {sweep.titles[0]}", left=True) for _, x in sweep.rivals()]
        if rows and len(families) >= least:
            yield Table("Geometric mean by operator family", columns, rows)

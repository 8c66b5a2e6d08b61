"""What the page opens with: who wins, by how much, and where that changes."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from xbench.analysis import findings, stats, summary, totals
from xbench.analysis.grid import TARGET, Grid, Row, grids
from xbench.analysis.machines import have_shared_target, shown_grids
from xbench.report import coverage, keys, layers, remarks, words
from xbench.results.document import Document, Interval

MOST_LISTS = 3  # more totals than this are left to their tables


def sentences(document: Document) -> list[str]:
    found = shown_grids(document)
    if have_shared_target(document):
        said = [*_across_machines(found)]
        for name, part in document.parts.items():
            said += [f"On {name}, {text}" for text in _winners(grids(part))]
    else:
        said = [text for sweep in summary.sweeps(found) for text in _of_sweep(sweep, found)]
        said += _of_lists([grid for grid in found if grid.is_layers])
    said += coverage.of_document(document)
    said += remarks.for_each_machine(document, remarks.missed_full_speed)
    statuses = Counter(cell.status for _, cell in document.cells() if not cell.time_ms)
    if statuses:
        kinds = words.listed([f"{count} {status}" for status, count in statuses.items()])
        said.append(f"Cells without a time: {kinds}.")
    return document.conclusion + said


def case_labels(found: list[Grid]) -> dict[int, str]:
    """A label for each row of the sweeps, by the row's identity."""
    sweeps = [grid for grid in found if not grid.is_layers]
    return {
        id(row): " ".join(filter(None, [grid.title * (len(sweeps) > 1), label])) or grid.title
        for grid in sweeps
        for row, label in zip(grid.rows, keys.labels(grid), strict=True)
    }


def breakdown(sweep: Grid) -> tuple[str, dict[str, list[Row]]]:
    """The rows in the groups between which the ratios differ most, and what those go by."""
    for what, key in (
        ("operator family", lambda row: row.display.family),
        ("operator", lambda row: row.operator),
    ):
        if len(groups := summary.grouped(sweep.rows, key)) > 1:
            return what, groups
    axis = summary.telling_axis(sweep)
    if axis is None:
        return "", {sweep.rows[0].operator: sweep.rows}
    groups = summary.grouped(sweep.rows, lambda row: words.named(row, [axis]) or f"no {axis}")
    return words.title(axis), groups


def _of_sweep(sweep: Grid, found: list[Grid]) -> Iterator[str]:
    labels, baseline = case_labels(found), sweep.columns[0]
    means = {n: summary.geometric_mean(sweep.rows, n) for n in range(1, len(sweep.columns))}
    ratios = {column: mean.ratio for column, mean in means.items() if mean}
    several = len(sweep.rows) > 1
    if several:
        yield from _wins(sweep)
    if not ratios:
        yield from _time_ranges(sweep, labels)
        return
    (first, ratio), *others = ratios.items()
    clauses = [words.compared(sweep.columns[first], ratio, baseline)]
    clauses += [f"{sweep.columns[column]} is {_briefly(ratio)}" for column, ratio in others]
    yield f"{'By geometric mean, ' * several}{'; '.join(clauses)}."
    if several:
        yield from _where_it_changes(sweep)
        yield from _range(sweep, min(ratios, key=lambda n: ratios[n].value), labels)


def _wins(sweep: Grid) -> Iterator[str]:
    wins = summary.wins(sweep.rows)
    raced = wins.total()
    ranked = [(sweep.columns[n], won) for n, won in wins.most_common() if n is not None]
    if ranked:
        (first, won), *others = ranked
        clauses = [f"{first} is the fastest in {won} of {words.counted(raced, 'case')}"]
        yield words.listed(clauses + [f"{label} in {won}" for label, won in others]) + "."
    elif raced:
        yield f"{words.listed(sweep.columns)} are too close to call in every case."


def _where_it_changes(sweep: Grid) -> Iterator[str]:
    what, groups = breakdown(sweep)
    places: dict[int, list[str]] = {}
    for name, rows in groups.items():
        [(column, won)] = Counter(map(findings.leader, rows)).most_common(1)
        if column is not None and won > len(rows) / 2:
            places.setdefault(column, []).append(name.removeprefix(f"{what} "))
    if len(places) > 1:
        clauses = [f"{sweep.columns[n]} for {words.listed(own)}" for n, own in places.items()]
        yield f"The lead changes with the {what}: {'; '.join(clauses)}."


def _range(sweep: Grid, column: int, labels: dict[int, str]) -> Iterator[str]:
    rated = [(ratio, row) for row in sweep.rows if (ratio := summary.ratio_in(row, column))]
    rated.sort(key=lambda pair: pair[0].value)
    ends = (rated[0], rated[-1])
    if stats.verdict(stats.quotient(ends[0][0], ends[1][0])) == "faster":
        best, worst = (f"{_briefly(ratio)} ({labels[id(row)]})" for ratio, row in ends)
        yield f"Against {sweep.columns[0]}, {sweep.columns[column]} goes from {best} to {worst}."


def _briefly(ratio: Interval) -> str:
    name = stats.verdict(ratio)
    if name in ("faster", "slower"):
        return f"{words.factor(ratio)} {name}"
    is_near = max(ratio.high, 1 / ratio.low) < 1 + words.NOTABLE
    return "about as fast" if is_near else "not clearly different"


def _time_ranges(sweep: Grid, labels: dict[int, str]) -> Iterator[str]:
    for column, label in enumerate(sweep.columns):
        entries = ((row.entries[column], labels[id(row)]) for row in sweep.rows)
        timed = sorted((e.cell.time_ms.value, at) for e, at in entries if e and e.cell.time_ms)
        ends = [f"{words.digits(ms)} ms ({at})" for ms, at in dict.fromkeys(timed[:1] + timed[-1:])]
        if ends:
            yield f"{label} takes {'from ' * (len(ends) > 1)}{' to '.join(ends)}."


def _of_lists(lists: list[Grid]) -> Iterator[str]:
    if together := totals.designs(lists):
        for designs in together[:MOST_LISTS]:
            yield from _of_designs(designs)
        return
    for grid in lists[:MOST_LISTS]:
        yield from layers.outcome(grid)
        families = totals.families(grid)
        for column, label in enumerate(grid.columns):
            if total := totals.total_time(grid.rows, column):
                ms = {f: sum(totals.layer_ms(r, column) for r in rs) for f, rs in families.items()}
                top = max(ms, key=lambda family: ms[family])
                most = f", {words.percent(ms[top] / total.value)} of it in {top}" * (len(ms) > 1)
                variant = f" ({grid.title})" * bool(grid.title)
                yield f"The total on {label}{variant} is {words.digits(total.value)} ms{most}."


def _of_designs(designs: list[Grid]) -> Iterator[str]:
    first, *others = designs
    for grid in others if totals.names_a_winner(first) else ():
        for column, label in enumerate(grid.columns):
            ratio = totals.design_ratio(grid, first, column)
            if ratio and totals.names_a_winner(grid):
                clause = words.compared(words.list_name(grid), ratio, words.list_name(first))
                yield f"On {label}, {clause}."


def _across_machines(found: list[Grid]) -> Iterator[str]:
    rows = (row for grid in found for row in grid.rows if row.operator)
    targets = summary.grouped(rows, lambda row: str(row.params[TARGET]))
    is_list = len(found) == len(targets) and all(grid.is_layers for grid in found)
    for column, name in list(enumerate(found[0].columns if found else []))[1:]:
        clauses = []
        for target, own in targets.items():
            mean = summary.geometric_mean(own, column)
            ratio = totals.total_ratio(own, column) if is_list else mean and mean.ratio
            clauses += [f"{target} is {_briefly(ratio)}"] if ratio else []
        if clauses and all(map(totals.names_a_winner, found)):
            how = "in total" if is_list else "by geometric mean"
            clause = words.listed(clauses, most=len(clauses))
            yield f"On {name} against {found[0].columns[0]}, {clause}, {how}."


def _winners(found: list[Grid]) -> Iterator[str]:
    for sweep in summary.sweeps(found):
        yield from _wins(sweep)
    for grid in [grid for grid in found if grid.is_layers][:MOST_LISTS]:
        yield from layers.outcome(grid)

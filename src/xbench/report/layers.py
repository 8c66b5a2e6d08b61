"""The tables of a layer list or model: its families, its layers, and two designs' totals."""

from __future__ import annotations

from xbench.analysis import stats, totals
from xbench.analysis.grid import Axes, Grid, Row
from xbench.report import cells, coverage, words
from xbench.report.model import Column, Report, Table, Text
from xbench.report.words import SEPARATOR
from xbench.results.document import Interval

SUM_ONLY = (
    "The total is the sum of the listed layers, each times its count: not a whole-model time."
)
NO_TOTAL = "no total, as a layer has no time: the rest would sum to too little"
TOO_LITTLE = Text("no winner", tone="unclear")


def tables(grid: Grid, report: Report, width: int | None) -> list[Table]:
    """The time by operator family, where there are several, and then each layer."""
    families = totals.families(grid)
    first = [_family_table(grid, families, report)] if len(families) > 1 else []
    found = [*first, _layer_table(grid, report, width)]
    if not any(SUM_ONLY in table.remarks for table in report.tables):
        found[-1].remarks.insert(0, SUM_ONLY)
    if grid.listing:
        layers = [row.layer for row in grid.rows if row.layer]
        found[0].remarks[:0] = coverage.sentences(grid.listing, layers)
    return found


def _count(rows: list[Row]) -> int:
    return sum(row.layer.count for row in rows if row.layer)


def _beside(grid: Grid) -> tuple[Axes, list[str]]:
    """Of the parameters that no shape shows, those that all layers share, and the others."""
    rows, names = grid.rows, grid.display.beside
    found = {name: {row.params[name] for row in rows if name in row.params} for name in names}
    shared = {name: min(values) for name, values in found.items() if len(values) == 1}
    return shared, [name for name, values in found.items() if len(values) > 1]


def heading(grid: Grid) -> str:
    shared = words.remarkable(_beside(grid)[0], grid.display)
    parts = [grid.listing.name] if grid.listing else []
    parts += [words.counted(_count(grid.rows), "layer"), *words.phrases(shared, grid.display)]
    parts += [part for part in grid.title.split(", ") if part.partition(" ")[0] not in shared]
    return SEPARATOR.join(filter(None, parts))


def _share(ms: float, whole: Interval | None) -> Text:
    if not (ms and whole):
        return Text()
    return Text(words.percent(ms / whole.value), number=ms / whole.value)


def _sums(grid: Grid, rows: list[Row], report: Report) -> list[Text]:
    """For some of a list's layers: each column's time and share of its total, then the ratios."""
    columns = range(len(grid.columns))
    times = [totals.total_time(rows, column) for column in columns]
    texts = []
    for column, time in enumerate(times):
        texts.append(cells.time(time) if time else Text("-", report.marks([NO_TOTAL])))
        texts.append(_share(time.value if time else 0, totals.total_time(grid.rows, column)))
    for column in columns[1:]:
        ratio = totals.total_ratio(rows, column)
        undecided = ratio and rows is grid.rows and not totals.names_a_winner(grid)
        texts.append(TOO_LITTLE if undecided else cells.ratio(ratio, times[column], times[0]))
    return texts


def _value_columns(grid: Grid) -> list[Column]:
    return cells.time_columns(grid.columns, "share") + cells.ratio_columns(grid.columns)


def _family_table(grid: Grid, families: dict[str, list[Row]], report: Report) -> Table:
    return Table(
        f"{words.list_name(grid)}{SEPARATOR}time by operator family",
        [Column("family", True, left=True, wraps=True), *_value_columns(grid)],
        [
            [Text(name or "not timed"), *_sums(grid, rows, report)]
            for name, rows in families.items()
        ],
        [[Text("total"), *_sums(grid, grid.rows, report)]],
    )


def _layer_table(grid: Grid, report: Report, width: int | None) -> Table:
    differing = _beside(grid)[1]
    wholes = [totals.total_time(grid.rows, column) for column in range(len(grid.columns))]

    def texts(row: Row) -> list[Text]:
        own = {n: v for n, v in words.remarkable(row.params, row.display).items() if n in differing}
        shape = ", ".join(filter(None, [row.display.shape, *words.phrases(own, row.display)]))
        found = [Text(row.layer.name if row.layer else ""), Text(row.display.name), Text(shape)]
        found.append(Text(str(_count([row])), number=_count([row])))
        for column, entry in enumerate(row.entries):
            share = _share(totals.layer_ms(row, column), wholes[column])
            found += [cells.time_of(entry, report), share]
        return found + cells.ratios_of(row, report)

    keys = [Column(title, True, left=True) for title in ("layer", "operator", "shape")]
    count = Text(str(_count(grid.rows)))
    table = Table(
        heading(grid),
        [*keys, Column("count"), *_value_columns(grid)],
        list(map(texts, grid.rows)),
        [[Text("total"), Text(), Text(), count, *_sums(grid, grid.rows, report)]],
        gaps(grid),
    )
    too_wide = width is not None and table.width() > width
    if too_wide or not any(row[0].text for row in table.rows):
        _join_keys(table)
    if too_wide:
        _keep_one_share(table)
    return table


def _join_keys(table: Table) -> None:
    table.columns[:3] = [Column("layer", True, left=True, wraps=True)]
    for row in table.rows + table.totals:
        name, operator, shape = (text.text for text in row[:3])
        row[:3] = [Text(SEPARATOR.join(filter(None, [name, f"{operator} {shape}".strip()])))]


def _keep_one_share(table: Table) -> None:
    shares = [index for index, column in enumerate(table.columns) if column.attached]
    kept = next((index for index in shares if table.totals[0][index].text), None)
    for index in reversed([index for index in shares if index != kept]):
        del table.columns[index]
        for row in table.rows + table.totals:
            del row[index]


def outcome(grid: Grid) -> list[str]:
    """Each column's total against the baseline's, where the list covers enough to tell."""
    if not totals.names_a_winner(grid):
        return []
    lines, baseline = [], totals.total_time(grid.rows, 0)
    for column, label in list(enumerate(grid.columns))[1:]:
        if ratio := totals.total_ratio(grid.rows, column):
            shown = words.as_divided(ratio, totals.total_time(grid.rows, column), baseline)
            clause = words.compared(label, shown, grid.columns[0])
            lines.append(f"{clause} in the total of {words.list_name(grid)}.")
    return lines


def gaps(grid: Grid) -> list[str]:
    """For each column that is faster or slower in total, the layers that make it so."""
    lines = []
    for column, label in list(enumerate(grid.columns))[1:]:
        ratio = totals.total_ratio(grid.rows, column)
        if ratio and stats.verdict(ratio) in ("faster", "slower"):
            found = totals.main_gaps(grid, column)
            layers = [f"{words.layer_name(r)} ({words.digits(abs(ms), 2)} ms)" for r, ms in found]
            verb = "loses" if found[0][1] > 0 else "gains"
            lines.append(f"{label} {verb} most against {grid.columns[0]} in {', '.join(layers)}.")
    return lines


def design_table(designs: list[Grid], report: Report) -> Table:
    """Each list's total on each target, and its ratio to the first list's."""
    first = designs[0]
    names = [grid.listing.name for grid in designs if grid.listing]
    rows = []
    for column, label in enumerate(first.columns):
        times = [totals.total_time(grid.rows, column) for grid in designs]
        row = [Text(label)]
        row += [cells.time(time) if time else Text("-", report.marks([NO_TOTAL])) for time in times]
        for grid, time in zip(designs[1:], times[1:], strict=True):
            ratio = totals.design_ratio(grid, first, column)
            undecided = ratio and not (totals.names_a_winner(grid) and totals.names_a_winner(first))
            row.append(TOO_LITTLE if undecided else cells.ratio(ratio, time, times[0]))
        rows.append(row)
    return Table(
        SEPARATOR.join(filter(None, ["Totals side by side", first.title])),
        [Column("on", True, left=True), *cells.time_columns(names), *cells.ratio_columns(names)],
        rows,
    )

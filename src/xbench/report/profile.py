"""What --profile adds to a report: a table of parts for each case, and its answer in words."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import floor, log10

from xbench.analysis import findings, parts, stats
from xbench.analysis.grid import Grid, GridRow
from xbench.analysis.parts import Part, Split
from xbench.report import keys, words
from xbench.report.text_table import Table, TableColumn, Text

MOST_ROWS, MOST_KERNEL_ROWS, MOST_KERNELS = 16, 5, 2
LEAST_SHARE = 0.005  # of any column, for a row of its own
NOTABLE = 0.1  # of a lead, for a second part to be named
NOISE = 0.03  # of the winner's time: a smaller difference may not repeat
PART = TableColumn("part", is_key=True, left=True, is_label=True)
FUSED = "+ With calls of other modules, which a runtime fuses into its kernels."


@dataclass
class ProfileView:
    """A split, as its tables and its chart show it."""

    heading: str
    titles: list[str]  # of all the row's columns
    split: Split
    parts: list[Part]  # with the smallest summed
    answer: str


def views(grids: list[Grid]) -> Iterator[ProfileView]:
    for grid in grids:
        if not any(m and m.cell.profile for row in grid.rows for m in row.measurements):
            continue
        for row, case in zip(grid.rows, keys.labels(grid), strict=True):
            for split in parts.splits(row):
                what = "time by module" if split.by_module else "time by operator"
                heading = words.separated(grid.title, case, what)
                answer = _answer(row, grid.titles, split)
                if answer and case:
                    answer = f"For {case}, {answer}"
                yield ProfileView(heading, grid.titles, split, _largest(split), answer)


def _largest(split: Split) -> list[Part]:
    """The parts that get a row, then the sum of the others, then the unplaced parts."""
    totals = {column: split.ms(column) for column in split.cells}
    unplaced = [part for part in split.parts if part.is_unplaced]
    shares = {
        part: max(part.ms(column) / ms for column, ms in totals.items())
        for part in split.parts
        if not part.is_unplaced
    }
    ranked = sorted(shares, key=lambda part: -shares[part])
    room = MOST_ROWS - len(unplaced) - 1
    kept = [part for part in ranked[:room] if shares[part] >= LEAST_SHARE]
    rest = ranked[len(kept) :]
    if len(rest) > 1:
        rest = [parts.summed(f"({len(rest)} smaller parts)", rest)]
    return [part for part in split.parts if part in kept] + rest + unplaced


def _name(part: Part) -> str:
    name = part.name or "the model"
    return f"{name} itself" if part.has_inner_parts else name


def label(part: Part) -> str:
    return f"{_name(part)} ×{part.count}" if part.count > 1 else _name(part)


def tables(view: ProfileView) -> list[Table]:
    """The times, and then the kernels, whose names would leave the times no room."""
    if any(map(_has_other_kernels, view.split.parts)):
        return [_time_table(view), _kernel_table(view)]
    return [_time_table(view)]


def _has_other_kernels(part: Part) -> bool:
    """Whether its kernels' names say more than its own, which an operator's may not."""
    names = {name.rstrip("_") for column in part.times for name in part.kernels(column)}
    return not part.is_unplaced and not names <= {part.name}


def _time_table(view: ProfileView) -> Table:
    columns = [PART]
    rows = [[Text(label(part), "+" if part.has_outer_calls else "")] for part in view.parts]
    total = [Text("total")]
    for column in view.split.cells:
        whole = view.split.ms(column)
        decimals = max(0, 3 - floor(log10(whole)))
        columns.append(TableColumn(f"{view.titles[column]} ms"))
        total.append(Text(words.digits(whole), number=whole))
        for part, row in zip(view.parts, rows, strict=True):
            ms = part.ms(column)
            share = words.percent(ms / whole).rjust(4)
            row.append(Text(f"{ms:.{decimals}f}", share, ms) if ms else Text("-", number=0))
    remarks = [FUSED] if any(part.has_outer_calls for part in view.parts) else []
    return Table(view.heading, columns, rows, [total], remarks)


def _kernel_table(view: ProfileView) -> Table:
    columns = [TableColumn(view.titles[column], left=True) for column in view.split.cells]
    rows = [
        [Text(label(part)), *(Text(_kernels(part, column)) for column in view.split.cells)]
        for part in view.split.parts[:MOST_KERNEL_ROWS]
    ]
    return Table("The kernels of its largest parts", [PART, *columns], rows)


def _kernels(part: Part, column: int) -> str:
    names = [name.removeprefix("aten::") for name in part.kernels(column)]
    more = f" +{len(names) - MOST_KERNELS}" if len(names) > MOST_KERNELS else ""
    return (", ".join(names[:MOST_KERNELS]) + more) or "-"


def _answer(row: GridRow, titles: list[str], split: Split) -> str:
    """Sets the first column against the fastest of the columns that clearly differ from it."""
    first, *others = split.cells
    verdicts = {other: stats.verdict(findings.ratio_between(row, other, first)) for other in others}
    clear = [other for other in others if verdicts[other] in ("faster", "slower")]
    if not clear:
        return ""
    winner, loser = sorted((first, min(clear, key=split.ms)), key=split.ms)
    lead = split.ms(loser) - split.ms(winner)
    noise = NOISE * split.ms(winner)
    gains = {part: part.ms(loser) - part.ms(winner) for part in split.parts}
    ranked = sorted(gains, key=lambda part: -gains[part])

    def place(part: Part, slower: int) -> str:
        """With the kernel in which the slower column spends most of the part's time."""
        ms = words.digits(abs(gains[part]), 2)
        if part.is_unplaced and part.name != parts.OTHER:
            return f"{ms} ms in {part.name.strip('()')}"
        kernel = next(iter(part.kernels(slower)), "").removeprefix("aten::")
        return f"{ms} ms in {_name(part)}" + (f" ({kernel})" if split.by_module else "")

    gained = place(ranked[0], loser)
    if len(ranked) > 1 and gains[ranked[1]] > max(NOTABLE * lead, noise):
        gained += f" and {place(ranked[1], loser)}"
    text = (
        f"{titles[winner]} leads {titles[loser]} by {words.digits(lead, 2)} ms: it gains {gained}."
    )
    if gains[ranked[-1]] < -noise:
        text += f" It loses {place(ranked[-1], winner)}."
    return text

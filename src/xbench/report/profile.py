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
class Shown:
    heading: str
    titles: list[str]  # of all the row's columns
    split: Split
    parts: list[Part]  # with the smallest summed
    answer: str


def shown(grids: list[Grid]) -> Iterator[Shown]:
    for grid in grids:
        if not any(x and x.cell.profile for row in grid.rows for x in row.measurements):
            continue
        for row, case in zip(grid.rows, keys.labels(grid), strict=True):
            for split in parts.splits(row):
                what = "time by module" if split.by_module else "time by operator"
                heading = words.SEPARATOR.join(filter(None, [grid.title, case, what]))
                answer = _answer(row, grid.titles, split, f"For {case}, " if case else "")
                yield Shown(heading, grid.titles, split, _largest(split), answer)


def _largest(split: Split) -> list[Part]:
    totals = {column: split.ms(column) for column in split.cells}
    shares = {x: max(x.ms(column) / ms for column, ms in totals.items()) for x in split.parts}
    apart = [part for part in split.parts if part.is_apart]
    ranked = sorted((x for x in split.parts if x not in apart), key=lambda x: -shares[x])
    kept = [x for x in ranked[: MOST_ROWS - len(apart) - 1] if shares[x] >= LEAST_SHARE]
    rest = ranked[len(kept) :]
    if len(rest) > 1:
        rest = [parts.summed(f"({len(rest)} smaller parts)", rest)]
    return [part for part in split.parts if part in kept] + rest + apart


def _name(part: Part) -> str:
    name = part.name or "the model"
    return f"{name} itself" if part.has_inner_parts else name


def label(part: Part) -> str:
    return f"{_name(part)} ×{part.count}" if part.count > 1 else _name(part)


def tables(profile: Shown) -> list[Table]:
    """The times, and then the kernels, whose names would leave the times no room."""
    columns, total = [PART], [Text("total")]
    rows = [[Text(label(part), "+" if part.has_outer_calls else "")] for part in profile.parts]
    for column in profile.split.cells:
        whole = profile.split.ms(column)
        decimals = max(0, 3 - floor(log10(whole)))
        columns.append(TableColumn(f"{profile.titles[column]} ms"))
        total.append(Text(words.digits(whole), number=whole))
        for part, row in zip(profile.parts, rows, strict=True):
            ms = part.ms(column)
            share = words.percent(ms / whole).rjust(4)
            row.append(Text(f"{ms:.{decimals}f}", share, ms) if ms else Text("-", number=0))
    remarks = [FUSED] if any(part.has_outer_calls for part in profile.parts) else []
    ran = [
        [Text(label(part)), *(Text(_kernels(part, column)) for column in profile.split.cells)]
        for part in profile.split.parts[:MOST_KERNEL_ROWS]
    ]
    titles = [TableColumn(profile.titles[x], left=True) for x in profile.split.cells]
    found = [Table(profile.heading, columns, rows, [total], remarks)]
    work = (x for x in profile.split.parts if not x.is_apart)
    if any(name.rstrip("_") != x.name for x in work for n in x.times for name in x.kernels(n)):
        found.append(Table("The kernels of its largest parts", [PART, *titles], ran))
    return found


def _kernels(part: Part, column: int) -> str:
    names = [name.removeprefix("aten::") for name in part.kernels(column)]
    more = f" +{len(names) - MOST_KERNELS}" if len(names) > MOST_KERNELS else ""
    return (", ".join(names[:MOST_KERNELS]) + more) or "-"


def _answer(row: GridRow, titles: list[str], split: Split, opening: str) -> str:
    """It sets the first column against the fastest of those that clearly differ from it."""
    first, *others = split.cells
    ratios = {other: findings.ratio_between(row, other, first) for other in others}
    clear = [n for n, x in ratios.items() if x and stats.verdict(x) in ("faster", "slower")]
    if not clear:
        return ""
    winner, loser = sorted((first, min(clear, key=split.ms)), key=split.ms)
    lead, noise = split.ms(loser) - split.ms(winner), NOISE * split.ms(winner)
    gains = {part: part.ms(loser) - part.ms(winner) for part in split.parts}
    ranked = sorted(gains, key=lambda part: -gains[part])

    def place(part: Part, slower: int) -> str:
        """With the kernel in which the slower column spends most of the part's time."""
        ms = words.digits(abs(gains[part]), 2)
        if part.is_apart and part.name != parts.OTHER:
            return f"{ms} ms in {part.name.strip('()')}"
        kernel = "".join(part.kernels(slower)[:1]).removeprefix("aten::")
        return f"{ms} ms in {_name(part)}" + (f" ({kernel})" if split.by_module else "")

    named = ranked[:1] + [x for x in ranked[1:2] if gains[x] > max(NOTABLE * lead, noise)]
    text = (
        f"{opening}{titles[winner]} leads {titles[loser]} by {words.digits(lead, 2)} ms: "
        f"it gains {' and '.join(place(part, loser) for part in named)}."
    )
    return f"{text} It loses {place(ranked[-1], winner)}." if gains[ranked[-1]] < -noise else text

"""What --profile adds to a report: a table of parts for each case, and its answer in words."""

from collections.abc import Iterator
from dataclasses import dataclass

from xbench.analysis import findings, parts, stats
from xbench.analysis.grid import Grid, Row
from xbench.analysis.parts import Part, Split
from xbench.report import keys, words
from xbench.report.text_table import Column, Table, Text

MOST_ROWS, MOST_KERNELS = 18, 2
LEAST_SHARE = 0.005  # of any column, for a row of its own
NOTABLE = 0.1  # of a lead, for a part to be named
NOISE = 0.03  # of a column's time: a smaller difference may not repeat


@dataclass
class Shown:
    heading: str
    titles: list[str]  # of the row's columns
    split: Split
    parts: list[Part]  # with the smallest summed
    answer: list[str]


def shown(grids: list[Grid]) -> Iterator[Shown]:
    for grid in (grid for grid in grids if not grid.is_layers):
        for row, case in zip(grid.rows, keys.labels(grid), strict=True):
            for split in parts.splits(row):
                what = "time by module" if split.by_module else "time by operator"
                heading = words.SEPARATOR.join(filter(None, [grid.title, case, what]))
                answer = list(_answer(row, grid.titles, split))
                if answer and case:
                    answer[0] = f"At {case}: {answer[0]}"
                yield Shown(heading, grid.titles, split, _largest(split), answer)


def _total(split: Split, column: int) -> float:
    return sum(part.ms(column) for part in split.parts)


def _largest(split: Split) -> list[Part]:
    totals = {column: _total(split, column) for column in split.cells}
    shares = {id(x): max(x.ms(n) / total for n, total in totals.items()) for x in split.parts}
    apart = [part for part in split.parts if part.name in parts.APART.values()]
    ranked = sorted((x for x in split.parts if x not in apart), key=lambda x: -shares[id(x)])
    kept = [x for x in ranked[: MOST_ROWS - len(apart)] if shares[id(x)] >= LEAST_SHARE]
    rest = ranked[len(kept) :]
    if len(rest) > 1:
        rest = [parts.summed(f"({len(rest)} smaller parts)", rest)]
    return [part for part in split.parts if part in kept] + rest + apart


def label(part: Part) -> str:
    count = f" ×{part.count}" if part.count > 1 else ""
    itself = " itself" if part.has_inner_parts else ""
    return f"{part.name or 'the model'}{itself}{count}"


def tables(profile: Shown) -> list[Table]:
    """The times, and then the kernels, whose names would leave the times no room."""
    split, key = profile.split, Column("part", is_key=True, left=True, is_label=True)
    columns, total = [key], [Text("total")]
    rows = [[Text(label(part), " +" if part.fused else "")] for part in profile.parts]
    for column in split.cells:
        whole = _total(split, column)
        columns += [Column(f"{profile.titles[column]} ms"), Column("share", attached=True)]
        total += [Text(words.digits(whole), number=whole), Text()]
        for part, row in zip(profile.parts, rows, strict=True):
            ms = part.ms(column)
            row.append(
                Text(words.digits(ms, 3 if ms >= whole / 100 else 1) if ms else "-", number=ms)
            )
            row.append(Text(words.percent(ms / whole) if ms else "", number=ms))
    remarks = []
    if any(part.fused for part in profile.parts):
        remarks.append("+ With the calls of other modules that a runtime fuses into its kernels.")
    times = Table(profile.heading, columns, rows, [total], remarks)
    ran = [
        [Text(label(part)), *(Text(_kernels(part, column)) for column in split.cells)]
        for part in profile.parts
    ]
    titles = [Column(profile.titles[column], left=True) for column in split.cells]
    return [times, Table("The kernels that ran", [key, *titles], ran)]


def _kernels(part: Part, column: int) -> str:
    """Those that take a notable share of the part's time."""
    names = [name.removeprefix("aten::") for name in part.kernels(column)]
    more = f" +{len(names) - MOST_KERNELS}" if len(names) > MOST_KERNELS else ""
    return (", ".join(names[:MOST_KERNELS]) + more) or "-"


def _answer(row: Row, titles: list[str], split: Split) -> Iterator[str]:
    """Of the clear verdicts against the baseline, it explains the one with the largest gap."""
    first, *others = split.cells
    ratios = {other: findings.ratio_between(row, other, first) for other in others}
    clear = [n for n, x in ratios.items() if x and stats.verdict(x) in ("faster", "slower")]
    if not clear:
        return
    rival = min(clear, key=lambda column: _total(split, column))
    winner, loser = sorted((first, rival), key=lambda column: _total(split, column))
    lead, noise = _total(split, loser) - _total(split, winner), NOISE * _total(split, winner)
    gains = sorted(((x.ms(loser) - x.ms(winner), x) for x in split.parts), key=lambda x: -x[0])
    places = [
        f"{words.digits(ms, 2)} ms in {_place(part, loser)}"
        for number, (ms, part) in enumerate(gains[:2])
        if number == 0 or ms > max(NOTABLE * lead, noise)
    ]
    yield (
        f"{titles[winner]} leads {titles[loser]} by {words.digits(lead, 2)} ms. "
        f"It gains {' and '.join(places)}."
    )
    ms, part = gains[-1]
    if -ms > noise:
        yield f"It loses {words.digits(-ms, 2)} ms in {_place(part, winner)}."


def _place(part: Part, slower: int) -> str:
    """With the kernel in which the slower column spends most of that part's time."""
    name = part.name.strip("()") if part.name in parts.APART.values() else label(part)
    kernel = "".join(part.kernels(slower)[:1])
    return name if kernel in name else f"{name} ({kernel.removeprefix('aten::')})"

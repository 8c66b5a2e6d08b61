"""The lines that a sweep ends with."""

from __future__ import annotations

from xbench.analysis import summary
from xbench.analysis.grid import Grid
from xbench.report import words


def lines(grids: list[Grid]) -> list[str]:
    """For each column, the geometric mean of its ratios and the cases that it won."""
    return [line for sweep in summary.sweeps(grids) for line in _of_sweep(sweep)]


def _of_sweep(grid: Grid) -> list[str]:
    found, wins = [], summary.wins(grid.rows)
    raced = wins.total()
    for column, label in enumerate(grid.columns if raced > 1 else []):
        line = f"{label}: fastest in {wins[column]} of {raced} cases"
        if column == 0:
            line += "; the baseline"
        elif mean := summary.geometric_mean(grid.rows, column):
            some = f" of {mean.cases}" * (mean.cases != raced)
            line += f"; geometric mean{some} {words.relative(mean.ratio, grid.columns[0])}"
        found.append(line + ".")
    return found

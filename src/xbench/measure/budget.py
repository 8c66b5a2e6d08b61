"""How many cases share a window, and how its time is divided."""

from collections.abc import Sequence
from itertools import accumulate
from math import ceil

# Without --max-time, each ratio adds to its window's budget. The first few seconds are doubled,
# so that even a small window outlasts a short slowdown of the host.
SECONDS_PER_RATIO, DOUBLED_SECONDS, SHORTEST_BUDGET = 1.0, 5.0, 4.0
SLOW_START_SECONDS = 10.0  # more, where a process opens a context on a card or loads a model
# Early rounds can agree because the host was slow in all of them. So a window never stops before
# the lesser of these seconds and this share of its budget.
SHORTEST_WINDOW, SHORTEST_SHARE = 6.0, 0.75
CHECKING_SHARE = 0.25  # the most of a budget that is charged for the checks

# Results are saved after each window, so these bound what a kill can lose.
WINDOW_BUDGET, WINDOW_GROUPS = 12.0, 24  # the sum of its groups' own budgets, and its groups
WINDOW_CHECKING = 6.0  # seconds of checks after which it takes no more cases

PLANNED_ROUNDS = 8
ROUND_SECONDS_PER_CELL = 0.08
VISIT_SECONDS = 0.02  # long beside the warm-up, short beside a slow spell


def group_seconds(max_time: float | None, ratios: int) -> float:
    return max_time or SECONDS_PER_RATIO * max(1, ratios)


def window_seconds(max_time: float | None, ratios: Sequence[int], slow_start: bool) -> float:
    """`ratios` has the count of ratios in each of the window's groups."""
    budget = sum(group_seconds(max_time, count) for count in ratios)
    if max_time:
        return budget
    budget += min(budget, DOUBLED_SECONDS)
    if slow_start:
        budget += SLOW_START_SECONDS
    return max(SHORTEST_BUDGET, budget)


def sampling_seconds(budget: float, cells: int, starting: float) -> float:
    """For a round whose cells took `starting` seconds to start.

    A slow start is amortised: sampling lasts as long as it did, up to a sixth of the budget.
    """
    planned = min(ROUND_SECONDS_PER_CELL * max(cells, 2), budget / PLANNED_ROUNDS - starting)
    return max(planned, min(starting, budget / 6))


def visit_seconds(sampling: float, cells: int) -> float:
    return min(VISIT_SECONDS, sampling / cells / 2)


def window_length(budgets: Sequence[float], memory: Sequence[float]) -> int:
    """How many of the groups that are left go into the next window. Windows come out even.

    `memory` has each group's share of what a window may hold.
    """
    windows = max(ceil(sum(budgets) / WINDOW_BUDGET), ceil(len(budgets) / WINDOW_GROUPS))
    even_budget = sum(budgets) / windows
    totals = zip(accumulate(budgets), accumulate(memory), strict=True)
    for length, (seconds, held) in enumerate(totals):
        if seconds - budgets[length] / 2 > even_budget or held > 1:
            return max(1, length)
    return len(budgets)

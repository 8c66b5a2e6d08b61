"""How many cases share a window, and how long it goes on.

It looks at precision and at time, never at which side is ahead.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import accumulate
from math import ceil

# Without --max-time each ratio brings a second, and the first few bring two: however few its
# cases, a window should outlast a slow spell.
SECONDS_PER_RATIO, DOUBLED_RATIOS = 1.0, 6
# Without --max-time, a window waits for full speed: up to this many budgets, and at least so long.
GRACE, SHORTEST_WAIT = 3, 12.0
# Results are saved after each window, and before a second wait, so a kill loses at most this.
WINDOW_LIMIT = 26.0
WINDOW_CHECKING = 6.0  # seconds of checks after which a window takes no more cases
CHECKING_SHARE = 0.25  # the most of a budget that is charged for the checks
WINDOW_BUDGET, WINDOW_GROUPS = 12.0, 24  # at most: the sum of its groups' own budgets, and groups

PLANNED_ROUNDS = 6  # a narrow interval from fewer is too often luck
SOUND_ROUNDS = 4  # at full speed; a case with fewer is worth waiting for
VAGUE, OVERTIME = 0.07, 1.3  # a case with a wider interval may take this many budgets
OVERTIME_UNTIL = 19.0  # seconds; a sweep of full windows would only get longer
# Two rounds give an interval, but one three times as wide as three do.
WANTED_ROUNDS, NEEDED_ROUNDS = 3, 2
ROUNDS_TO_GIVE_UP = 5  # one burst of another program must not cost a slow case its time
THIRD_ROUND_WITHIN = 5.0  # seconds

ROUND_SECONDS_PER_CELL = 0.12
VISIT_SECONDS = 0.025  # long beside the warm-up, short beside a slow spell


@dataclass(frozen=True)
class StopRule:
    precision: float
    budget: float  # seconds, for the whole window
    limit: float  # the same, with any wait for full speed
    sound_rounds: int = SOUND_ROUNDS

    @classmethod
    def of(
        cls,
        precision: float,
        max_time: float | None,
        ratios: Sequence[int],
        slow_start: bool = False,
    ) -> StopRule:
        """`ratios` has the count of ratios in each of the window's groups."""
        budget = sum(group_budget(max_time, count) for count in ratios)
        if max_time:
            return cls(precision, budget, budget)
        budget += min(budget, DOUBLED_RATIOS * SECONDS_PER_RATIO)
        if slow_start:  # starting may use up the budget, which must not cost the rounds
            return cls(precision, budget, max(budget, WINDOW_LIMIT), PLANNED_ROUNDS)
        patience = min(max(GRACE * budget, SHORTEST_WAIT), WINDOW_LIMIT)
        return cls(precision, budget, max(budget, patience))


def group_budget(max_time: float | None, ratios: int) -> float:
    return max_time or SECONDS_PER_RATIO * max(1, ratios)


@dataclass(frozen=True)
class Progress:
    """Of one group. Counts of rounds are those of the cell that has fewest."""

    rounds: int
    undisturbed_rounds: int
    full_speed_rounds: int
    spread: float  # of its widest ratio, or without one of its widest time


def needs_round(progress: Progress, rule: StopRule, spent: float, round_seconds: float) -> bool:
    """`round_seconds` is what the last round took."""
    if progress.undisturbed_rounds < WANTED_ROUNDS:
        enough = progress.undisturbed_rounds >= NEEDED_ROUNDS
        giving_up = progress.rounds >= ROUNDS_TO_GIVE_UP
        return not (enough or giving_up) or spent < max(rule.limit, THIRD_ROUND_WITHIN)
    if progress.full_speed_rounds >= PLANNED_ROUNDS and progress.spread <= rule.precision:
        return False
    allowed = rule.budget
    if progress.full_speed_rounds < rule.sound_rounds:
        allowed = rule.limit
    elif progress.spread > max(VAGUE, rule.precision):
        allowed = max(allowed, min(rule.limit, OVERTIME * rule.budget, OVERTIME_UNTIL))
    return spent + round_seconds / 2 < allowed


def sampling_seconds(rule: StopRule, cells: int, starting: float) -> float:
    """For a round whose cells took `starting` seconds to start.

    A round that is dear to start samples for at least as long, where the budget has room.
    """
    planned = min(ROUND_SECONDS_PER_CELL * max(cells, 2), rule.budget / PLANNED_ROUNDS - starting)
    return max(planned, min(starting, rule.budget / WANTED_ROUNDS / 2))


def visit_seconds(sampling: float, cells: int) -> float:
    return min(VISIT_SECONDS, sampling / cells / 2)


def window_length(budgets: Sequence[float], memory: Sequence[float]) -> int:
    """How many of the groups that are left go into the next window. Windows come out even.

    `memory` has each group's share of what a window may hold.
    """
    windows = max(ceil(sum(budgets) / WINDOW_BUDGET), ceil(len(budgets) / WINDOW_GROUPS))
    totals = zip(accumulate(budgets), budgets, accumulate(memory), strict=True)
    fitting = [
        total - own / 2 <= sum(budgets) / windows and held <= 1 for total, own, held in totals
    ]
    return max(1, [*fitting, False].index(False))

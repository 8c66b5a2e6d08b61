"""How long to go on. It looks at precision and at time, never at which side is ahead."""

from __future__ import annotations

from dataclasses import dataclass

SECONDS_PER_RATIO = 2.0
# With no --max-time, time lost to disturbance is made up, to this many budgets in all.
GRACE = 4

# A narrow interval from fewer rounds is too often luck.
ROUNDS_FOR_PRECISION = 6
# Two rounds give an interval, but one three times as wide as three do.
ROUNDS_WANTED, ROUNDS_NEEDED = 3, 2
ROUNDS_TO_GIVE_UP = 5  # one burst must not cost a slow case its time
LEAST_PATIENCE = 5.0  # seconds that any case may wait for a third round, or for a quiet spell

SAMPLE_SECONDS = 0.003  # long beside the timer and the sync, short beside a neighbour's burst
SAMPLING_SECONDS = 0.06  # for each cell in a round; a little more than its fresh process costs
MOST_PASSES = 20


@dataclass(frozen=True)
class Rule:
    precision: float
    budget: float  # seconds
    limit: float  # the same, with time lost to disturbance

    @classmethod
    def of(cls, precision: float, max_time: float | None, ratios: int) -> Rule:
        budget = max_time or SECONDS_PER_RATIO * max(1, ratios)
        return cls(precision, budget, max_time or GRACE * budget)


@dataclass(frozen=True)
class Progress:
    rounds: int
    usable_rounds: int  # those with an undisturbed pair, for the cell that has fewest
    widest: float  # the widest interval's spread
    spent: float
    lost: float  # the part of that in which no usable pair was taken


def finished(progress: Progress, rule: Rule) -> bool:
    if progress.usable_rounds >= ROUNDS_FOR_PRECISION and progress.widest <= rule.precision:
        return True
    if progress.usable_rounds >= ROUNDS_WANTED:
        after_another = (progress.rounds + 1) / progress.rounds
        useful = progress.spent - progress.lost
        return useful * after_another > rule.budget or progress.spent * after_another > rule.limit
    enough = progress.usable_rounds >= ROUNDS_NEEDED or progress.rounds >= ROUNDS_TO_GIVE_UP
    return enough and progress.spent > max(rule.limit, LEAST_PATIENCE)


def runs_per_sample(run_seconds: float) -> int:
    return max(1, round(SAMPLE_SECONDS / run_seconds))


def passes_per_round(pass_seconds: float, cells: int, start_seconds: float, budget: float) -> int:
    """A pass takes one sample of each cell. A small budget gets short rounds, to have enough.

    Large tensors make a round dear to start, and it then samples for about as long as that took.
    """
    seconds = min(SAMPLING_SECONDS * max(cells, 2), budget / ROUNDS_FOR_PRECISION / 2)
    if pass_seconds < start_seconds / 3:
        seconds = max(seconds, min(start_seconds, budget / ROUNDS_WANTED / 2))
    return max(1, min(MOST_PASSES, round(seconds / pass_seconds)))

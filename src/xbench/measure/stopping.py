"""How long to go on. It looks at precision and at time, never at which side is ahead."""

from __future__ import annotations

import os
from dataclasses import dataclass

SECONDS_PER_RATIO = 3.0

# A narrow interval from fewer rounds is too often luck.
ROUNDS_FOR_PRECISION = 6
# Two rounds give an interval, but one three times as wide as three do.
ROUNDS_WANTED, ROUNDS_NEEDED = 3, 2
# How many budgets a case may take for a third round, or in wait for a quiet spell.
OVERRUN = 4
LEAST_PATIENCE = 5.0  # seconds

SAMPLE_SECONDS = float(
    os.environ.get("XB_S", 0.002)
)  # long beside the timer and the sync, short beside a neighbour's burst
ROUND_SECONDS = float(os.environ.get("XB_R", 0.1))  # about twice what the fresh processes cost
MOST_PASSES = 32


@dataclass(frozen=True)
class Rule:
    precision: float
    budget: float  # seconds


@dataclass(frozen=True)
class Progress:
    rounds: int
    usable_rounds: int  # those with an undisturbed pair, for the cell that has fewest
    widest: float  # the widest interval's spread
    spent: float
    round_cost: float


def finished(progress: Progress, rule: Rule) -> bool:
    if progress.usable_rounds >= ROUNDS_FOR_PRECISION and progress.widest <= rule.precision:
        return True
    if progress.usable_rounds >= ROUNDS_WANTED:
        return progress.spent + progress.round_cost > rule.budget
    patience = max(OVERRUN * rule.budget, LEAST_PATIENCE)
    return progress.rounds >= ROUNDS_NEEDED and progress.spent > patience


def runs_per_sample(run_seconds: float) -> int:
    return max(1, round(SAMPLE_SECONDS / run_seconds))


def passes_per_round(pass_seconds: float, cells: int) -> int:
    """A pass takes one sample of each cell."""
    return max(1, min(MOST_PASSES, round(ROUND_SECONDS * max(cells, 2) / 2 / pass_seconds)))

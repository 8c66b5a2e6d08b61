"""From a window's judged visits to each cell's time, and to the ratio of two."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Literal, NamedTuple

from xbench.analysis import stats
from xbench.measure.samples import Visit
from xbench.measure.speed import JudgedVisit
from xbench.results.document import Interval

TOLERABLE = 0.25  # with no undisturbed visit, those that lost up to this share still say something
# The kernel counts a wait only once it ends, so now and then a disturbed visit looks undisturbed.
# Where under this share of a cell's visits look tolerable, they are not believed.
CREDIBLE = 0.15
UNEQUAL = 0.6  # a spell that slows one kernel 2× slows another by 2^(1 - this), at the least
UNEVEN, VERY_UNEVEN = 1.10, 1.40  # between mean and median; the second may rest on one visit

# The visits that a time rests on: the first of these kinds that the cell has.
Basis = Literal["full speed", "slow spell", "disturbed"]


@dataclass(frozen=True)
class Estimate:
    basis: Basis
    visits: list[Visit]
    rounds: dict[int, list[float]]  # their samples, by round
    excess: float  # the time may be this many times that at full speed
    uneven: bool = False  # its own runs take very different times

    @property
    def time(self) -> Interval:
        time = stats.time_of(list(self.rounds.values()))
        return Interval(time.value, time.low / self.excess, time.high)

    @property
    def samples(self) -> int:
        return sum(map(len, self.rounds.values()))

    @property
    def mean_ms(self) -> float:
        return _mean_ms(self.visits)


class _Choice(NamedTuple):
    basis: Basis
    visits: list[Visit]
    excess: float


def estimate(judged: Sequence[JudgedVisit], groups: Sequence[set[int]]) -> dict[int, Estimate]:
    """For each cell that has a usable visit. `groups` are the sets of cells that are compared."""
    by_cell = defaultdict(list)
    for each in judged:
        by_cell[each.visit.cell].append(each)
    chosen = {cell: found for cell, own in by_cell.items() if (found := _choose(own))}
    for cell in _held_to_slow_spells(chosen, groups):
        chosen[cell] = _least_slowed(by_cell[cell]) or chosen[cell]
    skews = {cell: _skews(visits) for cell, (_, visits, _) in chosen.items()}
    estimates = {}
    for cell, (basis, visits, excess) in chosen.items():
        rounds: dict[int, list[float]] = defaultdict(list)
        for visit in visits:
            rounds[visit.round] += visit.samples.ms
        # The machine's own hiccups raise every cell's mean, but only a little.
        common = min([trimmed for other, (_, trimmed) in skews.items() if other != cell] or [1])
        whole, trimmed = (skew / min(common, UNEVEN) for skew in skews[cell])
        uneven = basis == "full speed" and (trimmed > UNEVEN or whole > VERY_UNEVEN)
        estimates[cell] = Estimate(basis, visits, rounds, excess, uneven)
    return estimates


def _choose(own: list[JudgedVisit]) -> _Choice | None:
    tolerable = [each.visit for each in own if each.visit.lost <= TOLERABLE]
    if len(tolerable) < CREDIBLE * len(own):
        return None
    if fast := [each.visit for each in own if each.at_full_speed]:
        return _Choice("full speed", fast, 1.0)
    return _least_slowed(own) or _Choice("disturbed", tolerable, 1 + TOLERABLE)


def _least_slowed(own: list[JudgedVisit]) -> _Choice | None:
    slowed = [each for each in own if each.undisturbed and each.in_spell]
    if not slowed:
        return None
    slowness = median(each.slowness for each in slowed)
    least = [each.visit for each in slowed if each.slowness <= slowness]
    return _Choice("slow spell", least, slowness)


def _held_to_slow_spells(chosen: dict[int, _Choice], groups: Sequence[set[int]]) -> set[int]:
    """A time at full speed over one from a spell is a wrong ratio, so a group goes by its
    unluckiest cell. Rows are read against each other too, so a window goes by most of its groups.
    """
    missed = {cell for cell, choice in chosen.items() if choice.basis == "slow spell"}
    slow = [group for group in groups if group & missed]
    return set().union(*(groups if 2 * len(slow) > len(groups) else slow)) & chosen.keys()


def _mean_ms(visits: list[Visit]) -> float:
    return fmean(visit.samples.mean_ms for visit in visits for _ in visit.samples.ms)


def _skews(visits: list[Visit]) -> tuple[float, float]:
    """How far the mean is from the median: of all the visits, and without the slowest one."""
    middle = median(ms for visit in visits for ms in visit.samples.ms)
    ordered = sorted(visits, key=lambda visit: visit.samples.mean_ms)
    whole, trimmed = _mean_ms(ordered) / middle, _mean_ms(ordered[:-1] or ordered) / middle
    return max(whole, 1 / whole), max(trimmed, 1 / whole)


def ratio(ours: Estimate, baseline: Estimate) -> Interval:
    """Exactly the quotient of the two times."""
    found = stats.ratio_of(ours.rounds, baseline.rounds)
    both_slowed = ours.basis == baseline.basis == "slow spell"
    shared = min(ours.excess, baseline.excess) ** (1 - UNEQUAL) if both_slowed else 1
    return Interval(
        found.value, found.low * shared / ours.excess, found.high * baseline.excess / shared
    )

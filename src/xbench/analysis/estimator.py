"""From samples to times and ratios. docs/method.md tells it in a paragraph.

Pure functions: the numbers depend on the samples of one run, and on nothing else.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from math import exp, hypot, inf, log, sqrt
from statistics import fmean, median_low, quantiles

from xbench.analysis.stats import around
from xbench.results.document import Interval

CONFIRMING = 3  # the fastest rounds, which must agree: the K-best rule of Bryant and O'Hallaron
DRIFT = 0.05  # a machine's best moves by this much between runs, which no one run can see
UNKNOWN = 0.25  # the half-width that stands in for a missing round
# The fastest rounds of one run agree better than two runs do: by about this factor, on recordings.
BETWEEN_RUNS = 3
WORST_SPELL = 2.0  # how many times as long a slow spell of the host can make a time

UNDISTURBED = 0.05  # the share of a visit that other programs may take
STALLING = 1.25  # its visits' means over their medians

FEWEST_PAIRS = 4
PAIRED_DRIFT = 0.01  # the same as DRIFT, for the ratio of like kernels
PAIRS_AGREE = 0.08  # in log ratio: with the quotient, or by their interquartile range
# Two cells that are further apart are taken to run different kernels, which a slow spell of the
# host slows unequally.
ALIKE = 1.4


@dataclass(frozen=True)
class Visit:
    """A few samples of one cell in a row."""

    round: int  # each round has fresh processes
    turn: int  # cells that are compared are visited one after the other, in one turn
    ms: list[float]
    mean_ms: float  # over all its runs
    lost: float = 0.0  # the share of its time for which other programs had its cores


@dataclass(frozen=True)
class Estimate:
    by_rounds: Interval  # the time, as sure as its own rounds make it
    disagreement: float  # of the fastest rounds, as a share; infinite if there are too few
    mean_ms: float
    stalls: bool  # some of its own calls are far slower than the others
    undisturbed: list[Visit]
    noise: float = 0.0  # the host's, as the least half-width of the time's log

    @property
    def time(self) -> Interval:
        value = self.by_rounds.value
        return reaching(self.by_rounds, value / exp(self.noise), value * exp(self.noise))


def time_of(rounds: Iterable[Sequence[float]]) -> Interval:
    """The fastest sample, as noise only adds time, and where a second run's should land."""
    best = sorted(map(min, rounds))[:CONFIRMING]
    distance = log(best[-1] / best[0]) + (UNKNOWN if len(best) < CONFIRMING else 0)
    # However slow the other rounds were, they are no evidence of a far faster speed.
    below = hypot(min(distance, UNKNOWN), DRIFT)
    above = hypot(distance, DRIFT)
    return Interval(best[0], best[0] / exp(below), best[0] * exp(above))


def estimate(visits: Sequence[Visit]) -> Estimate:
    rounds: dict[int, list[float]] = defaultdict(list)
    for visit in visits:
        rounds[visit.round] += visit.ms
    best = sorted(map(min, rounds.values()))
    disagreement = best[CONFIRMING - 1] / best[0] - 1 if len(best) >= CONFIRMING else inf
    calm = [visit for visit in visits if visit.lost <= UNDISTURBED]
    mean_ms = fmean(visit.mean_ms for visit in calm or visits for _ in visit.ms)
    return Estimate(time_of(rounds.values()), disagreement, mean_ms, _stalls(calm), calm)


def with_host_noise(estimates: Sequence[Estimate]) -> list[Estimate]:
    """Cells that were sampled together, each at least as uncertain as all of them show the host
    to be. One cell's fastest rounds can agree by luck.
    """
    gaps = [log(1 + each.disagreement) for each in estimates if each.disagreement < inf]
    noise = min(hypot(BETWEEN_RUNS * fmean(gaps or [0]), DRIFT), log(WORST_SPELL))
    return [replace(each, noise=noise) for each in estimates]


def _stalls(visits: list[Visit]) -> bool:
    """A slow spell of the machine slows whole visits, whereas a stall shows inside one."""

    def skew(some: list[Visit]) -> float:
        means = sum(visit.mean_ms * len(visit.ms) for visit in some)
        return means / sum(median_low(visit.ms) * len(visit.ms) for visit in some)

    # One long pause may be the hypervisor's, so the other visits must show a part of it too.
    others = sorted(visits, key=lambda visit: skew([visit]))[:-1]
    return bool(others) and skew(visits) > STALLING and skew(others) > sqrt(STALLING)


def ratio(ours: Estimate, baseline: Estimate) -> Interval:
    """Paired for like kernels, as that cancels the host's drift. Otherwise the quotient."""
    found = _quotient(ours.time, baseline.time)
    if pairs := _paired(ours.undisturbed, baseline.undisturbed):
        found = _combined(found, *pairs, ours.by_rounds, baseline.by_rounds)
    stalls = ours.stalls or baseline.stalls
    return reaching(found, ours.mean_ms / baseline.mean_ms) if stalls else found


def reaching(interval: Interval, *values: float) -> Interval:
    return Interval(interval.value, min(interval.low, *values), max(interval.high, *values))


def _quotient(time: Interval, baseline: Interval) -> Interval:
    value = time.value / baseline.value
    below = hypot(log(time.value / time.low), log(baseline.high / baseline.value))
    above = hypot(log(time.high / time.value), log(baseline.value / baseline.low))
    return Interval(value, value / exp(below), value * exp(above))


def _paired(ours: list[Visit], baseline: list[Visit]) -> tuple[Interval, float] | None:
    """The median ratio of adjacent visits, and the interquartile range of the ratios' logs."""
    theirs = {visit.turn: min(visit.ms) for visit in baseline}
    paired = [visit for visit in ours if visit.turn in theirs]
    rounds = len({visit.round for visit in paired})
    if rounds < CONFIRMING or len(paired) < FEWEST_PAIRS:
        return None
    logs = [log(min(visit.ms) / theirs[visit.turn]) for visit in paired]
    lower, middle, upper = quantiles(logs, method="inclusive")
    # A median's standard error is 0.93 interquartile ranges over the root of the count. The pairs
    # of one round share their processes' luck, so it is the rounds that count.
    student_t = 2 + 4 / (len(logs) - 1)  # at 97.5%, closely enough
    error = student_t * 0.93 * (upper - lower) / sqrt(rounds)
    return around(middle, hypot(error, PAIRED_DRIFT)), upper - lower


def _combined(
    quotient: Interval, paired: Interval, scatter: float, time: Interval, baseline: Interval
) -> Interval:
    if 1 / ALIKE < paired.value < ALIKE:
        # Close pairs hold even if one side's fastest sample escaped a slow spell, but not
        # against two times that their rounds confirm.
        agree = min(abs(log(paired.value / quotient.value)), scatter) <= PAIRS_AGREE
        usable = agree and time.low / baseline.high <= paired.value <= time.high / baseline.low
        return paired if usable and paired.spread < quotient.spread else quotient
    # A spell changes how far apart different kernels are, but the pairs still show which is ahead.
    value, low, high = quotient.value, quotient.low, quotient.high
    if paired.value > 1:
        return Interval(value, max(low, min(paired.low, ALIKE, value)), high)
    return Interval(value, low, min(high, max(paired.high, 1 / ALIKE, value)))

"""From samples to times and ratios. docs/method.md tells it in a paragraph.

Pure functions: the numbers depend on the samples of one run, and on nothing else.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from math import exp, hypot, inf, log, sqrt
from statistics import fmean, median_low, quantiles

from xbench.analysis.stats import around
from xbench.results.document import Interval

CONFIRMING = 3  # the fastest rounds, which must agree: the K-best rule of Bryant and O'Hallaron
DRIFT = 0.05  # a machine's best moves by this much between runs, which no one run can see
UNKNOWN = 0.25  # the half-width that stands in for a missing round

UNDISTURBED = 0.05  # the share of a visit that other programs may take
STALLING = 1.25  # its visits' means over their medians

FEWEST_PAIRS = 4
PAIRS_AGREE = 0.08  # in log ratio: with the quotient, or by their interquartile range
ALIKE = 1.4  # two cells that are further apart are taken to run different kernels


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
    time: Interval
    disagreement: float  # of the fastest rounds, as a share; infinite if there are too few
    mean_ms: float
    stalls: bool  # some of its own calls are far slower than the others
    undisturbed: list[Visit]


def time_of(rounds: Iterable[Sequence[float]]) -> Interval:
    """The fastest sample, as noise only adds time, and where a second run's should land."""
    best = sorted(map(min, rounds))[:CONFIRMING]
    distance = log(best[-1] / best[0]) + UNKNOWN * (len(best) < CONFIRMING)
    # However slow the other rounds were, they are no evidence of a far faster speed.
    below, above = hypot(min(distance, UNKNOWN), DRIFT), hypot(distance, DRIFT)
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


def _stalls(visits: list[Visit]) -> bool:
    """A slow spell of the machine slows whole visits, whereas a stall shows inside one."""

    def skew(some: list[Visit]) -> float:
        means = sum(visit.mean_ms * len(visit.ms) for visit in some)
        return means / sum(median_low(visit.ms) * len(visit.ms) for visit in some)

    # One long pause may be the hypervisor's, so the other visits must show a part of it too.
    others = sorted(visits, key=lambda visit: skew([visit]))[:-1]
    return bool(others) and skew(visits) > STALLING and skew(others) > sqrt(STALLING)


def ratio(ours: Estimate, baseline: Estimate) -> Interval:
    """Paired where pairs agree, as that cancels the machine's drift. Otherwise the quotient."""
    quotient = _quotient(ours.time, baseline.time)
    found = _paired(ours.undisturbed, baseline.undisturbed, quotient) or quotient
    if not ours.time.low / baseline.time.high <= found.value <= ours.time.high / baseline.time.low:
        found = quotient
    stalls = ours.stalls or baseline.stalls
    return reaching(found, ours.mean_ms / baseline.mean_ms) if stalls else found


def reaching(interval: Interval, value: float) -> Interval:
    return Interval(interval.value, min(interval.low, value), max(interval.high, value))


def _quotient(time: Interval, baseline: Interval) -> Interval:
    value = time.value / baseline.value
    below = hypot(log(time.value / time.low), log(baseline.high / baseline.value))
    above = hypot(log(time.high / time.value), log(baseline.value / baseline.low))
    return Interval(value, value / exp(below), value * exp(above))


def _paired(ours: list[Visit], baseline: list[Visit], quotient: Interval) -> Interval | None:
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
    found = around(middle, student_t * 0.93 * (upper - lower) / sqrt(rounds))
    if abs(middle - log(quotient.value)) <= PAIRS_AGREE:
        return min(found, quotient, key=lambda interval: interval.spread)
    # The pairs come from a slowdown of the host that one side's fastest sample escaped. Similar
    # kernels slow by the same factor, so their pairs still hold. Those of different kernels do not.
    return found if upper - lower <= PAIRS_AGREE and abs(middle) < log(ALIKE) else None

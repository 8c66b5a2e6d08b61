"""From samples to estimates and verdicts. Pure functions of numbers.

Samples from one process share that process's luck, so each round gives one value, and the
interval comes from how those values differ.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from math import exp, hypot, log, pi, sqrt
from statistics import fmean, median, variance

from xbench.results.document import Interval, Verdict

# Two processes that run the same code differ by about this much for their whole lives.
MARGIN = 0.03
# A machine's full speed itself moves by this much between runs, which no one run can see.
RUN_TO_RUN = 0.035
LONE_ROUND = 0.25  # the half-width where there is no second round to compare with
FULL_ROUND = 2 / 3  # of the mean count of samples; a round with fewer counts for less

Rounds = Mapping[int, Sequence[float]]  # each round's samples, by its number

# Student's t at 97.5%, for 1 to 10 degrees of freedom.
_T = (12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228)


def t_quantile(freedom: int) -> float:
    return _T[freedom - 1] if freedom <= len(_T) else 1.96 + 2.372 / freedom + 3.0 / freedom**2


def centre(values: Sequence[float]) -> tuple[float, float]:
    """A trimmed mean and the half-width of its 95% interval, after Yuen.

    Now and then a process is slow throughout, so a fifth of the values is cut from each end.
    With fewer than seven, what is left would say too little, and none is cut.
    """
    ordered, count = sorted(values), len(values)
    cut = count // 5 if count >= 7 else 0
    middle = ordered[cut : count - cut]
    winsorised = [middle[0]] * cut + middle + [middle[-1]] * cut
    error = sqrt(variance(winsorised) * (count - 1) / (len(middle) * (len(middle) - 1)))
    return fmean(middle), t_quantile(len(middle) - 1) * error


def around(log_value: float, half_width: float) -> Interval:
    half_width = min(half_width, 50)
    return Interval(exp(log_value), exp(log_value - half_width), exp(log_value + half_width))


def time_of(rounds: Sequence[Sequence[float]]) -> Interval:
    """The median of the rounds' samples, and where a second run's will land."""
    log_time = log(median(chain(*rounds)))
    logs = [(log(median(samples)), len(samples)) for samples in rounds]
    return _predicted(log_time, logs, RUN_TO_RUN)


def ratio_of(rounds: Rounds, baseline: Rounds) -> Interval:
    """The quotient of the two times. Rounds that both have cancel the drift between rounds."""
    unpaired = quotient(time_of(list(rounds.values())), time_of(list(baseline.values())))
    both = [(rounds[n], baseline[n]) for n in rounds if n in baseline]
    logs = [(log(median(a) / median(b)), min(len(a), len(b))) for a, b in both]
    return _predicted(log(unpaired.value), logs, 0) if len(logs) > 2 else unpaired


def _predicted(log_value: float, rounds: list[tuple[float, int]], drift: float) -> Interval:
    """`rounds` has each one's own log value, and its count of samples."""
    # A round that a spell cut short is noisy, and has little say in the median.
    full = FULL_ROUND * fmean(count for _, count in rounds)
    round_logs = [log_value + (own - log_value) * min(1, n / full) for own, n in rounds]
    widest = LONE_ROUND + max(round_logs) - min(round_logs)
    if len(round_logs) < 2:
        return around(log_value, widest)
    middle, half_width = centre(_without_stray(round_logs))
    # A median errs √(π/2) times as much as a mean, and a second run errs too, which adds √2.
    return around(log_value, min(widest, hypot(sqrt(pi) * half_width, middle - log_value, drift)))


def _without_stray(logs: list[float]) -> list[float]:
    """One round far from all the others does not move the median, so it is pulled in."""
    if len(logs) < 4:
        return logs
    middle = median(logs)
    reach = MARGIN + 2 * sorted(abs(value - middle) for value in logs)[-2]
    return [min(max(value, middle - reach), middle + reach) for value in logs]


def quotient(time: Interval, baseline: Interval) -> Interval:
    """The ratio of two times that were not taken in pairs."""
    half_width = hypot(log(1 + time.spread), log(1 + baseline.spread))
    return around(log(time.value / baseline.value), half_width)


def verdict(ratio: Interval) -> Verdict:
    if ratio.low > 1 + MARGIN:
        return "slower"
    if ratio.high < 1 / (1 + MARGIN):
        return "faster"
    return "same" if ratio.low >= 1 / (1 + MARGIN) and ratio.high <= 1 + MARGIN else "unclear"


def change(old: Interval, new: Interval, machine: tuple[float, ...]) -> Interval:
    """An interval that holds whether the operator felt the machine's change fully or not at all."""
    raw = quotient(new, old)
    return Interval(raw.value, raw.low / max((1, *machine)), raw.high / min((1, *machine)))

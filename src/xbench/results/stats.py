"""From samples to estimates and verdicts. Pure functions of numbers.

Samples from one process share that process's luck, so each round gives one value, and the
interval comes from how those values differ.
"""

from __future__ import annotations

from collections.abc import Sequence
from math import exp, hypot, log, sqrt
from statistics import fmean, median, variance

from xbench.results.document import Interval, Round, Verdict

# Two processes that run the same code differ by about this much for their whole lives.
MARGIN = 0.03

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


def time_of(rounds: Sequence[Round]) -> Interval | None:
    """The median of the rounds' medians. None with fewer than two rounds to compare."""
    logs = [log(median(kept.values())) for round_ in rounds if (kept := round_.kept())]
    if len(logs) < 2:
        return None
    middle, half_width = centre(logs)
    return around(median(logs), half_width + abs(middle - median(logs)))


def round_ratios(rounds: Sequence[Round], baseline: Sequence[Round]) -> list[float]:
    """Each round's median log ratio, over the pairs in which neither sample was disturbed."""
    logs = []
    for ours, theirs in zip(rounds, baseline, strict=False):
        these, those = ours.kept(), theirs.kept()
        if pairs := [log(ms / those[at]) for at, ms in these.items() if at in those]:
            logs.append(median(pairs))
    return logs


def ratio_of(rounds: Sequence[Round], baseline: Sequence[Round]) -> Interval | None:
    logs = round_ratios(rounds, baseline)
    return around(*centre(logs)) if len(logs) > 1 else None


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

"""Intervals, and verdicts on ratios."""

from math import exp, hypot, log
from statistics import fmean

from xbench.results.document import Interval, Verdict

# Two processes that run the same code differ by about this much for their whole lives.
MARGIN = 0.03


def around(log_value: float, half_width: float) -> Interval:
    half_width = min(half_width, 50)
    return Interval(exp(log_value), exp(log_value - half_width), exp(log_value + half_width))


def quotient(time: Interval, baseline: Interval) -> Interval:
    """The ratio of two times that were not taken in pairs."""
    half_width = hypot(log(1 + time.spread), log(1 + baseline.spread))
    return around(log(time.value / baseline.value), half_width)


def geometric_mean(ratios: list[Interval]) -> Interval:
    """The cases share processes, so the interval assumes that their errors add up, not cancel."""
    ends = zip(*((ratio.value, ratio.low, ratio.high) for ratio in ratios), strict=True)
    return Interval(*(exp(fmean(map(log, end))) for end in ends))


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

"""The statistics and the stop rule, as functions of numbers."""

from itertools import pairwise
from math import exp, inf
from random import Random
from statistics import fmean

import pytest
import scipy.stats

from xbench.analysis import stats
from xbench.measure import budget
from xbench.measure.budget import Progress, StopRule
from xbench.results.document import Interval
from xbench.worker.threads import waiting_share


def rounds(random, ms, offset, count=7):
    """Each process has a speed of its own."""
    lucks = [exp(random.gauss(0, offset)) for _ in range(count)]
    return dict(
        enumerate([ms * luck * random.uniform(1, 1.03) for _ in range(9)] for luck in lucks)
    )


def ratios(truth, offset, count=7):
    random = Random(0)
    return [
        stats.ratio_of(rounds(random, truth, offset, count), rounds(random, 1, offset, count))
        for _ in range(400)
    ]


@pytest.mark.parametrize("count", [3, 5, 9])
@pytest.mark.parametrize(("truth", "offset"), [(1, 0.005), (1.1, 0.015), (0.25, 0.05)])
def test_a_second_run_lands_in_the_interval_and_there_is_no_bias(truth, offset, count):
    found = ratios(truth, offset, count)
    landed = fmean(a.low <= b.value <= a.high for a, b in pairwise(found))
    assert 0.92 <= landed < 0.995
    assert fmean(ratio.value for ratio in found) == pytest.approx(truth, rel=0.01)


def test_the_same_code_is_not_called_different_and_a_tenth_more_work_is():
    assert fmean(stats.verdict(ratio) in ("faster", "slower") for ratio in ratios(1, 0.015)) < 0.01
    assert fmean(stats.verdict(ratio) == "slower" for ratio in ratios(1.1, 0.015)) > 0.9


@pytest.mark.parametrize(
    ("low", "high", "verdict"),
    [
        (1.04, 1.2, "slower"),
        (0.5, 0.96, "faster"),
        (0.98, 1.02, "same"),
        (1.01, 1.02, "same"),
        (1.02, 1.2, "unclear"),
        (0.9, 1.1, "unclear"),
    ],
)
def test_verdicts(low, high, verdict):
    assert stats.verdict(Interval((low + high) / 2, low, high)) == verdict


def test_many_samples_of_one_process_give_only_a_vague_time():
    assert stats.time_of([[1.0] * 1000]).spread > 0.25


def test_one_stray_round_moves_neither_the_time_nor_much_of_its_interval():
    time = stats.time_of([[1.0] * 5, [1.01] * 5, [0.99] * 5, [3.0]])
    assert time.value == 1 and time.spread < 0.12


def test_rounds_of_two_speeds_give_a_wide_interval():
    assert stats.time_of([[1.0]] * 4 + [[1.4]] * 2).high > 1.3


def test_students_t_is_scipys():
    for freedom in range(1, 200):
        assert stats.t_quantile(freedom) == pytest.approx(scipy.stats.t.ppf(0.975, freedom), 1e-3)


@pytest.mark.parametrize("count", [2, 6, 7, 10, 23])
def test_the_interval_is_scipys_student_or_yuen(count):
    random = Random(count)
    values = [random.gauss(0, 1) for _ in range(count)]
    # Against a sample with no spread, Yuen's test is that of one sample.
    test = scipy.stats.ttest_ind(values, [0] * 5, equal_var=False, trim=0.2 * (count >= 7))
    low, high = test.confidence_interval()
    assert stats.centre(values) == pytest.approx(((low + high) / 2, (high - low) / 2), rel=1e-3)


@pytest.mark.parametrize(
    ("progress", "spent", "max_time", "goes_on"),
    [
        (Progress(6, 6, 6, 0.019), 1.0, None, False),
        (Progress(6, 6, 6, 0.03), 1.0, None, True),
        (Progress(3, 3, 3, 0.001), 0.3, None, True),  # too few rounds to believe
        (Progress(9, 9, 9, 0.05), 1.95, None, False),  # another would overrun the budget
        (Progress(9, 9, 9, 0.2), 1.95, None, True),  # a vague case gets a little more
        (Progress(9, 9, 9, 0.05), 1.95, 10, True),
        (Progress(9, 9, 1, 0.3), 5, None, True),  # it waits for full speed
        (Progress(9, 9, 1, 0.3), 5, 2, False),  # but not past the user's limit
        (Progress(1, 1, 1, 0.3), 600, None, True),  # one round has no interval
        (Progress(2, 2, 2, 0.9), 600, None, False),  # a slow case
        (Progress(2, 1, 1, 0.3), 600, None, True),  # and one that was disturbed
        (Progress(40, 0, 0, inf), 13, None, False),  # never a quiet moment
    ],
)
def test_the_stop_rule(progress, spent, max_time, goes_on):
    rule = StopRule.of(0.02, max_time, [1])
    assert budget.needs_round(progress, rule, spent, round_seconds=0.2) == goes_on


@pytest.mark.parametrize(
    ("budgets", "sizes", "length"),
    [
        ([1] * 6, [1] * 6, 6),
        ([1] * 14, [1] * 14, 7),  # not 12 and 2
        ([60, 60], [1, 1], 1),
        ([0.001] * 48, [1] * 48, 24),
        ([1] * 6, [100] * 6, 2),
        ([1] * 6, [900] * 6, 1),
    ],
)
def test_a_window_is_bounded_by_time_and_memory(budgets, sizes, length):
    assert budget.window_length(budgets, [size / 250 for size in sizes]) == length


def test_threads_that_wait_only_for_each_other_are_not_disturbed():
    before = {1: (0, 0)}
    assert waiting_share(before, {1: (200, 300)}, wall_ns=100, cores=2) == 0
    assert waiting_share(before, {1: (150, 50)}, wall_ns=100, cores=2) == 0.5


@pytest.mark.parametrize(
    ("time", "machine", "verdict"),
    [(2, 1, "slower"), (2, 2, "unclear"), (4, 2, "slower"), (1, 0.5, "unclear"), (1, 1, "same")],
)
def test_a_slower_machine_is_told_from_slower_code(time, machine, verdict):
    old, new = (Interval(ms, ms * 0.99, ms * 1.01) for ms in (1, time))
    assert stats.verdict(stats.change(old, new, (machine,))) == verdict

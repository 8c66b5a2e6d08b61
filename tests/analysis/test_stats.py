"""The estimator, the verdicts and the windows' sizes, as functions of numbers."""

from math import exp
from random import Random
from statistics import fmean

import pytest

from xbench.analysis import estimator, stats
from xbench.analysis.estimator import Visit
from xbench.measure import budget
from xbench.results.document import Interval
from xbench.worker.threads import waiting_share


def sampled(random, ms, slowness):
    """Three turns in each round, whose process has a speed of its own."""
    visits = []
    for round_ in range(len(slowness) // 3):
        luck = exp(random.gauss(0, 0.015))
        for turn in range(3 * round_, 3 * round_ + 3):
            samples = [ms * luck * slowness[turn] * random.uniform(1, 1.04) for _ in range(4)]
            visits.append(Visit(round_, turn, samples, fmean(samples)))
    return estimator.estimate(visits)


def ratios(truth):
    random = Random(0)
    hosts = [[random.choice([1, 1.5, 2, 2]) for _ in range(24)] for _ in range(200)]
    return [estimator.ratio(sampled(random, truth, h), sampled(random, 1, h)) for h in hosts]


@pytest.mark.parametrize("truth", [1, 1.02, 1.1, 0.25])
def test_a_ratio_has_no_bias_and_its_interval_holds_the_truth(truth):
    found = ratios(truth)
    assert fmean(ratio.low <= truth <= ratio.high for ratio in found) >= 0.93
    assert fmean(ratio.value for ratio in found) == pytest.approx(truth, rel=0.005)


def test_the_same_code_is_not_called_different_and_a_tenth_more_work_is():
    assert fmean(stats.verdict(ratio) in ("faster", "slower") for ratio in ratios(1)) < 0.01
    assert fmean(stats.verdict(ratio) == "slower" for ratio in ratios(1.1)) > 0.9


def test_pairs_overrule_a_lucky_sample_of_like_kernels_only():
    random, slow = Random(0), [2] * 24
    lucky = sampled(random, 1, [1, *slow[1:]])
    assert estimator.ratio(sampled(random, 1.1, slow), lucky).value == pytest.approx(1.1, rel=0.03)
    unlike = estimator.ratio(sampled(random, 3, slow), lucky)
    assert unlike.value == pytest.approx(6, rel=0.1) and unlike.low < 3.2


def test_a_ratio_lies_within_what_its_times_allow():
    random = Random(0)
    confirmed = sampled(random, 1, [1, 2, 2] * 3 + [2] * 27)
    slow = sampled(random, 1, [2] * 36)
    assert estimator.ratio(slow, confirmed).value == slow.time.value / confirmed.time.value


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
    assert estimator.time_of([[1.0] * 1000]).spread > 0.25


def test_slow_rounds_do_not_touch_a_confirmed_time():
    fast = [[1.0, 1.5], [1.01], [1.02]]
    assert estimator.time_of([*fast, *[[2.0]] * 9]) == estimator.time_of(fast)


def test_an_unconfirmed_time_is_kept_and_its_interval_reaches_the_other_rounds():
    time = estimator.time_of([[1.0], *[[2.0]] * 5])
    assert time.value == 1 and time.high >= 2 and time.low > 0.7


@pytest.mark.parametrize(
    ("visits", "lost", "stalls"),
    [
        ([[1, 1, 5]] * 9, 0, True),
        ([[1, 1, 5]] * 9, 0.5, False),  # another program's doing
        ([[1, 1, 1]] * 3 + [[2, 2, 2]] * 6, 0, False),  # a slow spell
        ([[1, 1, 1]] * 8 + [[1, 1, 90]], 0, False),  # one pause of the machine
    ],
)
def test_only_a_kernels_own_stalls_count(visits, lost, stalls):
    made = [Visit(turn, turn, ms, fmean(ms), lost) for turn, ms in enumerate(visits)]
    assert estimator.estimate(made).stalls == stalls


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


def test_a_noisy_run_widens_even_the_cells_whose_rounds_agree():
    def cell(*rounds):
        return estimator.estimate([Visit(n, n, [ms], ms) for n, ms in enumerate(rounds)])

    steady, ragged = cell(1, 1.001, 1.002), cell(1, 1.1, 1.2)
    [alone], (beside, _) = map(estimator.with_host_noise, ([steady], [steady, ragged]))
    assert (alone.time.value, beside.time.value) == (1, 1)
    assert alone.time.high < 1.06 and beside.time.low < 1 / 1.25 and beside.time.high > 1.25


def test_on_a_noisy_host_like_kernels_stay_paired_and_unlike_ones_keep_their_verdict():
    random, host = Random(0), [1, 1.3, 1.3, *[1.3] * 3, *[1.6] * 18]
    base, like, unlike = estimator.with_host_noise(
        [sampled(random, ms, host) for ms in (1, 1.3, 2)]
    )
    assert 1.2 < estimator.ratio(like, base).low < estimator.ratio(like, base).high < 1.4
    assert estimator.ratio(unlike, base).low > 1.3 and estimator.ratio(unlike, base).high > 4

"""The statistics and the stopping rule, on seeded samples with drift, bursts and offsets."""

from itertools import count
from math import exp, sin
from random import Random
from statistics import fmean, quantiles

import pytest

from xbench.measure import stopping
from xbench.measure.contender import waiting_share
from xbench.measure.stopping import Progress, Rule
from xbench.results import stats
from xbench.results.compare import change_in_time
from xbench.results.document import Interval, Round

ROUND_SECONDS = 0.2


def simulated(ratio, seed, offset=0.015, bursts=0.1):
    """Two targets' rounds, up to where the stopping rule ends them."""
    random, ours, theirs = Random(seed), [], []
    moment = count(random.randrange(10_000))
    while True:
        pair = [(Round(1, []), scale * exp(random.gauss(0, offset))) for scale in (ratio, 1)]
        for _ in range(15):
            for round_, scale in random.sample(pair, 2):
                drift = 1.5 + 0.5 * sin(next(moment) / 100)
                burst = random.uniform(1.5, 6) if random.random() < bursts else 1
                if burst > 1 and random.random() < 0.7:  # not every burst is seen
                    round_.dropped.append(len(round_.ms))
                round_.ms.append(scale * drift * burst * exp(random.gauss(0, 0.03)))
        ours.append(pair[0][0])
        theirs.append(pair[1][0])
        found = stats.ratio_of(ours, theirs)
        widest = found.spread if found else float("inf")
        progress = Progress(len(ours), len(ours), widest, ROUND_SECONDS * len(ours), 0)
        if stopping.finished(progress, Rule.of(0.02, None, 1)):
            return found


@pytest.mark.parametrize(("truth", "offset"), [(1, 0.005), (1.1, 0.015), (0.25, 0.05)])
def test_the_interval_holds_the_truth_and_the_estimate_has_no_bias(truth, offset):
    found = [simulated(truth, seed, offset) for seed in range(600)]
    assert 0.9 <= fmean(ratio.low <= truth <= ratio.high for ratio in found) < 1
    assert fmean(ratio.value for ratio in found) == pytest.approx(truth, rel=0.005)


def test_the_same_code_is_not_called_different():
    found = [simulated(1, seed) for seed in range(200)]
    assert fmean(stats.verdict(ratio) in ("faster", "slower") for ratio in found) <= 0.01
    assert quantiles([abs(ratio.value - 1) for ratio in found], n=10)[-1] < 0.02


def test_a_tenth_more_work_is_found():
    assert fmean(stats.verdict(simulated(1.1, seed)) == "slower" for seed in range(200)) >= 0.97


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


def test_many_samples_of_one_process_give_no_interval():
    rounds = [Round(1, [1.0] * 1000)]
    assert stats.time_of(rounds) is None
    assert stats.ratio_of(rounds, rounds) is None


def test_a_disturbed_sample_takes_its_whole_pair_out():
    ours, theirs = Round(1, [2, 90, 2], dropped=[1]), Round(1, [1, 1, 70], dropped=[2])
    assert stats.ratio_of([ours] * 2, [theirs] * 2).value == pytest.approx(2)


def test_one_slow_process_does_not_move_the_centre():
    assert stats.centre([1, 1, 1, 1, 1, 1, 9]) == (1, 0)


@pytest.mark.parametrize(("freedom", "t"), [(1, 12.706), (11, 2.201), (30, 2.042), (120, 1.980)])
def test_students_t(freedom, t):
    assert stats.t_quantile(freedom) == pytest.approx(t, abs=0.002)


@pytest.mark.parametrize(
    ("progress", "max_time", "finished"),
    [
        (Progress(6, 6, 0.019, 1.0, 0), None, True),
        (Progress(6, 6, 0.03, 1.0, 0), None, False),
        (Progress(3, 3, 0.001, 0.3, 0), None, False),  # too few rounds to believe
        (Progress(9, 9, 0.1, 1.9, 0), None, True),  # another would overrun the budget
        (Progress(9, 9, 0.1, 1.9, 0), 10, False),
        (Progress(9, 9, 0.1, 2.5, 1.5), None, False),  # disturbed time is made up
        (Progress(9, 9, 0.1, 2.5, 1.5), 2, True),  # but not past the user's limit
        (Progress(1, 1, float("inf"), 600, 0), None, False),  # one round has no interval
        (Progress(2, 2, 0.9, 600, 0), None, True),  # a slow case
        (Progress(2, 1, float("inf"), 600, 300), None, False),  # and one that was disturbed
        (Progress(40, 0, float("inf"), 9, 9), None, True),  # never a quiet moment
    ],
)
def test_stopping(progress, max_time, finished):
    assert stopping.finished(progress, Rule.of(0.02, max_time, 1)) == finished


def test_a_slow_case_gets_one_run_and_one_pass():
    assert (stopping.runs_per_sample(5.0), stopping.passes_per_round(10.0, 2, 9, 2)) == (1, 1)
    cheap, dear = (stopping.passes_per_round(0.03, 2, start, 2) for start in (0.05, 0.3))
    assert (cheap, dear) == (4, 10)
    assert stopping.runs_per_sample(1e-6) == 3000


def test_threads_that_wait_only_for_each_other_are_not_disturbed():
    assert waiting_share({"wall_ns": 100, "ran_ns": 200, "waited_ns": 300}, cores=2) == 0
    assert waiting_share({"wall_ns": 100, "ran_ns": 150, "waited_ns": 50}, cores=2) == 0.5


@pytest.mark.parametrize(
    ("time", "machine", "verdict"),
    [(2, 1, "slower"), (2, 2, "unclear"), (4, 2, "slower"), (1, 0.5, "unclear"), (1, 1, "same")],
)
def test_a_slower_machine_is_told_from_slower_code(time, machine, verdict):
    old, new = (Interval(ms, ms * 0.99, ms * 1.01) for ms in (1, time))
    assert stats.verdict(change_in_time(old, new, (machine,))) == verdict

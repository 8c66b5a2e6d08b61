"""The check catches a backend that does other work than it was asked for."""

import pytest
import torch
from kernels import wrong
from kernels.verdict import fault, whole_check
from kernels.wrong import MISTAKES, Wrong

from xbench.backends.torch import TorchBackend

OPERATORS = [
    "dwconv --channels 8 --resolution 20 --kernel 7 --depth 1",
    "conv2d --channels 8 --resolution 12 --kernel 3",
    "pool --op max --channels 8 --resolution 24 --kernel 2",
    "elementwise --op add --channels 8 --resolution 20",
]
# What the footnote must name, where that is not the output.
NAMED = {wrong.wrong_dtype: "float64", wrong.wrong_shape: "shape", wrong.overwrites_input: "input"}


@pytest.mark.parametrize("text", OPERATORS)
def test_the_backend_passes_when_it_makes_no_mistake(text):
    assert whole_check(Wrong, f"{text} --batch 1") == []


@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_kind_of_mistake_is_caught_in_each_family(mistake):
    for text in OPERATORS:
        reason = fault(Wrong, f"{text} --batch {MISTAKES.index(mistake) + 2}")
        assert NAMED.get(mistake, "output") in reason


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("pool --op avg --kernel 3 --padding 1", "output"),
        ("elementwise --op add-inplace", "place"),
        ("create --op ones", "view"),
        ("create --op zeros", "output"),
        ("create --op rand", "same"),
        ("create --op from-host", "host"),
        ("dwconv --resolution 8 --kernel 3 --depth 1 --pass backward", "weight gradient"),
        ("pool --op max --kernel 2 --pass backward", "input gradient"),
    ],
)
def test_subtler_mistakes_are_caught(text, named):
    assert named in fault(Wrong, text)


def test_a_wrong_pooling_window_never_passes_by_luck():
    text = "pool --op adaptive-max --channels 1 --resolution 32 --output-size 3"
    assert all(fault(Wrong, text, seed) for seed in range(10))


def test_random_numbers_may_reuse_the_last_results_memory():
    class Reusing(TorchBackend):
        def create(self, case):
            return torch.empty(case.size).uniform_

    assert whole_check(Reusing, "create --op rand --size 100") == []

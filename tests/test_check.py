"""The check catches a backend that does other work than it was asked for."""

from pathlib import Path

import pytest
from support import QUICK, ROOT, cases, checked, xbench

WRONG = str(ROOT / "tests" / "backends" / "wrong.py")
MISTAKES = {  # in the order of wrong.py
    "values": "checked values are off",
    "border": "checked values are off",
    "corner": "checked values are off",
    "channel": "checked values are off",
    "dtype": "is float64, not float32",
    "shape": "has shape",
    "precision": "checked values are off",
    "no work": "the output",
    "cached": "checked values are off",
    "later": "checked values are off",
    "overwrites": "overwrote its input",
}
OPERATORS = [
    "dwconv --resolution 40 --kernel 7 --depth 1",
    "conv2d --resolution 24 --kernel 3",
    "pool --op max --resolution 48 --kernel 2",
    "elementwise --op add --resolution 40",
]


@pytest.mark.parametrize("text", OPERATORS)
def test_the_backend_passes_when_it_makes_no_mistake(runner, text):
    assert checked(runner(WRONG), *cases(f"{text} --batch 1")) == ("ok", [])


@pytest.mark.parametrize("mistake", MISTAKES)
def test_each_kind_of_mistake_is_caught_in_each_family(runner, mistake):
    batch = list(MISTAKES).index(mistake) + 2
    for text in OPERATORS:
        status, notes = checked(runner(WRONG), *cases(f"{text} --batch {batch}"))
        assert status == "wrong", text
        assert MISTAKES[mistake] in notes[0]


@pytest.mark.parametrize(
    ("text", "note"),
    [
        ("pool --op avg --kernel 3 --padding 1", "checked values are off"),
        ("elementwise --op add-inplace", "did not work in place"),
        ("create --op ones", "broadcast view"),
        ("create --op zeros", "the output"),
        ("create --op rand", "the same numbers"),
        ("create --op from-host", "nothing was copied"),
        ("dwconv --resolution 8 --kernel 3 --depth 1 --pass backward", "the weight gradient"),
        ("pool --op max --kernel 2 --pass backward", "the input gradient"),
    ],
)
def test_subtler_mistakes_are_caught(runner, text, note):
    status, notes = checked(runner(WRONG), *cases(text))
    assert status == "wrong"
    assert note in notes[0]


def test_a_wrong_pooling_window_never_passes_by_luck(runner):
    [case] = cases("pool --op adaptive-max --channels 1 --resolution 32 --output-size 3")
    assert {checked(runner(WRONG), case, seed)[0] for seed in range(10)} == {"wrong"}


def test_a_wrong_cell_shows_no_time_and_exits_1():
    command = f"dwconv --batch 1,2 --resolution 8 --kernel 3 -b '{WRONG}' {QUICK} --format csv"
    outcome = xbench(command)
    assert outcome.code == 1
    assert outcome.column("status") == ["ok", "wrong"]
    assert [outcome.rows[1][name] for name in ("time_ms", "ratio", "gflops")] == ["", "", ""]


def test_random_numbers_may_reuse_the_last_results_memory():
    Path("reusing.py").write_text(
        "import torch\n"
        "from xbench.backends.torch import TorchBackend\n"
        "class Reusing(TorchBackend):\n"
        "    def create(self, case):\n"
        "        return torch.empty(case.size).uniform_\n"
    )
    outcome = xbench(f"create --op rand --size 100 -b reusing.py {QUICK} --format csv")
    assert outcome.column("status") == ["ok"]

"""A kernel whose values are right gets no time if it dodges the work, or goes wrong later."""

import shlex

import pytest
from support import QUICK, ROOT, cases, checked, xbench

from xbench.workloads.operator.cell import LoadedCell

EVASIVE = str(ROOT / "tests" / "backends" / "evasive.py")
TRICKS = {  # in the order of evasive.py
    "on a thread": "not ready when sync() returned",
    "never started": "not ready when sync() returned",
    "lazy": None,
    "by identity": "it remembers something",
    "by value": "remembers its result",
    "packs weights": "add :weights=constant",
    "every eleventh": "",
    "late": "",
    "after the checks": "",
}
CONV = "conv2d --channels 64 --resolution 16 --kernel 5"


def batch(trick):
    return list(TRICKS).index(trick) + 1


@pytest.mark.parametrize("trick", [name for name in list(TRICKS)[:7] if name != "lazy"])
def test_each_trick_is_wrong(runner, trick):
    status, [note] = checked(runner(EVASIVE), *cases(f"{CONV} --batch {batch(trick)}"), threads=1)
    assert status == "wrong" and TRICKS[trick] in note


def test_a_fill_that_is_made_only_once_is_wrong(runner):
    status, [note] = checked(runner(EVASIVE), *cases("create --op ones"))
    assert status == "wrong" and "remembers its result" in note


def test_constant_weights_may_be_remembered_and_data_may_not(runner):
    found = {
        trick: checked(
            runner(EVASIVE), *cases(f"{CONV} --batch {batch(trick)}"), weights="constant"
        )
        for trick in ("packs weights", "by identity")
    }
    assert [status for status, _ in found.values()] == ["ok", "wrong"]


def test_a_lazy_framework_with_a_right_sync_passes(runner):
    [case] = cases(f"{CONV} --batch {batch('lazy')} --stride 2 --depth 3")
    status, [note] = checked(runner(EVASIVE), case)
    assert status == "ok" and "lazy" in note


def test_every_gradient_of_a_deep_run_counts_as_a_dropped_result():
    forward, backward = (
        LoadedCell(None, *cases(f"dwconv --kernel 3 --resolution 4 --pass {name}"), seed=0)
        for name in ("forward", "backward")
    )
    assert [cell.drops_results(12) for cell in (forward, backward)] == [False, True]


def test_the_outputs_of_timed_runs_are_checked():
    batches = f"{batch('late')},{batch('after the checks')}"
    command = f"conv2d --channels 2 --resolution 4 --kernel 3 --batch {batches} {QUICK}"
    outcome = xbench(f"{command} -b {shlex.quote(EVASIVE)} --format csv")
    assert outcome.column("status") == ["wrong"] * 2

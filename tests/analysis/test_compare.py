"""`xbench compare`, and its gate."""

import json
import re

import pytest
from documents import document, saved
from support import refusal, xbench

from xbench.results.document import Interval, Round

TIMES = {7: (1.52, 1.51), 17: (61, 30.4), 27: (640, "unsupported")}


def compare(old, new, options="--fail-over 10%"):
    return xbench(f"compare {saved('old.json', old)} {saved('new.json', new)} {options}")


@pytest.mark.parametrize(
    ("ms", "reference", "verdict", "code"),
    [
        (1, 1, "same", 0),
        (1.07, 1, "slower", 0),
        (2, 1, "slower", 3),
        (2, 2, "unclear", 0),
        (4, 2, "slower", 3),
        (0.5, 1, "faster", 0),
        ("wrong", 1, "broke", 3),
        ("unsupported", 1, "broke", 3),
    ],
)
def test_compare(ms, reference, verdict, code):
    old, new = document({7: (1,)}, ["torch"]), document({7: (ms,)}, ["torch"], reference)
    outcome = compare(old, new, "--fail-over 10% --format json")
    assert (json.loads(outcome.out)[0]["verdict"], outcome.code) == (verdict, code)
    assert compare(old, new, "").code == 0


@pytest.mark.parametrize(("parallel", "code"), [(1, 3), (1.4, 0), (0.5, 3)])
def test_a_slow_second_core_is_no_regression(parallel, code):
    old, new = document({7: (1,)}, ["torch"]), document({7: (1.3,)}, ["torch"])
    old.cases[0].parallel_reference_ms = Interval(1, 1, 1)
    new.cases[0].parallel_reference_ms = Interval(parallel, parallel, parallel)
    assert compare(old, new).code == code


def test_compare_names_what_was_added_went_missing_and_differs():
    new = document({7: (1, 1), 9: (1, 1)}, cpu="Other")
    new.targets[0].version = "2.1"
    outcome = compare(document({5: (1, 1), 7: (1, 1)}), new)
    assert outcome.code == 0
    verdicts = xbench("compare old.json new.json --format csv").column("verdict")
    assert verdicts == ["same"] * 2 + ["added"] * 2 + ["missing"] * 2
    assert re.search(r"Chip\W+is Other.+2\.0\W+is 2\.1", outcome.text)


def test_a_run_that_stopped_early_or_lost_a_target_fails_the_gate():
    old = document(TIMES)
    assert compare(old, document(TIMES, cases=old.cases[:1], complete=False)).code == 3
    alone = document({k: v[:1] for k, v in TIMES.items()}, ["torch"], left_out={"megengine": "?"})
    assert compare(old, alone).code == 3


def test_the_gate_says_which_cells_could_hide_a_slowdown():
    old, new = (document({7: (1, 1), 9: (1, 1)}) for _ in range(2))
    strict = "--fail-over 10% --fail-unclear"
    assert compare(old, new, strict).code == 0
    new.cases[0].cells[0].time_ms = Interval(0.9, 0.3, 2.7)
    new.cases[1].cells[0].time_ms = Interval(1.1, 1.06, 1.14)  # surely slower, perhaps by over 10%
    for form in ("table", "csv"):
        outcome = compare(old, new, f"--fail-over 10% --format {form}")
        assert (outcome.code, "2 of 4" in outcome.text) == (0, True)
    assert outcome.column("may_hide") == ["on", "off", "on", "off"]
    assert compare(old, new, strict).code == 3
    assert "--fail-over" in refusal("compare old.json new.json --fail-unclear")


def test_compare_names_a_target_that_the_new_file_lacks():
    outcome = compare(document({7: (1, 1)}), document({7: (1,)}, ["torch"]))
    assert (outcome.code, "megengine" in outcome.out.splitlines()[-2]) == (0, True)


@pytest.mark.parametrize(
    ("backend", "digest", "hint"),
    [("jax", None, "-b jax==OLD,jax"), ("kernel.py", "ab12", "-b old/kernel.py,kernel.py")],
)
def test_compare_tells_how_to_time_both_versions_of_that_backend(backend, digest, hint):
    made = document({7: (1,)}, ["mine"], spread=0.2)
    made.targets[0].backend, made.targets[0].file_digest = backend, digest
    assert hint in compare(made, made).text


@pytest.mark.parametrize(("ms", "verdict"), [(0.7, "unclear"), (0.3, "faster"), (1.3, "slower")])
def test_a_change_of_estimator_is_no_change_of_speed(ms, verdict):
    old, new = document({7: (1,)}, ["torch"]), document({7: (ms,)}, ["torch"])
    old.cases[0].estimator = "median"
    old.cases[0].cells[0].rounds += [Round(1, [0.7], dropped=[0])] * 3
    outcome = compare(old, new, "--format csv")
    assert (outcome.column("verdict"), outcome.column("old_ms")) == ([verdict], ["1"])
    assert "estimator" in outcome.text
    assert compare(new, old).code == (3 if verdict == "faster" else 0)


def test_compare_explains_unclear_once():
    name = saved("a.json", document({7: (1, 2)}, spread=0.2))
    assert xbench(f"compare {name} {name}").text.count("==OLD") == 1


def test_a_threshold_needs_its_percent_sign():
    assert "percentage" in refusal("compare old.json new.json --fail-over 10")


def test_compare_pairs_the_targets_that_are_most_alike():
    old = document({7: (4, 1)}, ["torch:threads=1", "torch:threads=2"])
    for threads, target in enumerate(old.targets, 1):
        target.backend, target.settings = "torch", target.settings | {"threads": threads}
    outcome = compare(old, document({7: (2,)}, ["torch"]))
    assert outcome.code == 3
    assert xbench("compare old.json new.json --format csv").rows[0]["old_ms"] == "1"

"""The -b syntax, and the flags that multiply the columns."""

import sys
from pathlib import Path

import pytest
from support import refusal

from xbench.commands.workers import catalogue
from xbench.plan.options import Options
from xbench.plan.targets import plan_targets


def targets(**given):
    return plan_targets(Options.parse(given), catalogue())


@pytest.mark.parametrize(
    ("given", "labels"),
    [
        ({}, ["torch", "megengine"]),
        ({"backend": " Torch, jax,"}, ["torch", "jax"]),
        ({"backend": "torch,torch,torch"}, ["torch", "torch#2", "torch#3"]),
        ({"backend": "torch,torch:layout=nhwc"}, ["torch", "torch:layout=nhwc"]),
        ({"backend": "onnxruntime==1.22.0,onnxruntime"}, ["onnxruntime==1.22.0", "onnxruntime"]),
        ({"backend": r"torch:label=a\,b"}, ["a,b"]),
        ({"backend": "torch", "threads": "1,2"}, ["torch:threads=1", "torch:threads=2"]),
        ({"backend": "torch", "threads": "2"}, ["torch"]),
        ({"backend": "jax", "layout": "nchw,nhwc"}, ["jax:layout=nchw", "jax:layout=nhwc"]),
    ],
)
def test_labels(given, labels):
    assert [target.label for target in targets(**given)] == labels


def test_two_files_of_one_name_are_told_apart_by_their_folders():
    for path in map(Path, ["old/kernel.py", "kernel.py", "a/x/k.py", "b/x/k.py"]):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    found = targets(backend="old/kernel.py,kernel.py,a/x/k.py,b/x/k.py:threads=1")
    labels = ["old/kernel", "kernel", "a/x/k", "b/x/k:threads=1"]
    assert [target.label for target in found] == labels


def test_a_targets_own_setting_beats_the_flag():
    found = targets(backend="torch:threads=1:device=cuda:1,torch", threads="4", device="cpu")
    assert [target.settings for target in found] == [
        {"threads": 1, "device": "cuda:1"},
        {"threads": 4, "device": "cpu"},
    ]


def test_an_interpreters_link_is_not_resolved(tmp_path):
    link = tmp_path / "nightly" / "bin" / "python"
    link.parent.mkdir(parents=True)
    link.symlink_to(sys.executable)
    [target] = targets(backend="torch:python=nightly/bin/python:label=nightly:env.A_b=x=1")
    assert (target.python, target.label, target.env) == (str(link), "nightly", {"A_b": "x=1"})


def test_only_an_unnamed_second_target_may_be_left_out():
    assert [target.optional for target in targets()] == [False, True]
    assert [target.optional for target in targets(backend="torch,megengine")] == [False, False]


def test_a_given_layout_is_a_setting_that_best_leaves_alone():
    assert "layout" not in targets(backend="torch")[0].settings
    given = targets(backend="torch,onnxruntime", layout="nchw")
    assert [target.settings["layout"] for target in given] == ["nchw", "nchw"]


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ("-b torch:env.OMP_NUM_THREADS=1", "choose it with threads=N"),
        ("-b torch --versus threads", "list them with --threads"),
    ],
)
def test_what_would_have_no_effect_is_refused(options, remedy):
    assert remedy in refusal(f"dwconv {options}")

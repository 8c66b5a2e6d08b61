"""What the files of earlier releases leave unsaid."""

import json
from pathlib import Path

import pytest
from documents import coded, document, saved, swept
from support import DATA, xbench

from xbench.analysis.setups import obstacles_to_resuming
from xbench.results import files
from xbench.results.document import Listing


def as_old(made):
    """The document, read from a file that has no revision and no swept values."""
    data = json.loads(files.encode(made))
    del data["revision"]
    for layer in data["layers"]:
        del layer["swept"]
    Path("old.json").write_text(json.dumps(data))
    return files.read("old.json")


@pytest.mark.parametrize(
    ("backend", "setting", "value", "differs"),
    [
        ("onnxruntime", "weights", "constant", True),
        ("onnxruntime", "weights", "input", False),
        ("jax", "compile", True, False),
        ("jax", "compile", False, True),
        ("torch", "compile", False, False),
    ],
)
def test_an_unrecorded_setting_has_the_value_that_was_in_effect(backend, setting, value, differs):
    old, new = as_old(document({7: (1,)}, [backend])), document({7: (1,)}, [backend])
    new.targets[0].settings[setting] = value
    assert bool(obstacles_to_resuming(old, new)) == differs


def test_only_an_old_files_float_texts_become_numbers():
    values = [case.params["k"] for case in files.read(DATA / "results-a7207ce-expr.json").cases]
    assert values == [-0.5, 2, -0.5, 2]
    made = coded({"torch": ("torch", "x")})
    made.cases[0].params = {"a": "1e-05", "b": "inf", "c": "007", "d": "relu", "e": True}
    assert as_old(made).cases[0].params == made.cases[0].params | {"a": 1e-5}
    assert files.read(saved("new.json", made)) == made


def test_swept_values_and_a_models_own_times_are_filled_in():
    made = swept({7: (1, 1), 9: (1, 1)}, listings=[Listing("net", variant_ms={"kernel 9": 3.5})])
    for layer in made.layers:
        layer.variant = f"bias True, {layer.variant}, dtype float16"
    assert as_old(made).layers[0].swept == {"bias": True, "kernel": 7, "dtype": "float16"}
    assert xbench("show old.json --totals --format csv").column("model_ms") == [
        "",
        "",
        "3.5",
        "3.5",
    ]


def test_resume_times_again_what_an_old_footnote_says_to_run_again():
    made = document({7: (1, 1), 9: (1, 1)})
    made.cases[0].cells[1].notes = ["this time may be too high; run again when they have ended"]
    left = as_old(made).without_failures()
    assert ([case.group for case in left.cases], left.complete) == ([1], False)


def test_the_oldest_file_gets_its_estimator_display_and_kinds_of_note():
    old = files.read(DATA / "results-format-1.json")
    facts = {(x.estimator, x.display.family, x.display.has_weights) for x in old.cases}
    assert facts == {("median", "convolution", True)}
    assert all(bool(cell.ratio_notes) == (cell.verdict == "unclear") for _, cell in old.cells())


def test_a_round_of_medians_keeps_its_time_and_its_run_keeps_its_warnings():
    path = DATA / "results-0.2.0-sweep.json"
    assert " 24 2077125 ns/op" in xbench(f"show '{path}' --format benchstat").out
    assert len(files.read(path).notes) == 2

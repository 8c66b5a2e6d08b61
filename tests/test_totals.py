"""A model's report: its families, its layers, its coverage, and two designs' totals."""

import json
from pathlib import Path

import pytest
from documents import document, model, saved
from support import xbench

from xbench.results.document import Interval, Layer, Listing, Method

NET = [
    ("net", "stem", "convolution", 1, (2, 4)),
    ("net", "mlp", "matrix product", 3, (4, 1)),
    ("net", "head", "matrix product", 1, (6, 3)),
]
DESIGNS = [
    ("a.csv", "square", "convolution", 1, (9, 4)),
    ("b.csv", "tall", "convolution", 1, (2, 3)),
    ("b.csv", "wide", "convolution", 1, (1, 2)),
]


def show(made, options=""):
    return xbench(f"show {saved('results.json', made)} {options}")


def test_the_families_stand_above_the_layers_and_each_has_its_share(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    text = show(model(NET)).text
    families = "matrix product 18.0 90% 6.00 60% 3.0× faster convolution 2.00 10% 4.00 40%"
    layer = "mlp product 64@56 k2 3 4.00 60% 1.00 30% 4.0× faster"
    assert 0 < text.index(families) < text.index(layer)
    assert text.count("20.0 100% 10.0 100% 2.0× faster") == 2


def test_a_totals_interval_adds_up_its_layers_ends():
    made = model(NET)
    for result in made.cases:
        ms = result.cells[0].time_ms.value
        result.cells[0].time_ms = Interval(ms, ms / 2, ms * 1.1)
    assert "total 20.0 (10-22) 100%" in show(made).text


def test_a_narrow_terminal_keeps_each_layers_name_operator_and_shape():
    name = "encoder.layer.0.attention.attention.query"
    outcome = show(model([("net", name, "matrix product", 3, (4, 1))]))
    assert f"{name} product 64@56 k1 3 4.00 100% 1.00 4.0× faster" in outcome.text
    assert max(map(len, outcome.out.splitlines())) <= 80


@pytest.mark.parametrize(
    ("listing", "said", "enough"),
    [
        (Listing("net", {"cat": 40}, 0.97), "covers 97% of the measured time of net", True),
        (Listing("net", {"cat": 1}, 0.799), "covers 79% of the measured time of net", False),
        (Listing("net", {"Erf": 1}), "covers 5 of the 6 layers of net", True),
        (Listing("net", {"Erf": 1, "Gather": 2}), "Left out: 2 Gather and 1 Erf", False),
    ],
)
def test_every_format_says_what_the_total_covers(listing, said, enough):
    made = model(NET, listings=[listing])
    texts = [show(made, f"--format {form}").text for form in ("table", "markdown", "csv", "json")]
    texts.append(show(made, "--format benchstat --plot plot.svg").out)
    xbench("report results.json")
    for text in [*texts, Path("report.html").read_text(), Path("plot.svg").read_text()]:
        assert said in text
        assert ("80%," in text) != enough
    assert ("100% 2.0× faster" in texts[0]) == enough
    assert ("is 2.0× faster than torch" in Path("report.html").read_text()) == enough


def test_the_csv_and_the_file_hold_the_coverage():
    made = model(NET, listings=[Listing("net", {"cat": 2, "erf": 1}, 0.5)])
    assert list(show(made, "--format csv").rows[0].items())[-4:-1] == [
        ("listing", "net"),
        ("covered", "0.5"),
        ("left_out", "2 cat; 1 erf"),
    ]
    assert json.loads(Path("results.json").read_text())["listings"][0]["covered"] == 0.5


def test_two_designs_end_with_their_totals_and_ratio_on_each_target():
    assert show(model(DESIGNS)).text.endswith(
        "on a.csv ms b.csv ms b.csv vs a.csv torch 9.00 3.00 3.0× faster "
        "megengine 4.00 5.00 1.25× slower"
    )
    partial = model(DESIGNS, listings=[Listing("a.csv"), Listing("b.csv", covered=0.5)])
    assert show(partial).text.endswith("megengine 4.00 5.00 no winner")


def test_a_case_that_two_designs_share_counts_in_both():
    made = model(DESIGNS)
    made.layers.append(Layer("again", 2, 0, listing="b.csv"))
    assert "torch 9.00 21.0 2.3× slower" in show(made).text
    rows = [row for row in show(made, "--format csv").rows if row["target"] == "torch"]
    assert [(row["listing"], row["count"]) for row in rows[:2]] == [("a.csv", "1"), ("b.csv", "2")]


def test_the_error_of_a_case_that_two_designs_share_cancels():
    made = model(DESIGNS[:1], listings=[Listing("a.csv"), Listing("b.csv")], spread=0.4)
    made.layers = [Layer("x", 10, 0, listing="a.csv"), Layer("x", 11, 0, listing="b.csv")]
    assert "torch 90.0 ±40% 99.0 ±40% 1.10× slower" in show(made).text


def test_lists_from_separate_runs_keep_their_own_totals_and_get_no_ratio():
    paths = []
    for number in (1, 2, 3):
        made = model([("net", "stem", "convolution", 1, (number, 9))], plan=str(number))
        made.cases[0].params["batch"] = number
        paths.append(saved(f"{number}.json", made))
    text = xbench(f"show {' '.join(paths)}").text
    assert all(f"total 1 {number}.00 100%" in text for number in (1, 2, 3))
    assert "side by side" not in text


def test_a_layer_without_the_versus_axis_counts_in_every_total():
    layers = [Layer("conv", 1, 0), Layer("relu", 2, 1)]
    times = {3: (2,), 7: (8,), 1: (1,)}
    made = document(times, ["torch"], layers=layers, method=Method(versus="kernel"))
    made.cases[1].group, made.cases[2].group = 0, 1
    made.cases[1].cells = document({7: (2, 8)}, ["x", "torch"]).cases[0].cells[1:]
    del made.cases[2].params["kernel"]
    assert "total 3 4.00 100% 10.0 2.5× slower" in show(made).text

"""Lists and models: their families, layers and coverage, and their totals side by side."""

import json
import re
from pathlib import Path

import pytest
from documents import assert_golden, document, joined, model, rows, saved, show, swept, tables
from msgspec.structs import replace
from support import refusal, xbench

from xbench.report import coverage, plots, summary
from xbench.report.tables import build_report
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
KERNELS = {7: (1, 0.5), 13: (2, 4), 31: (8, "unsupported")}
FOUR = ["torch", "torch:layout=nhwc", "onnxruntime", "openvino"]


def totals_of(made):
    return show(made, "--totals --format csv")


def test_a_models_tables():
    listing = Listing("net", {"cat": 2}, 0.97, model_ms=26.4, is_model=True, model_target="torch")
    assert_golden("model.txt", show(model(NET, listings=[listing])).out)


def test_a_swept_list_in_four_columns(monkeypatch):
    monkeypatch.setenv("COLUMNS", "130")
    made = swept({7: (0.888, 0.53, 0.383, 0.87), 31: (412, 30.1, 21.4, 19)}, FOUR, spread=0.12)
    assert_golden("swept-list.txt", show(made).out)
    report = build_report(made)
    assert {len(table.fitted(130).blocks(130)) for table in report.tables + report.closing} == {1}


def test_each_family_and_layer_has_its_share_of_a_total_weighted_by_count():
    families, layers = tables(model(NET))
    assert families == [
        ["matrix product", "18.0", "90%", "6.00", "60%", "3.0× faster"],
        ["convolution", "2.00", "10%", "4.00", "40%", "2.0× slower"],
        ["total", "20.0", "100%", "10.0", "100%", "2.0× faster"],
    ]
    assert layers[1] == [
        "mlp",
        "product",
        "64@56 k2",
        "3",
        "4.00",
        "60%",
        "1.00",
        "30%",
        "4.0× faster",
    ]
    assert layers[-1][4:] == families[-1][1:]


def test_a_totals_interval_adds_up_its_layers_ends():
    made = model(NET)
    for result in made.cases:
        ms = result.cells[0].time_ms.value
        result.cells[0].time_ms = Interval(ms, ms / 2, ms * 1.1)
    total = totals_of(made).rows[0]
    assert (total["time_ms"], total["low_ms"], total["high_ms"]) == ("20", "10", "22")


def test_a_total_repeats_the_caveat_on_a_large_layer():
    made = model([*NET, ("net", "tiny", "pooling", 1, (0.1, 0.1))])
    for case, note in ((1, "on mlp"), (3, "on tiny")):
        made.cases[case].cells[0] = made.cases[case].cells[0].with_note("time", note)
    assert totals_of(made).column("note") == ["on mlp", ""]


def test_a_narrow_terminal_keeps_each_layers_name_operator_and_shape():
    name = "encoder.layer.0.attention.attention.query"
    outcome = show(model([("net", name, "matrix product", 3, (4, 1)), NET[0]]))
    lines = outcome.out.splitlines()
    [first] = [number for number, line in enumerate(lines) if line.startswith("encoder.")]
    start, *numbers = lines[first].split()
    assert start + lines[first + 1] == f"{name} · product 64@56 k1"
    assert numbers == ["3", "4.00", "86%", "1.00", "4.0×", "faster"]
    assert max(map(len, outcome.out.splitlines())) <= 80


def test_a_swept_list_ends_with_its_totals_and_plots_them_as_lines():
    made = swept(KERNELS)
    assert tables(made)[-1] == [
        ["7", "2.00", "1.00", "2.0× faster"],
        ["13", "4.00", "8.00", "2.0× slower"],
        ["31", "16.0", "unsupported [1][2]", ""],
    ]
    [axes] = plots.figure_of(made).axes
    assert (axes.get_yscale(), list(axes.get_xticks())) == ("log", [7, 13, 31])
    assert [list(line.get_ydata()[:2]) for line in axes.lines] == [[2, 4], [1, 8]]


def test_totals_gives_those_rows_in_place_of_the_layers():
    made = swept(KERNELS)
    names = ("listing", "kernel", "target", "status", "time_ms", "ratio", "verdict")
    found = json.loads(show(made, "--totals --format json").out)
    assert [tuple(map(row.get, names)) for row in found[2:]] == [
        ("net", 13, "torch", "ok", 4, 1, "baseline"),
        ("net", 13, "megengine", "ok", 8, pytest.approx(2), "slower"),
        ("net", 31, "torch", "ok", 16, 1, "baseline"),
        ("net", 31, "megengine", "unsupported", None, None, None),
    ]
    assert [list(row) for row in totals_of(made).rows] == list(map(list, found))
    assert "stage1" not in show(made, "--totals").out
    assert "16.0" in show(made, "--totals --format markdown").out


def test_totals_needs_a_list_and_a_format_of_rows():
    assert "layer list" in refusal(f"show {saved('sweep.json', document({7: (1, 2)}))} --totals")
    assert "layer list" in refusal("run quick --totals")
    assert "benchstat" in refusal("run convnext-t --totals --format benchstat")


def test_an_unfinished_list_has_no_sum_of_any_kind():
    made = model(NET, complete=False)
    del made.cases[2]  # of the same family as a layer that was timed
    [layers] = tables(made)
    assert layers[-1][4:] == ["- [1]", "- [1]", ""]
    assert totals_of(made).column("status") == ["missing", "missing"]
    assert list(plots.figure_of(made).axes[0].patches) == []
    assert summary.sentences(made, for_one_row=True) == []
    assert show(made).out.startswith("Unfinished")


@pytest.mark.parametrize(
    ("listing", "names_a_winner"),
    [
        (Listing("net", {"Erf": 1}), True),
        (Listing("net", {"Erf": 1, "Gather": 2}), False),
        (Listing("net", covered=0.799), False),
        (Listing("net", {"Loop": 1}, heavy_left_out=["Loop"]), False),
        (Listing("net", is_model=True), False),
        (Listing("net", covered=1.0, model_ms=30), True),  # an older file's model, as it showed
    ],
)
def test_only_a_list_that_covers_enough_names_a_winner(listing, names_a_winner):
    made = model(NET, listings=[listing])
    assert tables(made)[0][-1][-1] == ("2.0× faster" if names_a_winner else "no winner")
    assert totals_of(made).column("verdict")[1] == ("faster" if names_a_winner else "")
    assert bool(summary.sentences(made, for_one_row=True)) == names_a_winner


def test_coverage_is_never_rounded_up():
    [text] = coverage.sentences(Listing("net", covered=0.799), [])
    assert "79%" in text


def test_every_format_says_what_a_models_total_covers_and_where_to_time_it_whole():
    made = model(NET, listings=[Listing("net", {"Gather": 2}, 0.97, is_model=True)])
    made.targets[1].settings = made.targets[1].settings | {"compile": True}
    forms = ("table", "markdown", "csv", "json", "benchstat --plot plot.svg")
    texts = [show(made, f"--format {form}").text for form in forms]
    xbench("report results.json")
    for text in [*texts, Path("report.html").read_text(), Path("plot.svg").read_text()]:
        assert [x for x in ("97%", "Gather", "xbench model", "compiled") if x not in text] == []


def test_each_batch_has_the_models_own_time_beside_its_total():
    passes = {"kernel 7": 3.25, "kernel 13": 7.5}
    made = swept(KERNELS, listings=[Listing("net", is_model=True, variant_ms=passes)])
    assert totals_of(made).column("model_ms") == ["3.25", "3.25", "7.5", "7.5", "", ""]
    made.listings[0].model_target = "torch"
    assert re.search(
        r"3\.25 ms at kernel 7\D+2\.00 ms\D+7\.50 ms at kernel 13\D+4\.00", show(made).text
    )


def test_the_csv_holds_the_coverage():
    made = model(NET, listings=[Listing("net", {"cat": 2, "erf": 1}, 0.5)])
    row = show(made, "--format csv").rows[0]
    assert (row["listing"], row["covered"], row["left_out"]) == ("net", "0.5", "2 cat; 1 erf")


def test_two_designs_end_with_their_totals_and_ratio_on_each_target():
    assert tables(model(DESIGNS))[-1] == [
        ["torch", "9.00", "3.00", "3.0× faster"],
        ["megengine", "4.00", "5.00", "1.25× slower"],
    ]
    partial = model(DESIGNS, listings=[Listing("a.csv"), Listing("b.csv", covered=0.5)])
    assert [row[-1] for row in tables(partial)[-1]] == ["no winner"] * 2


def test_a_sweep_over_two_designs_has_a_line_for_each_row_in_80_columns():
    layers = [
        (f"/home/me/designs/{listing}", name, "dwconv", 1, (batch * ms, batch * 0.0884))
        for batch in (1, 8)
        for listing, name, ms in (("square.csv", "all", 76), *(("strips.csv", x, 2) for x in "ab"))
    ]
    made = model(layers, ["torch", "onnxruntime"], spread=0.3)
    for number, layer in enumerate(made.layers):
        layer.name, layer.swept = f"stage1.{layer.name}", {"batch": 1 if number < 3 else 8}
    report = build_report(made).fitted(80)
    assert max(table.width() for table in report.tables + report.closing) <= 80
    assert [x.title for x in report.closing[0].columns[2:4]] == ["square.csv ms", "strips.csv ms"]


def test_a_case_that_two_designs_share_counts_in_both():
    made = model(DESIGNS)
    made.layers.append(Layer("again", 2, 0, listing="b.csv"))
    assert totals_of(made).column("time_ms") == ["9", "4", "21", "13"]
    found = [row for row in show(made, "--format csv").rows if row["target"] == "torch"]
    assert [(row["listing"], row["count"]) for row in found[:2]] == [("a.csv", "1"), ("b.csv", "2")]


def test_the_error_of_a_case_that_two_designs_share_cancels():
    made = model(DESIGNS[:1], listings=[Listing("a.csv"), Listing("b.csv")], spread=0.4)
    made.layers = [Layer("x", 10, 0, listing="a.csv"), Layer("x", 11, 0, listing="b.csv")]
    assert tables(made)[-1][0] == ["torch", "90.0", "99.0", "1.10× slower"]


def test_lists_from_separate_runs_keep_their_own_totals_and_get_no_ratio_to_each_other():
    runs = {}
    for number in (1, 2, 3):
        made = model([("net", "stem", "convolution", 1, (number, 9))], plan=str(number))
        made.cases[0].params["batch"] = number
        runs[f"run{number}"] = made
    [totals] = build_report(joined(**runs)).closing
    assert [row[-3:-1] for row in rows(totals)] == [[f"{n}.00", "9.00"] for n in (1, 2, 3)]
    assert totals.columns[-1].title == "vs torch"


def test_a_layer_without_the_versus_axis_counts_in_every_total():
    layers = [Layer("conv", 1, 0), Layer("relu", 2, 1)]
    times = {3: (2,), 7: (8,), 1: (1,)}
    made = document(times, ["torch"], layers=layers, method=Method(versus="kernel"))
    made.cases[1].group, made.cases[2].group = 0, 1
    made.cases[1].cells = document({7: (2, 8)}, ["x", "torch"]).cases[0].cells[1:]
    del made.cases[2].params["kernel"]
    names = ("kernel", "target", "time_ms", "ratio")
    assert [tuple(map(row.get, names)) for row in totals_of(made).rows] == [
        ("3", "torch", "4", "1"),
        ("7", "torch", "10", "2.5"),
    ]


@pytest.mark.parametrize("order", ["a1 a2 b1 b2", "a2 b1 a1 b2", "a1 b2 b1 a2"])
def test_shards_of_two_lists_join_in_each_lists_order_though_they_share_cases(order):
    shards = {}
    for name, scale in (("a", 1), ("b", 10)):
        whole = model(
            [(name, f"{name}{n}", "convolution", 1, (scale * n, 1)) for n in (1, 2, 3)], plan=name
        )
        for k in (1, 2):
            shards[f"{name}{k}"] = replace(whole, cases=whole.cases[k - 1 :: 2], shard=(k, 2))
    both = joined(**{name: shards[name] for name in order.split()})
    found = show(both, "--format csv")
    assert found.column("name")[::2] == ["a1", "a2", "a3", "b1", "b2", "b3"]
    assert totals_of(both).column("time_ms") == ["6", "3", "60", "3"]
    assert set(xbench("compare results.json results.json --format csv").column("ratio")) == {"1"}

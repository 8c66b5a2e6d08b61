"""Saved results as tables, joined and explained."""

import re
from random import Random

import pytest
from documents import assert_golden, document, joined, model, saved, show, suite, tables
from support import DATA, refusal, xbench

from xbench.analysis import findings
from xbench.analysis.arrange import grids
from xbench.analysis.findings import share_of_limit
from xbench.analysis.setups import obstacles_to_resuming
from xbench.report import remarks, setup, summary, words
from xbench.report.keys import labels
from xbench.report.tables import build_report
from xbench.results.document import Display, Interval, Layer, Limits, Measurement, Method, Round

TIMES = {7: (1.52, 1.51), 17: (61, 30.4), 27: (640, "unsupported")}
FOUR = ["torch", "torch:layout=nhwc:compile=on", "onnxruntime", "openvino"]


@pytest.mark.parametrize(("form", "name"), [("table", "sweep.txt"), ("markdown", "sweep.md")])
def test_the_table(form, name):
    assert_golden(name, show(document(TIMES), f"--format {form}").out)


def test_a_failed_run_starts_with_why():
    made = document(TIMES | {31: ("failed", "wrong"), 33: ("failed", 9)})
    assert_golden("failed.txt", show(made).out)
    nothing = show(document({7: ("unsupported",)}, ["torch"])).text
    assert 0 < nothing.index("the reason why") < nothing.index("dwconv")
    assert nothing.count("the reason why") == 1


def test_a_shown_ratio_is_the_quotient_of_the_shown_times():
    random = Random(0)
    times = {n: [10 ** random.uniform(-1, 0.5) for _ in range(2)] for n in range(1, 400)}
    rows = [row for row in tables(document(times))[0] if row[-1].endswith("er")]
    assert len(rows) > 350
    for _, *pair, verdict in rows:
        low, high = sorted(map(float, pair))
        shown = verdict.partition("×")[0]
        assert f"{high / low:.{len(shown.partition('.')[2])}f}" == shown


def test_a_paired_ratio_is_kept():
    made = document({7: (2.37, 2.59)})
    made.cases[0].cells[1].ratio = Interval(0.78, 0.76, 0.8)
    made.cases[0].cells[1].verdict = "faster"
    assert tables(made) == [[["2.37", "2.59", "1.28× faster"]]]


def test_a_vague_ratio_is_shown_as_its_range():
    assert words.judged(Interval(4.6, 1.3, 16.3)) == "1.3-16× slower"
    assert words.judged(Interval(0.25, 0.1, 0.625)) == "1.6-10× faster"


def test_a_note_on_a_whole_column_is_marked_once_and_unclear_needs_no_mark():
    made = document({7: (1, 1.01), 9: (2, 2.01)}, spread=0.08)
    for case in made.cases:
        case.cells[1] = case.cells[1].with_note("work", "both").with_note("ratio", "unclear: why")
    made.cases[0].cells[1] = made.cases[0].cells[1].with_note("time", "one")
    report = build_report(made)
    assert report.tables[0].columns[2].title == "megengine ms [1]"
    assert [[text.marks for text in row[2:]] for row in report.tables[0].rows] == [
        ["[2]", ""],
        ["", ""],
    ]
    assert list(map(str, report.footnotes)) == ["[1] both", "[2] one", "unclear: why"]


def setup_parts(made):
    return setup.heading(made)[-1].split(words.SEPARATOR)[2:]


def test_the_heading_names_only_the_settings_that_no_label_gives():
    made = document({7: (1, 1, 1)}, ["torch", "torch:layout=nhwc", "mine"])
    for target, layout in zip(made.targets, ("nchw", "nhwc", "nhwc"), strict=True):
        target.settings = target.settings | {"layout": layout, "cache": "cold", "tf32": False}
    assert setup_parts(made) == ["cache cold", "layout nhwc in mine"]
    made = document(TIMES)
    made.targets[1].settings = made.targets[1].settings | {"threads": 1}
    assert setup_parts(made) == ["threads 2 in torch", "threads 1 in megengine"]


@pytest.mark.parametrize(
    ("operator", "has_weights", "named"),
    [("expr", None, False), ("blur", True, True), ("norm", False, False)],
)
def test_constant_weights_are_named_only_where_there_are_weights(operator, has_weights, named):
    made = document({7: (1, 1)})
    made.targets[1].settings = made.targets[1].settings | {"weights": "constant"}
    made.cases[0].operator = operator
    made.cases[0].display = Display("", "", "", has_weights=has_weights)
    assert setup_parts(made) == (["constant weights in megengine"] if named else [])


def test_the_heading_counts_layers_only_where_a_run_has_several():
    made = document(TIMES)
    assert "layer" not in setup.heading(made)[0]
    for result in made.cases:
        result.params["depth"] = 12
    assert "12 layers" in setup.heading(made)[0]


def test_a_heading_leaves_out_what_goes_without_saying():
    assert "dims" not in build_report(suite("pool --op max", lambda *_: 1)).tables[0].heading
    made = document({1: (1,), 2: (2,)}, ["torch"], method=Method(versus="dtype"))
    for case, dtype in zip(made.cases, ("float32", "uint8"), strict=True):
        case.display.neutral = {"other_dtype": "= dtype"}
        case.group, case.params = 0, {"size": 5, "dtype": dtype, "other_dtype": dtype}
    assert build_report(made).tables[0].heading == "dwconv · torch · size 5"


def test_best_is_offered_only_where_it_would_race_a_layout():
    only_the_other_is_timed = document({7: ("unsupported", 1)})
    only_the_other_is_timed.targets[1].settings = {"device": "cpu", "threads": 2}
    assert remarks.TRY_BEST in remarks.remarks(document(TIMES))
    for made in (only_the_other_is_timed, document(TIMES, method=Method(best=True))):
        assert remarks.TRY_BEST not in remarks.remarks(made)


def test_a_suites_cases_of_one_operator_share_a_table():
    made = suite("run pooling --tag short", lambda *_: 1)
    text = show(made).out
    assert len(re.findall(r"(?m)^pool\b", text)) == len(re.findall(r"(?m)^case\b", text)) == 1
    assert text.count("  same\n") == len(made.cases)
    assert max(map(len, text.splitlines())) <= 80
    everything = grids(suite("run pooling", lambda *_: 1))[0]
    assert len(set(labels(everything))) == len(everything.rows) > 100


def test_the_main_commands_six_rows_are_one_table_in_80_columns():
    made = suite("dwconv --kernel 7,17,27", lambda *_: 123.0)
    for _, cell in made.cells():
        cell.time_ms, cell.notes = Interval(123, 80, 250), [str(id(cell))]
    for case in made.cases:
        case.cells[1].ratio, case.cells[1].verdict = Interval(1, 0.91, 1.13), "unclear"
        case.params["padding"] = "same"
    [table] = build_report(made).fitted(80).tables
    assert (len(table.rows), table.width() <= 80) == (6, True)


def test_four_targets_fit_130_columns_with_each_ratio_beside_its_time():
    made = suite("run broadcast --size 1M", lambda *_: 0.0123, FOUR)
    for case in made.cases:
        case.bandwidth_bound, case.bytes = True, 10**6
        for cell in case.cells:
            cell.time_ms = Interval(0.0123, 0.011, 0.014)
            cell.ratio, cell.verdict = Interval(1, 0.91, 1.13), "unclear"
    [table] = build_report(made).fitted(130).tables
    assert len(table.blocks(130)) == 1
    assert [column.title for column in table.columns[1:]] == [
        "torch ms",
        *(title for label in FOUR[1:] for title in (f"{label} ms", "vs torch")),
    ]


def test_four_targets_fit_130_columns_on_a_noisy_machine_too(monkeypatch):
    made = suite("run convnext-t --kernel 31", lambda *_: 0.624, FOUR)
    for case in made.cases:
        for cell in case.cells:
            cell.time_ms = Interval(0.0624, 0.048, 0.096)
            cell.ratio, cell.verdict = Interval(2.5, 1.05, 4.4), "slower"
    monkeypatch.setenv("COLUMNS", "130")
    lines = show(made).out.splitlines()
    assert max(map(len, lines)) <= 130
    for text, count in (("0.0624", 4), ("1.05-4.4×", 3)):
        assert sum(line.count(text) for line in lines) == count * len(made.cases)


def test_a_narrow_terminal_cuts_no_number(monkeypatch):
    made = document({7: (1234, 0.000123, 5, 6)}, FOUR)
    monkeypatch.setenv("COLUMNS", "50")
    text = show(made).out
    assert max(map(len, text.splitlines())) <= 50
    assert {"1230", "0.000123", "5.00", "6.00"} <= set(text.split())


def test_the_summary_says_where_the_lead_changes():
    def time(result, label):
        return 2 if label == "torch" else {"max": 6, "avg": 1}[result.params["op"]]

    *_, mean, lead = summary.sentences(suite("pool --kernel 2..5", time), for_one_row=False)
    assert re.search("1.22× slower.+2.0× faster.+3.0× slower", mean)
    assert re.search("torch for max.+megengine for avg", lead)


def test_a_conclusion_ends_the_table_and_does_not_outlive_a_join():
    made = document(TIMES, conclusion=["It changed."])
    assert show(made).out.splitlines()[-1:] == made.conclusion
    assert joined(one=made, two=made).conclusion == []


def test_the_csv_columns():
    made = document(TIMES)
    made.cases[0].cells[0].rounds.append(Round(4, [3] * 7, dropped=list(range(7))))
    header, first, *_, last = show(made, "--format csv").out.splitlines()
    assert header.startswith(
        "operator,batch,resolution,kernel,dtype,target,status,time_ms,low_ms,high_ms,"
        "ratio,ratio_low,ratio_high,verdict,samples,gflops,gbps,note,"
        "typical_ms,framework,version,device,threads,hardware,mean_ms"
    )
    assert first.startswith(
        "dwconv,1,16,7,float32,torch,ok,1.52,1.51244,1.5276,1,1,1,baseline,6,32.2368,0.328947,,"
        "3,torch,2.0,cpu,2,Chip,"
    )
    assert "megengine,unsupported,,,,,,,,0,,,the reason why it is unsupported,,torch" in last


def test_benchstat_has_a_line_for_each_round():
    lines = show(document(TIMES), "--format benchstat").out.splitlines()
    assert "BenchmarkDwconv/kernel=7/target=torch 8 1520000 ns/op" in lines
    assert sum(line.startswith("Benchmark") for line in lines) == 5 * 3


def test_lang_c_gives_ascii(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    assert show(document(TIMES)).out.isascii()


def test_shards_join_by_rows_in_the_sweeps_order():
    whole = document(TIMES)
    odd = saved("odd.json", document(TIMES, cases=whole.cases[1:2], planned=1))
    even = saved("even.json", document(TIMES, cases=whole.cases[::2], planned=2))
    assert xbench(f"show {odd} {even}") == show(whole)


def test_files_of_different_operators_join_under_one_header():
    other = document({7: (2, 4)}, plan="other")
    other.cases[0].operator, other.cases[0].params = "softmax", {"shape": "8x9"}
    paths = saved("a.json", document({7: (1, 3)})), saved("b.json", other)
    found = xbench(f"show {' '.join(paths)} --format csv")
    assert found.column("time_ms") == ["1", "3", "2", "4"]
    assert found.column("shape") == ["", "", "8x9", "8x9"]


def test_explain_finds_the_crossover_and_the_cliff():
    times = {7: (1, 3), 9: (1.6, 5), 11: (30, 7), 13: (42, 10)}
    made = document(times, method=Method(explain=True))
    for result in made.cases:
        result.cells[0].kernel = "direct" if result.params["kernel"] < 11 else "gemm"
    assert_golden("explain.txt", show(made).out)


@pytest.mark.parametrize(
    ("useful", "cache", "share"),
    [(50e6, 0, (0.5, "compute")), (1e6, 0, (0.05, "memory")), (0, 10**6, (0.005, "cache"))],
)
def test_the_share_of_the_limit(useful, cache, share):
    made = document({27: (1,)}, ["torch"])
    [result], [target] = made.cases, made.targets
    result.useful_flops, target.limits = useful, Limits({"float32": 100}, 10, 100, cache)
    assert share_of_limit(Measurement(result, result.cells[0], target)) == pytest.approx(share)


@pytest.mark.parametrize(
    ("dtype", "useful", "ms", "share"),
    [
        ("float32", 1e3, 0.0625, (0.8, "memory")),  # it might fit the cache, yet need not
        ("float32", 1e3, 0.01, None),  # faster than memory, so from a cache of unknown speed
        ("float64", 50e6, 1, None),  # no peak was measured for it
    ],
)
def test_a_gpu_is_held_only_to_limits_that_were_measured(dtype, useful, ms, share):
    made = document({27: (ms,)}, ["torch"])
    [result], [target] = made.cases, made.targets
    result.useful_flops, result.params["dtype"], target.gpu = useful, dtype, "T4"
    target.limits = Limits({"float32": 100}, 10, None, 128 << 20)
    assert share_of_limit(Measurement(result, result.cells[0], target)) == (
        share and pytest.approx(share)
    )


def test_a_released_models_total_keeps_its_ratio(monkeypatch):
    monkeypatch.setenv("COLUMNS", "130")
    assert "unclear 0.41-2.2×" in xbench(f"show '{DATA}/results-0.2.0-model.json'").out


def test_joined_files_name_a_missing_shard_and_every_command():
    whole, paths = document(TIMES), []
    for k in (1, 3):
        command = [*whole.command, "--shard", f"{k}/3"]
        part = document(TIMES, cases=[whole.cases[k - 1]], shard=(k, 3), command=command)
        paths.append(saved(f"{k}.json", part))
    command = f"show {' '.join(paths)} {saved('other.json', document({9: (1, 1)}))}"
    text = xbench(f"{command} --format markdown").out
    assert "xbench dwconv --kernel 7,17,27\n" in text
    assert "xbench dwconv --kernel 9" in text
    assert "shard 2/3" in xbench(f"{command} --format csv").err


def test_different_lists_do_not_share_one_lists_counts():
    a, b = (
        saved(f"{n}.json", document({7: (1, 1)}, layers=[Layer("x", n, 0)], plan=str(n)))
        for n in (2, 100)
    )
    assert re.search("100.json.+2.json", refusal(f"show {a} {b}"))


def test_a_cliff_among_rectangular_kernels():
    made = document({9: (30, 1), 7: (1.1, 1), 6: (1, 1)}, method=Method(explain=True))
    made.cases[0].params["kernel"], made.cases[2].params["kernel"] = "5x11", "5x9"
    [(_, series)] = findings.all_series(grids(made)[0])
    [(*ends, _, _)] = findings.cliffs(series, 0)
    assert [end.result.params["kernel"] for end in ends] == [7, "5x11"]


def test_the_heading_gives_added_packages_and_differing_pythons():
    made = document({7: (1, 1, 1)}, ["old", "new", "newer"])
    for target, version, python in zip(
        made.targets, "123", ("3.10.2", "3.11.1", "3.11.7"), strict=True
    ):
        target.version, target.python, target.packages = version, python, {"einops": "0.8"}
    made.targets[2].packages = {"einops": "0.8", "scipy": "1.14"}
    assert_golden("pythons.md", show(made, "--format markdown").out)
    del made.targets[0], made.cases[0].cells[0]
    assert "Python" not in " ".join(setup.heading(made))


def test_a_packages_version_is_one_of_a_targets_facts():
    old, new = document(TIMES), document(TIMES)
    old.targets[0].packages, new.targets[0].packages = {"einops": "0.7"}, {"einops": "0.8"}
    [obstacle] = obstacles_to_resuming(old, new)
    assert re.search(r"einops.+0\.7.+0\.8", obstacle)


@pytest.mark.parametrize(
    ("command", "other", "refused"),
    [("expr", "expr", False), ("expr", "model", True), ("run", "run", True)],
)
def test_another_digest_stops_a_resume_unless_the_command_fixes_the_cases(command, other, refused):
    old, new = (
        document(TIMES, command=[command, "x"]),
        document(TIMES, command=[other, "x"], plan="2"),
    )
    assert bool(obstacles_to_resuming(old, new)) == refused


def whole_model(times, **fields):
    made = document(times, ["torch", "onnxruntime"], **fields)
    for result, batch in zip(made.cases, times, strict=True):
        result.operator, result.params = "model", {"batch": batch}
        result.display = Display("model", "model", "")
        for cell in result.cells:
            cell.peak_bytes = batch * 3_000_000
    return made


def test_a_models_table_has_items_per_second_and_peak_memory_where_there_is_room():
    made = whole_model({1: (10, 5), 8: (40, 20)})
    assert tables(made)[0][1] == ["8", "40.0", "200", "24.0", "20.0", "400", "24.0", "2.0× faster"]
    assert tables(whole_model({8: (40, 20)})) == [[["40.0", "24.0", "20.0", "24.0", "2.0× faster"]]]
    assert [len(build_report(made).fitted(n).tables[0].columns) for n in (80, 50)] == [8, 4]


def test_only_a_models_csv_ends_with_items_per_second_and_peak_memory():
    row = show(whole_model({8: (40, 20)}), "--format csv").rows[0]
    assert list(row.items())[-3:] == [
        ("mean_ms", ""),
        ("items_per_s", "200"),
        ("peak_bytes", "24000000"),
    ]
    explained = show(whole_model({8: (40, 20)}, method=Method(explain=True)), "--format csv")
    assert list(explained.rows[0])[-2:] == ["mean_ms", "items_per_s"]
    assert list(show(document(TIMES), "--format csv").rows[0])[-1] == "mean_ms"


def test_one_and_one_point_zero_and_true_are_three_cases():
    made = document({n: (n, n) for n in (1, 2, 3, 4)})
    for result, value in zip(made.cases, (1, 1.0, True, 0.123456789), strict=True):
        result.params = {"k": value}
    written = ["1", "1.0", "on", "0.123456789"]
    assert (
        [row[0] for row in tables(made)[0]]
        == show(made, "--format csv").column("k")[::2]
        == written
    )
    assert (
        xbench("compare results.json results.json --format csv").column("verdict") == ["same"] * 8
    )
    assert [row[2] for row in tables(joined(a=made, b=made))[0][:4]] == [
        "1.00",
        "2.00",
        "3.00",
        "4.00",
    ]


@pytest.mark.parametrize("width", [80, 130])
def test_four_targets_read_well_with_long_names_and_wide_intervals(width, monkeypatch):
    monkeypatch.setenv("COLUMNS", str(width))
    layers = [("encoder.layer.0.attention.query", (4, 1, 2, 4.1)), ("stem", (0.0412, 1, 2, 410))]
    made = model([("net", name, "linear", 3, ms) for name, ms in layers], FOUR, spread=0.1)
    made.cases[1].cells[0].time_ms = Interval(0.0412, 0.03, 0.09)
    text = show(made).out
    assert_golden(f"four-{width}.txt", text)
    assert max(map(len, text.splitlines())) <= width

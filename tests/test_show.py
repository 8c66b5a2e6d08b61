"""Saved results as tables, joined, compared and explained."""

import json
import re
from random import Random

import pytest
from documents import at_full_speed, document, saved, suite
from support import refusal, xbench

from xbench.analysis.findings import share_of_limit
from xbench.analysis.grid import grids
from xbench.analysis.setups import obstacles_to_resuming
from xbench.report import summary, words
from xbench.report.keys import labels
from xbench.results.document import Interval, Layer, Limits, Method, Round

TIMES = {7: (1.52, 1.51), 17: (61, 30.4), 27: (640, "unsupported")}


def show(made, options=""):
    return xbench(f"show {saved('results.json', made)} {options}")


def test_the_table():
    assert show(document(TIMES)).out == (
        "dwconv · batch 1 · resolution 16 · float32\n"
        "Each time covers 1 layer and a full sync.\n"
        "cpu: Chip, 2 threads each · torch 2.0\n"
        "\n"
        "kernel  torch ms  megengine ms     megengine vs torch\n"
        "     7      1.52         1.51      same\n"
        "    17     61.0         30.4       2.0× faster\n"
        "    27    640     unsupported [1]\n"
        "\n"
        "[1] the reason why it is unsupported\n"
        "\n"
        "Each time is good to ±1% (95% interval).\n"
        "Another layout can be far faster here: add --best to race the settings.\n"
        "\n"
        "torch: fastest in 0 of 2 cases; the baseline.\n"
        "megengine: fastest in 1 of 2 cases; geometric mean 1.42× faster than torch.\n"
    )


def test_a_wide_interval_stands_beside_its_time_and_costs_it_no_digit():
    made = document({7: (100, 2), 9: (1, 2), 11: (3, 2)})
    made.cases[0].cells[0].time_ms = Interval(100, 33.3, 300)
    made.cases[1].cells[0].time_ms = Interval(1, 0.85, 1.18)
    text = show(made).text
    assert "7 100 (33-300) 2.00" in text
    assert "9 1.00 ±18% 2.00" in text
    assert "Each time is good to ±1% (95% interval), unless marked." in text


def test_a_shown_ratio_is_the_quotient_of_the_shown_times():
    random = Random(0)
    times = {n: [10 ** random.uniform(-1, 0.5) for _ in range(2)] for n in range(1, 400)}
    rows = re.findall(r"(\S+) +(\S+) +(\S+)× \w+er\n", show(at_full_speed(document(times))).out)
    assert len(rows) > 350
    for *pair, shown in rows:
        low, high = sorted(map(float, pair))
        assert f"{high / low:.{len(shown.partition('.')[2])}f}" == shown


def test_a_paired_ratio_of_an_older_file_is_kept_and_explained():
    made = document({7: (2.37, 2.59)})
    made.cases[0].cells[1].ratio = Interval(0.78, 0.76, 0.8)
    made.cases[0].cells[1].verdict = "faster"
    text = show(made).text
    assert "2.37 2.59 1.28× faster" in text
    assert "a ratio comes from paired samples" in text


@pytest.mark.parametrize(
    ("fields", "slow", "never"),
    [
        ({"slow_share": 0.3}, False, False),
        ({"slow_share": 0.45}, True, False),
        ({"saw_full_speed": False}, False, True),
    ],
)
@pytest.mark.parametrize("form", ["table", "csv"])
def test_a_slow_machine_is_named(fields, slow, never, form):
    text = show(at_full_speed(document(TIMES), **fields), f"--format {form}").text
    assert ("slow for 45% of the run. These times are from the rest; typical_ms" in text) == slow
    assert ("never reached full speed" in text) == never


def test_the_heading_names_held_cores_constant_weights_and_unusual_settings():
    made = document(TIMES)
    for result in made.cases:
        result.params["depth"] = 12
    for target in made.targets:
        target.held_cores = 1
        target.settings = target.settings | {"threads": 1, "cache": "cold", "allocator": "keep"}
    made.targets[1].settings["weights"] = "constant"
    assert (
        "Each time covers 12 layers and a full sync. cpu: Chip, 1 thread each, as other programs "
        "held 1 core · torch 2.0 constant weights in megengine · cache cold kernel"
    ) in show(made).text


def test_the_set_up_names_the_estimator():
    assert "(median)" in show(document(TIMES), "--format markdown").out
    assert "(full-speed-median)" in show(at_full_speed(document(TIMES)), "--format markdown").out


def test_best_is_offered_only_where_it_would_race_a_layout():
    only_the_other_is_timed = document({7: ("unsupported", 1)})
    only_the_other_is_timed.targets[1].settings = {"device": "cpu", "threads": 2}
    chosen = document(TIMES, command=["dwconv", "-b", "torch:layout=nchw"])
    for made in (only_the_other_is_timed, chosen, document(TIMES, method=Method(best=True))):
        assert "add --best" not in show(made).text


def test_a_suites_cases_of_one_operator_share_a_table():
    made = suite("run pooling --tag short", lambda *_: 1)
    text = show(made).out
    assert len(re.findall(r"(?m)^pool\b", text)) == text.count("torch ms") == 1
    assert text.count("  same\n") == len(made.cases)
    assert max(map(len, text.splitlines())) <= 80
    everything = grids(suite("run pooling", lambda *_: 1))[0]
    assert len(set(labels(everything))) == len(everything.rows) == 154


def test_a_conclusion_ends_the_table_and_opens_the_page():
    made = document(TIMES, ["torch==2.12.0+cpu", "torch==2.13.0+cpu"], conclusion=["It changed."])
    text = show(made).out
    assert text.endswith("\nIt changed.\n")
    assert re.search(r"kernel .+ ms .+ ms +vs baseline\n", text)
    assert "It changed." in summary.sentences(made, for_one_row=True)
    assert "It changed." not in xbench("show results.json results.json").text


def test_the_csv_columns():
    made = document(TIMES)
    made.cases[0].cells[0].rounds.append(Round(4, [3] * 7, dropped=list(range(7))))
    header, first, *_, last = show(made, "--format csv").out.splitlines()
    assert header == (
        "operator,batch,resolution,kernel,dtype,target,status,time_ms,low_ms,high_ms,"
        "ratio,ratio_low,ratio_high,verdict,samples,gflops,gbps,note,"
        "typical_ms,framework,version,device,threads,hardware,mean_ms"
    )
    assert first == (
        "dwconv,1,16,7,float32,torch,ok,1.52,1.51244,1.5276,1,1,1,baseline,6,32.2368,0.328947,,"
        "3,torch,2.0,cpu,2,Chip,"
    )
    assert "megengine,unsupported,,,,,,,,0,,,the reason why it is unsupported,,torch" in last


def test_benchstat_has_a_line_for_each_round():
    lines = show(document(TIMES), "--format benchstat").out.splitlines()
    assert "BenchmarkDwconv/kernel=7/target=torch 8 1520000 ns/op" in lines
    assert sum(line.startswith("Benchmark") for line in lines) == 5 * 3


def test_a_vague_ratio_is_shown_as_its_range():
    assert words.verdict("slower", Interval(4.6, 1.3, 16.3)) == "1.3-16× slower"
    assert words.verdict("faster", Interval(0.25, 0.1, 0.625)) == "1.6-10× faster"


def test_markdown_has_the_table_versions_hardware_and_command():
    text = show(document(TIMES), "--format markdown").out
    assert "| 17 | 61.0 | 30.4 | 2.0× faster |" in text
    assert "- Machine: Chip, 2 cores, Linux\n- torch: torch 2.0, Python 3.11" in text
    assert text.endswith("```sh\nxbench dwconv --kernel 7,17,27\n```\n")


def test_a_narrow_terminal_cuts_no_number(monkeypatch):
    made = document({7: (1234, 0.000123, 5, 6)}, ["torch", "megengine", "jax", "onnxruntime"])
    monkeypatch.setenv("COLUMNS", "60")
    text = show(made).out
    assert max(map(len, text.splitlines())) <= 60
    assert {"1230", "0.000123", "5.00", "6.00"} <= set(text.split())


def test_lang_c_gives_ascii(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    assert show(document(TIMES)).out.isascii()


def test_the_heading_says_where_targets_differ():
    made = document(TIMES)
    made.targets[1].settings = made.targets[1].settings | {"threads": 1}
    assert "The targets differ in threads (2, 1)" in show(made).out


def test_shards_join_by_rows_in_the_sweeps_order():
    whole = document(TIMES)
    odd = saved("odd.json", document(TIMES, cases=whole.cases[1:2], planned=1))
    even = saved("even.json", document(TIMES, cases=whole.cases[::2], planned=2))
    assert xbench(f"show {odd} {even}") == show(whole)


def test_machines_stand_side_by_side():
    intel = saved("intel.json", document({7: (4,)}, ["torch"], cpu="Intel"))
    amd = saved("amd.json", document({7: (2,)}, ["torch"], cpu="AMD"))
    rows = xbench(f"show {intel} {amd} --format csv").rows
    assert [(row["target"], row["ratio"]) for row in rows] == [
        ("intel torch", "1"),
        ("amd torch", "0.5"),
    ]
    assert "were not interleaved" in xbench(f"show {intel} {amd}").text


LAYERS = [Layer("stem", 1, 0), Layer("body", 10, 1), Layer("tail", 2, 1)]


def test_a_lists_total_is_weighted_by_count():
    text = show(document({3: (8, 8), 7: (1, 3)}, layers=LAYERS)).text
    assert "total 13 20.0 100% 44.0 2.2× slower" in text
    assert "megengine loses most against torch in body (20 ms)" in text
    assert "not a whole-model time" in text


def test_a_target_that_lacks_a_layer_gets_no_total():
    text = show(document({3: (8, "unsupported"), 7: (1, 3)}, layers=LAYERS)).text
    assert re.search(r"total 13 20.0 100% - \[\d\] The total", text)


def test_explain_finds_the_crossover_and_the_cliff():
    times = {7: (1, 3), 9: (1.6, 5), 11: (30, 7), 13: (42, 10)}
    made = document(times, method=Method(explain=True))
    for result in made.cases:
        result.cells[0].kernel = "direct" if result.params["kernel"] < 11 else "gemm"
    text = show(made).text
    assert "Crossover: megengine leads from kernel 11." in text
    assert "from kernel 9 to 11, torch takes 19× the time for 1.5× the work" in text
    assert "direct gives way to gemm" in text
    assert text.count("Cliff") == 1


@pytest.mark.parametrize(
    ("useful", "cache", "share"),
    [(50e6, 0, (0.5, "compute")), (1e6, 0, (0.05, "memory")), (0, 10**6, (0.005, "cache"))],
)
def test_the_share_of_the_limit(useful, cache, share):
    made = document({27: (1,)}, ["torch"])
    [result], [target] = made.cases, made.targets
    result.useful_flops, target.limits = useful, Limits({"float32": 100}, 10, 100, cache)
    assert share_of_limit(result, result.cells[0], target) == pytest.approx(share)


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
    assert share_of_limit(result, result.cells[0], target) == (share and pytest.approx(share))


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
    assert "2 same, 2 added, 2 missing" in outcome.text
    assert "machine: cpu was Chip, is Other" in outcome.text
    assert "torch: version was 2.0, is 2.1" in outcome.text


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
        assert (outcome.code, "2 of 4 cells could hide" in outcome.text) == (0, True)
    assert outcome.column("may_hide") == ["on", "off", "on", "off"]
    assert compare(old, new, strict).code == 3
    assert "needs the slowdown to rule out" in refusal("compare old.json new.json --fail-unclear")


def test_compare_names_a_target_that_the_new_file_lacks():
    outcome = compare(document({7: (1, 1)}), document({7: (1,)}, ["torch"]))
    assert "The new file lacks the target megengine." in outcome.text


@pytest.mark.parametrize(("ms", "verdict"), [(0.7, "unclear"), (0.3, "faster"), (1.3, "slower")])
def test_a_change_of_estimator_is_no_change_of_speed(ms, verdict):
    old, new = document({7: (1,)}, ["torch"]), document({7: (ms,)}, ["torch"])
    new.cases[0].estimator = "fastest"
    old.cases[0].cells[0].rounds += [Round(1, [0.7], dropped=[0])] * 3
    outcome = compare(old, new, "--format csv")
    assert (outcome.column("verdict"), outcome.column("old_ms")) == ([verdict], ["0.7"])
    assert "estimator" in outcome.text
    assert compare(new, old).code == (3 if verdict == "faster" else 0)


@pytest.mark.parametrize(
    ("backend", "weights", "differs"),
    [("onnxruntime", "constant", True), ("onnxruntime", "input", False), ("torch", "input", False)],
)
def test_a_setting_that_an_older_file_lacks_has_its_old_meaning(backend, weights, differs):
    old, new = document({7: (1,)}, [backend]), document({7: (1,)}, [backend])
    new.targets[0].settings |= {"weights": weights, "compile": False}
    assert ("weights was input, is constant" in compare(old, new).text) == differs
    assert bool(obstacles_to_resuming(old, new)) == differs


def test_a_gate_that_compared_nothing_does_not_pass():
    assert compare(document({5: (1, 1)}), document({7: (1, 1)})).code == 2
    assert "write a percentage" in refusal("compare old.json new.json --fail-over 10")


def test_compare_pairs_the_targets_that_are_most_alike():
    old = document({7: (4, 1)}, ["torch:threads=1", "torch:threads=2"])
    for threads, target in enumerate(old.targets, 1):
        target.backend, target.settings = "torch", target.settings | {"threads": threads}
    outcome = compare(old, document({7: (2,)}, ["torch"]))
    assert outcome.code == 3
    assert "the list of targets was torch:threads=1, torch:threads=2, is torch" in outcome.text


def test_joined_files_name_a_missing_shard_and_every_command():
    whole, paths = document(TIMES), []
    for k in (1, 3):
        command = [*whole.command, "--shard", f"{k}/3"]
        part = document(TIMES, cases=[whole.cases[k - 1]], shard=(k, 3), command=command)
        paths.append(saved(f"{k}.json", part))
    command = f"show {' '.join(paths)} {saved('other.json', document({9: (1, 1)}))}"
    text = xbench(f"{command} --format markdown").out
    assert "xbench dwconv --kernel 7,17,27\n" in text
    assert "Also from: xbench dwconv --kernel 9" in text
    assert "Missing from these files: shard 2/3." in xbench(f"{command} --format csv").err


def test_different_lists_do_not_share_one_lists_counts():
    a, b = (
        saved(f"{n}.json", document({7: (1, 1)}, layers=[Layer("x", n, 0)], plan=str(n)))
        for n in (2, 100)
    )
    assert "they list different layers" in refusal(f"show {a} {b}")


def test_a_cliff_among_rectangular_kernels():
    made = document({9: (30, 1), 7: (1.1, 1), 6: (1, 1)}, method=Method(explain=True))
    made.cases[0].params["kernel"], made.cases[2].params["kernel"] = "5x11", "5x9"
    assert "Cliff: from kernel 7 to 5x11, torch" in show(made).text


def test_compare_does_not_blame_max_pooling_for_the_change_of_inputs():
    old, new = document({2: (1,)}, ["torch"]), document({2: (1.3,)}, ["torch"])
    new.cases[0].estimator = "full-speed-median"
    assert compare(old, new).code == 3
    for made in (old, new):
        made.cases[0].operator, made.cases[0].params["op"] = "pool", "max"
    assert compare(old, new).code == 0

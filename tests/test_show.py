"""Saved results as tables, joined, compared and explained."""

import json
import re

import pytest
from documents import document, saved
from support import refusal, xbench

from xbench.report import words
from xbench.results.document import Interval, Layer, Limits, Method
from xbench.results.findings import share_of_limit
from xbench.results.grid import Row

TIMES = {7: (1.52, 1.51), 17: (61, 30.4), 27: (640, "unsupported")}


def show(made, options=""):
    return xbench(f"show {saved('results.json', made)} {options}")


def test_the_table():
    assert show(document(TIMES)).out == (
        "dwconv · batch 1 · resolution 16 · float32\n"
        "cpu: Chip, 2 threads each · torch 2.0 · outputs checked · sync after each run\n"
        "freed memory kept\n"
        "\n"
        "kernel  torch ms     megengine ms  megengine vs torch\n"
        "     7  1.52 ±1%     1.51 ±1%      same\n"
        "    17  61.0 ±1%     30.4 ±1%      2.0× faster\n"
        "    27   640 ±1%  unsupported [1]\n"
        "\n"
        "[1] the reason why it is unsupported\n"
        "\n"
        "Another layout can be far faster here: add --best to race the settings.\n"
    )


def test_the_csv_columns():
    header, first, *_, last = show(document(TIMES), "--format csv").out.splitlines()
    assert header == (
        "operator,batch,resolution,kernel,dtype,target,status,time_ms,low_ms,high_ms,"
        "ratio,ratio_low,ratio_high,verdict,samples,gflops,gbps,note"
    )
    assert first == (
        "dwconv,1,16,7,float32,torch,ok,1.52,1.51246,1.52757,1,1,1,baseline,6,32.2368,0.328947,"
    )
    assert last.endswith("megengine,unsupported,,,,,,,,0,,,the reason why it is unsupported")


def test_benchstat_has_a_line_for_each_round():
    lines = show(document(TIMES), "--format benchstat").out.splitlines()
    assert "BenchmarkDwconv/kernel=7/target=torch 8 1520000 ns/op" in lines
    assert sum(line.startswith("Benchmark") for line in lines) == 5 * 3


def test_a_vague_ratio_is_shown_as_its_range():
    assert words.verdict("slower", Interval(4.6, 1.3, 16.3)) == "1.3-16× slower"
    assert words.verdict("faster", Interval(0.25, 0.1, 0.625)) == "1.6-10× faster"


def test_markdown_has_the_table_versions_hardware_and_command():
    text = show(document(TIMES), "--format markdown").out
    assert "| 17 | 61.0 ±1% | 30.4 ±1% | 2.0× faster |" in text
    assert "- Machine: Chip, 2 cores, Linux\n- torch: torch 2.0, Python 3.11" in text
    assert text.endswith("```sh\nxbench dwconv --kernel 7,17,27\n```\n")


def test_a_narrow_terminal_cuts_no_number(monkeypatch):
    made = document({7: (1234, 0.000123, 5, 6)}, ["torch", "megengine", "jax", "onnxruntime"])
    monkeypatch.setenv("COLUMNS", "60")
    text = show(made).out
    assert max(map(len, text.splitlines())) <= 60
    assert re.findall(r"(\S+) ±1%", text) == ["1230", "0.000123", "5.00", "6.00"]


def test_lang_c_gives_ascii(monkeypatch):
    monkeypatch.setenv("LC_ALL", "C")
    assert show(document(TIMES)).out.isascii()


def test_the_heading_says_where_targets_differ():
    made = document(TIMES)
    made.targets[1].settings = made.targets[1].settings | {"threads": 1}
    assert "the targets differ in threads (2, 1)" in show(made).out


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
    assert "total 13 20.0 ±1% 44.0 ±1% 2.2× slower" in text
    assert "megengine loses most against torch in body (20 ms)" in text
    assert "not a whole-model time" in text


def test_a_target_that_lacks_a_layer_gets_no_total():
    text = show(document({3: (8, "unsupported"), 7: (1, 3)}, layers=LAYERS)).text
    assert re.search(r"total 13 20.0 ±1% - \[\d\] The total", text)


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


def test_a_gate_that_compared_nothing_does_not_pass():
    assert compare(document({5: (1, 1)}), document({7: (1, 1)})).code == 2
    assert "write a percentage" in refusal("compare old.json new.json --fail-over 10")


def test_a_layer_of_an_operator_with_no_short_form_shows_its_parameters():
    assert words.shape(Row("matmul", {"rows": 8, "inner": 32}, {}, [])) == "matmul rows 8 inner 32"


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

"""Saved profiles, lined up and shown."""

from pathlib import Path
from xml.etree import ElementTree

import pytest
from documents import document, saved
from msgspec.structs import replace
from support import xbench

from xbench.analysis import parts
from xbench.analysis.arrange import grids
from xbench.report import profile
from xbench.results.document import Call, PlacedKernel, Profile


def kernel(ms, *calls):
    """Each call is 'module operator'."""
    return PlacedKernel("k", ms, [Call(*call.split(" ")) for call in calls])


def profiled(*columns, spread=0.005):
    times = [sum(each.ms for each in kernels) for kernels in columns]
    made = document({7: times}, "ABC"[: len(columns)], spread=spread)
    for cell, kernels in zip(made.cases[0].cells, columns, strict=True):
        cell.profile = Profile(kernels)
    return made


def lined_up(*columns):
    [split] = parts.splits(grids(profiled(*columns))[0].rows[0])
    return {profile.label(x): [round(x.ms(n), 6) for n in split.cells] for x in split.parts}


def test_a_shared_activation_goes_call_by_call_to_the_kernel_that_fuses_it():
    calls = ["a conv#1", "act relu#1", "b conv#1", "act relu#2", "c linear#1", "act relu#3"]
    eager = [kernel(1, call) for call in calls]
    fused = [kernel(3, *calls[:2]), kernel(4, *calls[2:4]), *eager[4:]]
    assert lined_up(eager, fused) == {"a": [2, 3], "b": [2, 4], "c": [1, 1], "act": [1, 1]}


def test_a_call_that_two_runtimes_fuse_differently_joins_both_kernels():
    product, add, norm, head = "block.fc linear#1", "block add#1", "block.norm norm#1", "head mm#1"
    one = [kernel(5, product, add), kernel(1, norm), kernel(1, head)]
    other = [kernel(4, product), kernel(3, norm, add), kernel(1, head)]
    assert lined_up(one, other) == {"block": [6, 7], "head": [1, 1]}


def test_a_slow_module_keeps_its_name_where_a_runtime_fuses_it():
    calls = ["conv conv#1", "slow tanh#1", "slow tanh#2"]
    assert lined_up([*map(kernel, [1, 4, 4], calls)], [kernel(6, *calls)]) == {"slow": [9, 6]}


def test_a_module_that_one_column_runs_whole_is_one_part():
    inner = [kernel(2, "layer.fc linear#1"), kernel(3, "layer.norm norm#1")]
    assert lined_up([kernel(4, "layer fast#1")], inner) == {"layer": [4, 5]}


def test_like_blocks_fold_but_for_one_that_is_far_slower_or_unlike():
    blocks = [kernel(ms, f"layers.{n}.fc linear#1") for n, ms in enumerate([1, 2, 20, 1])]
    assert lined_up([*blocks, kernel(3, "layers.4 pool#1")]) == {
        "layers.*.fc ×3": [4],
        "layers.2.fc": [20],
        "layers.4": [3],
    }


def test_a_column_without_modules_has_a_table_of_its_own():
    made = profiled([kernel(2, "fc linear#1")], [kernel(1, " addmm#1")])
    found = parts.splits(grids(made)[0].rows[0])
    assert [([*x.cells], x.parts[0].name) for x in found] == [([0], "fc"), ([1], "addmm")]


@pytest.mark.parametrize(("spread", "named"), [(0.005, ["30 ms in big", "4.0 ms in odd"]), (3, [])])
def test_the_answer_names_the_gain_and_the_loss_only_after_a_clear_verdict(spread, named):
    calls = ["big x#1", "odd x#1", "same x#1"]
    columns = ([*map(kernel, times, calls)] for times in ([40, 1, 5], [10, 5, 5]))
    [shown] = profile.views(grids(profiled(*columns, spread=spread)))
    candidates = ["30 ms in big", "4.0 ms in odd", "in same", "A leads"]
    assert [text for text in candidates if text in shown.answer] == named


def test_a_long_profile_is_cut_in_a_table_and_whole_in_the_csv():
    made = profiled([kernel(1 + n, f"m{n} x#1") for n in range(40)])
    [shown] = profile.views(grids(made))
    assert (len(shown.parts), sum(x.ms(0) for x in shown.parts)) == (16, pytest.approx(820))
    assert len(xbench(f"show {saved('a.json', made)} --format csv").rows) == 40


def test_files_from_two_machines_line_up_even_if_one_has_no_profile():
    made = profiled([kernel(3, "a x#1"), kernel(1, "b x#1")])
    other = replace(made, machine=replace(made.machine, cpu="Other"))
    names = [
        saved("p.json", document({7: [9]}, "A")),
        saved("q.json", made),
        saved("r.json", other),
    ]
    outcome = xbench(f"show {' '.join(names)} --format csv")
    assert sorted((x["target"], x["part"], x["time_ms"]) for x in outcome.rows) == [
        *[("p A", "(other)", "9"), ("q A", "a", "3"), ("q A", "b", "1")],
        *[("r A", "a", "3"), ("r A", "b", "1")],
    ]
    assert "a 3.000 75% 3.000 75%" in xbench(f"show {' '.join(names)}").text


def test_a_modules_name_stays_text():
    name = "=<b>$x$|[red]"
    made = profiled([kernel(3, f"{name} x#1")], [kernel(1, f"{name} x#1")])
    path = saved("a.json", made)
    assert name in xbench(f"show {path} --plot plot.svg").out
    assert name in [x.text for x in ElementTree.parse("plot.svg").findall(".//{*}text")]
    assert xbench(f"show {path} --format csv").column("part") == [f"'{name}"] * 2
    assert r"\<b\>\$x\$\|" in xbench(f"show {path} --format markdown").out
    xbench(f"report {path} -o page.html")
    assert [x in Path("page.html").read_text() for x in ("<b>", "=&lt;b&gt;")] == [False, True]

"""Columns that each run a code or a file of their own."""

import json
import shlex

import pytest
from documents import assert_golden, coded, document, joined, saved, show, tables
from markdown_it import MarkdownIt
from support import xbench

from xbench.analysis.compare import compare
from xbench.analysis.setups import obstacles_to_resuming
from xbench.report.changes import comparison_report
from xbench.report.tables import build_report
from xbench.results.document import Method

CUBES = {"x**3": ("torch", "x**3"), "x*x*x": ("torch", "x*x*x")}
LINES = "y = x | `a`\nif y.any():\n\ty = -y\ny"


def one(code, **fields):
    return coded({"torch": ("torch", code)}, **fields)


def test_a_reply_to_a_bug_report():
    command = ["expr", "-s", LINES, "x**3", "x*x*x"]
    text = show(coded(CUBES, setup=LINES, command=command), "--format markdown").out
    assert_golden("code.md", text)
    *_, rerun = (token.content for token in MarkdownIt().parse(text) if token.type == "fence")
    assert shlex.split(rerun) == ["xbench", *command]


@pytest.mark.parametrize(
    ("columns", "legend"),
    [
        (CUBES, []),
        ({"jax": ("jax", "x"), "torch": ("torch", "x")}, ["code: x"]),
        ({"a": ("a", "x[i]"), "b": ("b", "x.T")}, ["code of a: x[i]", "code of b: x.T"]),
        ({f"{n}: code 1": (n, "1\n2") for n in "ab"}, ["code 1:", "    1", "    2"]),
    ],
)
def test_code_is_shown_once_where_no_label_gives_it(columns, legend):
    assert build_report(coded(columns)).legend == legend


@pytest.mark.parametrize(
    ("made", "in_heading", "in_method"),
    [
        (coded(CUBES, check="none"), True, "not checked"),
        (coded(CUBES), False, "baseline"),
        (one("x"), False, "not checked"),
        (document({7: (1, 2)}), False, "reference"),
    ],
)
def test_only_a_check_that_was_made_is_claimed(made, in_heading, in_method):
    report = build_report(made)
    assert ("not checked" in report.setup[0]) == in_heading
    said = [x for x in ("not checked", "baseline", "reference") if x in " ".join(report.details)]
    assert said == [in_method]


def test_code_is_a_parameter_of_the_flat_formats():
    made = coded({"-x": ("torch", "-x"), "x / 2": ("torch", "x / 2")})
    for result in made.cases:
        result.params["samples"] = 99
    found = show(made, "--format csv")
    assert found.out.startswith("operator,n,dtype,samples_,code,target,status,")
    assert [(x["code"], x["target"], x["samples_"], x["gflops"]) for x in found.rows[:2]] == [
        ("'-x", "torch", "99", ""),
        ("x / 2", "torch", "99", ""),
    ]
    assert "\nBenchmarkExpr/n=1/code=-x/target=torch 8 " in show(made, "--format benchstat").out


def test_unknown_work_has_no_rate_and_no_cliff():
    text = show(coded(CUBES, method=Method(explain=True))).text
    assert [word for word in ("FLOP", "GB/s", "Cliff") if word in text] == []


def compared(old, new):
    outcome = xbench(f"compare {saved('a.json', old)} {saved('b.json', new)} --format json")
    found = [(x["code"], x["verdict"]) for x in json.loads(outcome.out) if x["n"] == 1]
    return found, outcome.err


def test_compare_matches_columns_by_their_code():
    new = coded({"code 1": ("torch", "x*x*x"), "code 2": ("torch", "x.pow(3)")}, ms=2)
    old = coded({"code 1": ("torch", "x**3"), "code 2": ("torch", "x*x*x")})
    assert compared(old, new)[0] == [("x*x*x", "same"), ("x.pow(3)", "added"), ("x**3", "missing")]
    assert compared(one("x*x*x", ms=2), old)[0] == [("x**3", "added"), ("x*x*x", "same")]


def test_one_code_is_compared_with_another_under_a_remark():
    found, remarks = compared(one("x**3", ms=2), one("x*x*x"))
    assert found == [("x*x*x", "faster")]
    assert remarks.index("x**3") < remarks.index("x*x*x")


def from_hub(name, revision, kernel=7):
    made = document({kernel: (1,)}, ["torch"])
    made.targets[0].params = {"model": name, "revision": revision * 40}
    return made


@pytest.mark.parametrize(
    ("old", "new", "legend"),
    [
        (one("x"), one("x"), ["code: x"]),
        (one("x", setup="y"), one("-x", setup="y"), ["setup: y", "old code: x", "new code: -x"]),
        (
            from_hub("hf:o/a", "1"),
            from_hub("hf:o/b", "1", kernel=9),
            [f"revision: {'1' * 40}", "old model: hf:o/a", "new model: hf:o/b"],
        ),
    ],
)
def test_a_comparisons_legend_gives_what_each_file_ran(old, new, legend):
    assert comparison_report(compare(old, new), ("a", "b")).legend == legend


def test_a_revision_is_in_a_label_only_where_nothing_else_tells_two_columns_apart():
    models = joined(a=from_hub("hf:o/a", "1"), b=from_hub("hf:o/b", "2"))
    assert [target.label for target in models.targets] == ["a torch: hf:o/a", "b torch: hf:o/b"]
    revisions = joined(a=from_hub("hf:o/a", "1"), b=from_hub("hf:o/a", "2"))
    assert [x.label for x in revisions.targets] == ["a torch: revision 1", "b torch: revision 2"]
    assert build_report(revisions).legend[-2:] == [f"revision {n}: {n * 40}" for n in "12"]


def test_resume_refuses_other_code():
    assert obstacles_to_resuming(one("x"), one("x")) == []
    for other in (one("-x"), one("x", setup="x = -x")):
        assert len(obstacles_to_resuming(one("x"), other)) == 1


def test_files_side_by_side_hold_a_code_only_against_itself():
    times, *_ = tables(joined(amd=coded(CUBES, cpu="AMD"), intel=one("x*x*x")))
    assert [row for row in times if row[1] == "1"] == [
        ["torch: x**3", "1", "1.00", "- [1]", ""],
        ["torch: x*x*x", "1", "2.00", "1.00", "2.0× faster"],
    ]
    [table] = build_report(joined(a=one("x"), b=one("-x"))).tables
    assert [column.title for column in table.columns[1:3]] == ["a torch: x ms", "b torch: -x ms"]
    rows = xbench("show a.json b.json --format csv").rows[:2]
    assert [(x["target"], x["code"], x["same_target_ratio"]) for x in rows] == [
        ("a torch", "x", "1"),
        ("b torch", "'-x", ""),
    ]

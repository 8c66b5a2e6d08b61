"""The run's precision, page faults, and gates that compared nothing."""

import pytest
from documents import assert_golden, changed, document, joined, saved, show, tables
from support import xbench

from xbench.analysis.gate import against_baseline
from xbench.report import precision
from xbench.report.tables import build_report
from xbench.results.document import Interval, Layer, Method

TIMES = {7: (1, 2), 9: (3, 4), 11: (5, 6)}


def run(spread, **fields):
    return changed(document(TIMES, spread=spread), **fields)


def slow(spread):
    return run(spread, saw_full_speed=False, host_slowness=2.0)


def test_the_precision_is_one_sentence():
    partly, marked, short = slow(0.07), run(0.07), run(0.3)
    partly.cases[0].saw_full_speed, partly.cases[1].host_slowness = True, 1.5
    marked.cases[0].cells[0].time_ms = Interval(1, 0.8, 1.2)
    for _, cell in short.cells():
        del cell.rounds[2:]
    runs = [run(0.07), marked, run(0.6), short, slow(0.07), slow(1.5), partly]
    runs.append(joined(calm=run(0.07), busy=slow(0.07)))
    assert_golden("precision.txt", "".join(f"{x}\n" for r in runs for x in precision.sentence(r)))


@pytest.mark.parametrize(
    ("made", "warns"), [(run(0.07), False), (run(0.6), True), (slow(0.07), True)]
)
def test_only_a_warning_reaches_standard_error(made, warns):
    [sentence] = precision.sentence(made)
    assert show(made).text.count(sentence) == 1
    for form in ("csv", "json"):
        assert show(made, f"--format {form}").err.count(sentence) == warns


@pytest.mark.parametrize(
    ("usual", "own", "shown"),
    [
        (0.01, 0.09, "1.00"),
        (0.05, 0.18, "1.00 ±18%"),
        (0.4, 0.6, "1.00"),
        (0.4, 1, "1.00 (0.50-2.0)"),
    ],
)
def test_only_a_time_that_is_clearly_worse_than_its_run_is_marked(usual, own, shown):
    made = run(usual)
    made.cases[0].cells[0].time_ms = Interval(1, 1 / (1 + own), 1 + own)
    assert [row[1] for row in tables(made)[0]] == [shown, "3.00", "5.00"]


def test_page_faults_share_one_footnote_and_the_csv_gives_each_cells_own_share():
    made = run(0.05)
    for result, share in zip(made.cases, (0.24, 0.25, 0.8), strict=True):
        result.cells[0].fault_share = share
    assert [row[1] for row in tables(made)[0]] == ["1.00", "3.00 [1]", "5.00 [1]"]
    [footnote] = build_report(made).footnotes
    assert "25-80%" in footnote.text and "-b torch:allocator=keep" in footnote.text
    small, quarter, most = show(made, "--format csv").column("note")[::2]
    assert (small, "25%" in quarter, "80%" in most, "page faults" in most) == ("", True, True, True)


def with_allocator(allocator, times, fault_share=0.0):
    made = document(times, ["torch"])
    made.targets[0].settings["allocator"] = allocator
    made.cases[0].cells[0].fault_share = fault_share
    return saved(f"{allocator}.json", made)


def test_another_allocator_is_no_regression_where_the_slower_cell_pays_page_faults():
    old = with_allocator("keep", {7: (1,), 9: (1,), 11: (1,)})
    new = with_allocator("settled", {7: (4,), 9: (1,), 11: (0.5,)}, 0.7)
    outcome = xbench(f"compare {old} {new} --fail-over 10% --format csv")
    assert (outcome.code, outcome.column("verdict")) == (0, ["unclear", "same", "faster"])
    assert "allocator=keep" in outcome.err
    assert xbench(f"compare {old} {new} --fail-over 10% --fail-unclear").code == 3
    back = xbench(f"compare {new} {old} --fail-over 10% --format csv")
    assert (back.code, back.column("verdict")) == (3, ["unclear", "same", "slower"])
    beside = xbench(f"show {old} {new} --format csv").rows[1]
    assert (beside["verdict"], beside["same_target_verdict"]) == ("unclear", "unclear")
    assert "allocator=keep" in xbench(f"show {old} {new}").out


def test_a_comparison_of_only_incomparable_cells_does_not_pass():
    old, new = with_allocator("keep", {7: (1,)}), with_allocator("settled", {7: (4,)}, 0.7)
    assert xbench(f"compare {old} {new} --fail-over 10%").code == 2


@pytest.mark.parametrize(
    ("old", "new"),
    [
        (document({7: ("failed", "wrong")}), document({7: (1, 1)})),
        (document({7: ("unsupported",) * 2}), document({7: ("unsupported",) * 2})),
        (document({}), document({})),
        (document({}, complete=False), document({7: (1, 1)})),
        (document({5: (1, 1)}), document({7: (1, 1)})),
        (document({7: (1,)}, ["torch"]), document({7: (1,)}, ["jax"])),
    ],
)
def test_compare_fails_without_a_comparison(old, new):
    command = f"compare {saved('old.json', old)} {saved('new.json', new)}"
    assert (xbench(command).code, xbench(f"{command} --fail-over 10%").code) == (0, 2)


def versus(groups, **fields):
    """`groups` gives each case's group, kernel and resolution."""
    made = document(dict.fromkeys(range(len(groups)), (1,)), ["torch"], **fields)
    made.method = Method(versus="kernel")
    for result, (group, kernel, resolution) in zip(made.cases, groups, strict=True):
        result.group, result.params = group, {"resolution": resolution}
        if kernel:
            result.params["kernel"] = kernel
    return made


def test_a_timing_gate_holds_only_real_comparisons():
    for made in (document({}), document({7: (1,)}, ["torch"]), document({7: ("unsupported", 1)})):
        assert against_baseline(made, 0.1).cells == []
    gate = against_baseline(versus([(0, 3, 8), (0, 7, 8), (1, 7, 9), (1, 3, 9)]), 0.1)
    assert (len(gate.cells), gate.uncompared) == (1, 1)
    assert (gate.fails(on_unclear=False), gate.fails(on_unclear=True)) == (False, True)
    layers = [Layer("conv", 1, 0), Layer("relu", 1, 1)]
    listed = versus([(0, 3, 8), (0, 7, 8), (1, 0, 8)], layers=layers)
    assert len(against_baseline(listed, 0.1).cells) == 1

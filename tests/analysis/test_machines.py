"""Files side by side: each target against itself, who wins on each machine, and the means."""

import re
from pathlib import Path

import pytest
from documents import assert_golden, document, joined, model, saved, tables
from support import xbench

from xbench.report import summary
from xbench.results.document import Display, Method

AMD = {3: (2, 8), 7: (8, 2)}
INTEL = {3: (1, 16), 7: (1, 4)}


def shown(first, second, options=""):
    return xbench(f"show {saved('amd.json', first)} {saved('intel.json', second)} {options}")


def tables_of(first, second):
    return tables(joined(amd=first, intel=second))


@pytest.fixture
def machines():
    return document(AMD, cpu="AMD"), document(INTEL, cpu="Intel")


def test_each_target_stands_against_itself_on_the_first_machine(machines):
    assert_golden("machines.txt", shown(*machines).out)


def test_each_family_has_a_mean_of_its_own(machines):
    for made in machines:
        made.cases[0].operator, made.cases[0].display = "blur", Display("filtering", "blur", "")
    means = tables_of(*machines)[-1]
    assert ["filtering", "torch", "1", "2.0× faster"] in means
    assert ["convolution", "torch", "1", "8.0× faster"] in means


def test_a_mean_does_not_hide_differences_that_cancel():
    first = document({3: (13,), 7: (1,)}, ["torch"], cpu="AMD")
    both = joined(amd=first, intel=document({3: (1,), 7: (13,)}, ["torch"]))
    for text in (summary.sentences(both, for_one_row=True)[0], tables(both)[-1][0][-1]):
        assert re.search("13× faster.+13× slower", text)


def test_the_answer_names_a_setting_that_differs_between_the_machines(machines):
    machines[1].targets[0].settings = machines[1].targets[0].settings | {"layout": "nhwc"}
    said = summary.sentences(joined(amd=machines[0], intel=machines[1]), for_one_row=True)
    [flag] = [text for text in said if "layout" in text]
    assert re.search("^torch .+nhwc on intel, nchw on amd", flag)


def test_one_ratio_has_one_value_throughout_the_page():
    # The first ratio is 1.4749, and that of the rounded times 1.48.
    first = document({7: (1.004, 1.4808)}, cpu="AMD")
    saved("amd.json", first), saved("intel.json", document({7: (1.4808, 1.004)}))
    assert xbench("report amd.json intel.json").code == 0
    assert set(re.findall(r"1\.4\d×", Path("report.html").read_text())) == {"1.48×"}


def test_the_released_columns_keep_their_meaning_and_the_new_ones_follow(machines):
    row = shown(*machines, "--format csv").rows[3]
    assert (row["target"], row["hardware"], row["ratio"]) == ("intel megengine", "Intel", "8")
    assert (row["file"], row["same_target_ratio"], row["same_target_verdict"]) == (
        "intel",
        "2",
        "slower",
    )
    assert list(row).index("file") == list(row).index("hardware") + 1


@pytest.mark.parametrize(("cpu", "verdict"), [("Chip", "unclear"), ("Other", "slower")])
def test_a_machines_drift_is_no_difference_but_another_machines_speed_is(cpu, verdict):
    first, second = document({7: (1,)}, ["torch"]), document({7: (1.9,)}, ["torch"], 1.9, cpu)
    row = shown(first, second, "--format csv").rows[1]
    assert (row["verdict"], row["same_target_verdict"]) == (verdict, verdict)


def test_a_joined_document_can_be_saved_shown_and_joined_again(machines):
    Path("both.json").write_text(shown(*machines, "--format json").out)
    assert xbench("show both.json").out == shown(*machines).out
    arm = saved("arm.json", document(AMD, cpu="Arm"))
    assert xbench(f"show both.json {arm}").out == xbench(f"show amd.json intel.json {arm}").out


def test_files_without_a_common_target_stand_against_the_first_column():
    found = tables_of(document({7: (4,)}, ["torch"]), document({7: (1,)}, ["jax"]))
    assert found == [[["4.00", "1.00", "4.0× faster"]]]


def test_a_target_or_case_that_the_first_machine_lacks_has_a_time_and_no_ratio():
    assert tables_of(document({3: (2,)}, ["torch"], cpu="AMD"), document(INTEL))[0][:3] == [
        ["torch", "3", "2.00", "1.00", "2.0× faster"],
        ["torch", "7", "- [1]", "1.00", ""],
        ["megengine", "3", "- [1]", "16.0", ""],
    ]


def test_a_list_has_a_total_for_each_target():
    first, second = (
        model([("net", "a", "convolution", 2, a), ("net", "b", "pooling", 1, b)], cpu=cpu)
        for cpu, a, b in (("AMD", (2, 8), (2, 2)), ("Intel", (1, 16), (1, 4)))
    )
    assert tables_of(first, second)[-1] == [
        ["torch", "6.00", "3.00", "2.0× faster"],
        ["megengine", "18.0", "36.0", "2.0× slower"],
    ]


def test_versus_files_stand_like_for_like_too():
    first, second = (
        document({3: (a,), 7: (b,)}, ["torch"], cpu=cpu, method=Method(versus="kernel"))
        for cpu, a, b in (("AMD", 2, 8), ("Intel", 1, 16))
    )
    for made in (first, second):
        made.cases[1].group = 0
        made.cases[1].cells[0].ratio = None
    times, winners, _ = tables_of(first, second)
    assert times == [["3", "2.00", "1.00", "2.0× faster"], ["7", "8.00", "16.0", "2.0× slower"]]
    assert winners == [["dwconv", "kernel 3 4.0×", "kernel 3 16×"]]

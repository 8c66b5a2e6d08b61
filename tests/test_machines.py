"""Files side by side: each target against itself, who wins on each machine, and the means."""

import pytest
from documents import document, model, saved
from support import xbench

from xbench.results.document import Display, Method

AMD = {3: (2, 8), 7: (8, 2)}
INTEL = {3: (1, 16), 7: (1, 4)}


def shown(first, second, options=""):
    return xbench(f"show {saved('amd.json', first)} {saved('intel.json', second)} {options}")


@pytest.fixture
def machines():
    return document(AMD, cpu="AMD"), document(INTEL, cpu="Intel")


def test_each_target_stands_against_itself_on_the_first_machine(machines):
    text = shown(*machines).text
    assert (
        "target kernel amd ms intel ms intel vs amd "
        "torch 3 2.00 1.00 2.0× faster torch 7 8.00 1.00 8.0× faster "
        "megengine 3 8.00 16.0 2.0× slower megengine 7 2.00 4.00 2.0× slower"
    ) in text
    assert "kernel on amd on intel 3 torch 4.0× torch 16× 7 megengine 4.0× torch 4.0×" in text
    assert "On intel, megengine: fastest in 0 of 2 cases; geometric mean 8.0× slower" in text
    assert text.endswith("convolution torch 2 4.0× faster convolution megengine 2 2.0× slower")
    assert "| convolution | torch | 2 | 4.0× faster |" in shown(*machines, "--format markdown").out


def test_each_family_has_a_mean_of_its_own(machines):
    for made in machines:
        made.cases[0].operator, made.cases[0].display = "blur", Display("filtering", "blur", "")
    text = shown(*machines).text
    assert "filtering torch 1 2.0× faster" in text
    assert "convolution torch 1 8.0× faster" in text


def test_the_released_columns_keep_their_meaning_and_the_new_ones_follow(machines):
    row = shown(*machines, "--format csv").rows[3]
    assert (row["target"], row["hardware"], row["ratio"]) == ("intel megengine", "Intel", "8")
    assert list(row.items())[-6:-4] == [("file", "intel"), ("same_target_ratio", "2")]
    assert row["same_target_verdict"] == "slower"


@pytest.mark.parametrize(("cpu", "verdict"), [("Chip", "unclear"), ("Other", "slower")])
def test_a_machines_drift_is_no_difference_but_another_machines_speed_is(cpu, verdict):
    first, second = document({7: (1,)}, ["torch"]), document({7: (1.9,)}, ["torch"], 1.9, cpu)
    row = shown(first, second, "--format csv").rows[1]
    assert (row["verdict"], row["same_target_verdict"]) == (verdict, verdict)


def test_a_joined_document_can_be_saved_shown_and_joined_again(machines):
    with open("both.json", "w") as file:
        file.write(shown(*machines, "--format json").out)
    assert xbench("show both.json").out == shown(*machines).out
    arm = saved("arm.json", document(AMD, cpu="Arm"))
    assert xbench(f"show both.json {arm}").out == xbench(f"show amd.json intel.json {arm}").out


def test_files_without_a_common_target_stand_against_the_first_column():
    text = shown(document({7: (4,)}, ["torch"]), document({7: (1,)}, ["jax"])).text
    assert "amd torch ms intel jax ms intel jax vs amd torch 4.00 1.00 4.0× faster" in text


def test_a_target_or_case_that_the_first_machine_lacks_has_a_time_and_no_ratio():
    text = shown(document({3: (2,)}, ["torch"], cpu="AMD"), document(INTEL)).text
    assert "torch 3 2.00 1.00 2.0× faster torch 7 - [1] 1.00 megengine 3 - [1] 16.0" in text


def test_a_list_has_a_total_for_each_target():
    first, second = (
        model([("net", "a", "convolution", 2, a), ("net", "b", "pooling", 1, b)], cpu=cpu)
        for cpu, a, b in (("AMD", (2, 8), (2, 2)), ("Intel", (1, 16), (1, 4)))
    )
    text = shown(first, second).text
    assert "total 6.00 100% 3.00 100% 2.0× faster" in text
    assert "total 18.0 100% 36.0 100% 2.0× slower" in text
    assert "On amd, megengine is 3.0× slower than torch in the total of net." in text


def test_versus_files_stand_like_for_like_too():
    first, second = (
        document({3: (a,), 7: (b,)}, ["torch"], cpu=cpu, method=Method(versus="kernel"))
        for cpu, a, b in (("AMD", 2, 8), ("Intel", 1, 16))
    )
    for made in (first, second):
        made.cases[1].group = 0
        made.cases[1].cells[0].ratio = None
    text = shown(first, second).text
    assert "3 2.00 1.00 2.0× faster 7 8.00 16.0 2.0× slower" in text
    assert "on amd on intel kernel 3 4.0× kernel 3 16×" in text

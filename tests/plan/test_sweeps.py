"""From a command line to its cases."""

import numpy as np
import pytest
from support import listed, refusal, shell, xbench

from xbench.ops import OPERATORS
from xbench.plan.syntax import BadValue, as_text


def column(command, name):
    return [row[name] for row in listed(command)]


@pytest.mark.parametrize(
    ("text", "kernels"),
    [
        ("7,17,27", "7 17 27"),
        ("3..9:2", "3 5 7 9"),
        ("3..5", "3 4 5"),
        ("2..20:x2", "2 4 8 16"),
        ("51x5,5X51,7x7", "51x5 5x51 7"),
        ("' 7 , 9, '", "7 9"),
        ("3 --kernel 5 --kernel 3", "3 5"),
    ],
)
def test_sweep_syntax(text, kernels):
    assert column(f"dwconv --resolution 16 --kernel {text}", "kernel") == kernels.split()


def test_units_are_powers_of_two():
    assert column("create --op ones --size 64k,1M", "size") == ["65536", "1048576"]


def test_dtypes_go_by_their_usual_names():
    found = column("create --op ones --dtype FP32,f32,float,half,double,bf16,int,uint8", "dtype")
    assert found == ["float32", "float16", "float64", "bfloat16", "int32", "uint8"]


def test_the_defaults_of_dwconv():
    rows = listed("dwconv")
    assert [(r["resolution"], r["kernel"], r["padding"]) for r in rows] == [
        (resolution, kernel, padding)
        for resolution in ("16", "32")
        for kernel, padding in (("7", "3"), ("17", "8"), ("27", "13"))
    ]
    assert {(r["batch"], r["channels"], r["depth"], r["dtype"]) for r in rows} == {
        ("1", "64", "12", "float32")
    }
    assert {(r["batch"], r["channels"]) for r in listed("dwconv --device cuda")} == {("64", "256")}


def test_a_pools_stride_follows_its_kernel():
    [row] = listed("pool --op max --kernel 3x2")
    assert (row["stride"], row["padding"]) == ("3x2", "0")


def test_options_that_an_op_ignores_do_not_repeat_its_case():
    assert len(listed("pool --op adaptive-avg --kernel 2,3,4")) == 1


def test_a_matmuls_size_stands_for_the_sides_that_are_not_given():
    assert listed("matmul --size 8") == listed("matmul --m 8 --n 8 --k 8")
    sides = [(row["m"], row["n"], row["k"]) for row in listed("matmul --size 8,16 --m 1")]
    assert sides == [("1", "8", "8"), ("1", "16", "16")]


def test_elementwise_has_a_pass_column_only_where_backward_is_asked_for():
    assert "pass" not in listed("elementwise --pass forward")[0]
    assert column("elementwise --op add --pass forward,backward", "pass") == ["forward", "backward"]


def test_each_elementwise_op_defaults_to_dtypes_that_suit_it():
    rows = listed("elementwise --op add,int-div,cast")
    pairs = [(row["dtype"], row["other_dtype"]) for row in rows]
    assert pairs == [("float32", "float32"), ("int32", "int32"), ("float32", "float16")]


def test_the_quick_suite_has_one_case_of_each_operator():
    assert column("run quick", "operator") == list(OPERATORS)


def test_the_transformer_suite_decodes_one_token_without_a_mask():
    rows = listed("run transformer --tag decode")
    assert {row["operator"] for row in rows} == {"linear", "attention", "norm", "elementwise"}
    [attention] = [row for row in rows if row["operator"] == "attention"]
    assert (attention["length"], attention["causal"]) == ("1", "off")


def test_numpy_values_are_read_as_pythons_are():
    given = [np.arange(3, 8, 2), np.array([True, False]), np.bool_(True), [np.int64(4)]]
    assert list(map(as_text, given)) == ["3,5,7", "on,off", "on", "4"]
    with pytest.raises(BadValue, match="cannot hold lists"):
        as_text(np.ones((2, 2), int))


def test_an_impossible_combination_is_noted_and_the_rest_stay():
    outcome = xbench("dwconv --resolution 8 --kernel 3,9 --padding 0 --dry-run --format csv")
    assert (outcome.code, outcome.column("kernel")) == (0, ["3"])
    assert "--kernel 9 is larger than --resolution 8" in outcome.err


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("dwconv --kernel 0", "--kernel 0: 0 is too small"),
        ("dwconv --kernel abc", "--kernel abc: 'abc' is not a whole number"),
        ("dwconv --kernel 9..3", "--kernel 9..3: the range runs backward; write 3..9"),
        ("dwconv --kernel 3..9:0", "--kernel 3..9:0"),
        ("dwconv --kernel ''", "--kernel : no value"),
        ("dwconv --kernel 3x3x3", "--kernel 3x3x3 has 3 axes"),
        ("dwconv --kernel 9 --resolution 4 --padding 0", "--kernel 9 is larger than"),
        ("dwconv --kernel 1..1000000000000", "the most is 100,000"),
        ("dwconv --kernel 1..1000 --resolution 1..1000", "1,000,000 cases"),
        ("dwconv --dtype flaot32", "Did you mean 'float32'?"),
        ("dwconv --threads 0", "--threads 0"),
        ("dwconv --precision 5", "--precision 5: write a percentage"),
        ("dwconv --max-time 0", "--max-time 0"),
        ("dwconv --shard 3/2", "--shard 3/2"),
        ("dwconv --device tpu", "--device tpu"),
        ("dwconv --versus colour", "--versus colour: no such axis"),
        ("dwconv --resume", "--resume needs --save"),
        ("dwconv --plot plot.pdf", "must end in .png or .svg"),
        ("dwconv --save missing/results.json", "cannot write there"),
        ("conv2d --groups 5", "--groups 5 does not divide --channels 64"),
        ("pool --op fractional-max --dims 1", "not --dims 1"),
        ("elementwise --op add --size 4 --shape 4", "both set the operands' shapes"),
        ("elementwise --op add --shape 4x3 --other-shape 2", "does not broadcast"),
        ("elementwise --op '__import__(1)'", "is unknown"),
        ("elementwise --op add --shape 1Gx1Gx1G", "is too large"),
        ("elementwise --op cast --other-dtype float32", "does nothing"),
        ("attention --kv-heads 5", "--kv-heads 5 does not divide --heads 12"),
        ("norm --op group --shape 2x6x4 --groups 4", "does not divide the 6 channels"),
        ("norm --op batch --shape 6", "needs a batch and channels"),
        ("softmax --shape 4x5 --axis 2", "has no --axis 2"),
        ("softmax --axis all", "'all' is not a whole number"),
        ("create --pass backward", "create has only a forward pass"),
        ("dwconf", "Did you mean 'dwconv'?"),
        ("dwconv -b troch", "--backend troch: no such backend. Did you mean 'torch'?"),
        ("dwconv -b torch:layuot=nhwc", "Did you mean 'layout'?"),
        ("dwconv -b jax:mkldnn=off", "jax has no setting 'mkldnn'"),
        ("dwconv -b onnxruntime --layout nhwc", "onnxruntime has no setting 'layout'"),
        ("dwconv -b torch:label=a,jax:label=a", "two targets have the label 'a'"),
        ("dwconv -b torch==--index-url", "is not one version"),
        ("dwconv -b torch:python=nowhere", "'nowhere' is not a program"),
        ("dwconv -b absent.py", "there is no file"),
    ],
)
def test_bad_input_gets_one_message_and_starts_no_worker(command, message, monkeypatch):
    monkeypatch.setattr("subprocess.Popen", None)
    assert message in refusal(command)


def test_only_a_real_star_import_is_refused_in_timed_code():
    assert "move that to --setup" in refusal("expr 'if True: from math import *'")
    assert xbench("""expr 'len("import *")' --dry-run""").code == 0


def test_shards_share_out_every_case_once():
    command = "dwconv --kernel 3..21:2"
    shards = [listed(f"{command} --shard {k}/3") for k in (1, 2, 3)]
    assert [len(shard) for shard in shards] == [7, 7, 6]
    together = [row for shard in shards for row in shard]
    assert sorted(map(str, together)) == sorted(map(str, listed(command)))


@pytest.mark.parametrize("unbuffered", ["", "1"])
def test_a_closed_pipe_gives_no_traceback(unbuffered):
    command = "xbench create --size 1..2000 --dry-run --format csv | head -1"
    outcome = shell(command, PYTHONUNBUFFERED=unbuffered)
    assert outcome == (141, "operator,op,size,dtype\n", "")


@pytest.mark.parametrize(
    ("command", "code"),
    [("run - <&-", 2), ("create --dry-run >&-", 0), ("create --size 0 2>&-", 2)],
)
def test_a_closed_stream_gives_no_traceback(command, code):
    outcome = shell(f"xbench {command}")
    assert (outcome.code, outcome.out, "Traceback" in outcome.err) == (code, "", False)

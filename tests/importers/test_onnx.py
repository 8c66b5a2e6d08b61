"""ONNX models as layer lists."""

import os
from contextlib import suppress
from pathlib import Path

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from lists import damaged, fields
from onnx_models import exported
from support import listed, planned, refusal, shell, xbench
from torch import nn

from xbench.errors import UsageError


class Shuffle(nn.Module):
    """Its padding, split and reshapes are exported as arithmetic on shapes."""

    def __init__(self):
        super().__init__()
        self.first, self.second = nn.Conv2d(3, 8, 3), nn.Conv2d(4, 4, 1)

    def forward(self, x):
        x = self.first(nn.functional.pad(x, (1, 1, 1, 1), mode="reflect"))
        n, c, h, w = x.shape
        x = x.view(n, 2, c // 2, h, w).transpose(1, 2).reshape(n, -1, h, w)
        return self.second(x.chunk(2, 1)[1])


class BatchOfOne(Shuffle):
    def forward(self, x):
        return self.second(self.first(x).reshape(1, 4, 60, 30))


def run(data):
    Path("model.onnx").write_bytes(data)
    return "run model.onnx"


def left_out():
    [listing] = planned("run", "model.onnx").plan.listings
    return listing.left_out


def test_a_model_from_torch_gives_its_nodes():
    outcome = xbench(run(exported()) + " --dry-run --format csv")
    assert [
        " ".join(line.split())
        for line in fields(outcome.rows, "operator op resolution shape kernel bias count")
    ] == [
        "conv2d 32 3 on 1",
        "elementwise relu 1x2x16x16 1",
        "pool max 16 2 1",
        "dwconv 8 3x1 off 2",
        "elementwise add 1x2x8x8 1",
        "pool adaptive-avg 8 1",
        "linear on 1",
    ]
    assert left_out() == {}


def test_batch_fills_a_dynamic_batch():
    rows = listed(run(exported(0)) + " --batch 5")
    assert (rows[0]["batch"], rows[1]["shape"]) == ("5", "5x2x16x16")


def test_batch_replaces_a_fixed_batch_everywhere_or_is_refused():
    assert listed(run(exported()) + " --batch 5") == listed(run(exported(0)) + " --batch 5")
    message = refusal(run(exported(net=BatchOfOne)) + " --batch 5")
    assert "fixes its batch at 1 before the node '/second/Conv'" in message


def test_a_second_dynamic_input_leaves_the_first_ones_batch():
    model = onnx.load_from_string(exported())
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 4
    model.graph.input.append(onnx.helper.make_tensor_value_info("extra", 1, ["n", 2]))
    assert listed(run(model.SerializeToString()))[0]["batch"] == "4"


def test_shapes_that_the_model_computes_are_followed():
    for dynamic, batch, opset in (((), 1, 17), ((0,), 5, 17), ((0,), 5, 11)):
        rows = listed(f"{run(exported(*dynamic, net=Shuffle, opset=opset))} --batch {batch}")
        assert fields(rows, "batch channels resolution") == [f"{batch} 3 34", f"{batch} 4 32"]


def test_dim_sets_any_other_free_axis():
    command = run(exported(0, 2))
    assert "Set it with --dim axis2=N" in refusal(command)
    assert listed(f"{command} --dim axis2=64")[0]["resolution"] == "64x32"
    rows = listed(f"{command} --dim axis2=16,64 --dim axis0=3")
    assert fields(rows[:1] + rows[7:8], "batch resolution") == ["3 16x32", "3 64x32"]
    assert "Did you mean 'axis2'?" in refusal(f"{command} --dim axis2=8,axs2=8")
    assert "write NAME=N" in refusal(f"{command} --dim 8")
    assert "no free axis of this name" in refusal("run resnet-50 --dim len=8")


class Encoder(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.project = nn.LayerNorm(32), nn.Linear(32, 8)

    def forward(self, x):
        x = nn.functional.gelu(self.project(self.norm(x)))
        scores = (x @ x.transpose(2, 3)).softmax(-1)
        return nn.functional.silu(scores).sum(1) ** 2


@pytest.mark.parametrize("opset", [11, 17, 20])
def test_a_layer_is_one_layer_however_many_nodes_the_exporter_made_of_it(opset):
    outcome = xbench(run(exported(net=Encoder, opset=opset)) + " --dry-run --format csv")
    names = "operator op shape axis rows in_features out_features bias batch m n k"
    assert [" ".join(line.split()) for line in fields(outcome.rows, names)] == [
        "norm layer 1x3x32x32",
        "linear 96 32 8 on",
        "elementwise gelu 1x3x32x8",
        "matmul 3 32 32 8",
        "softmax 1x3x32x32 -1",
        "elementwise silu 1x3x32x32",
        "reduce sum 1x3x32x32 1",
        "elementwise square 1x32x32",
    ]
    assert left_out() == {"Transpose": 1}


def written(body, inputs="float[1,4,6,6] x", options="", **weights):
    """Reads a model in ONNX's text form. Each weight is given by its shape, or as an array."""
    head = '<ir_version: 10, opset_import: ["": 23, "com.microsoft": 1]>'
    model = onnx.parser.parse_model(f"{head} g ({inputs}) => (float[] y) {{ {body} }}")
    model.graph.output[0].type.tensor_type.ClearField("shape")
    for name, value in weights.items():
        array = np.ones(value, np.float32) if isinstance(value, tuple) else np.asarray(value)
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return xbench(f"{run(model.SerializeToString())} {options} --dry-run --format csv")


def test_a_first_axis_is_not_the_batch_if_another_input_has_it_later():
    model = ("y = Add(x, mask)", "float[batch,seq,seq] x, float[seq,seq] mask")
    assert "--dim seq=N" in written(*model).err
    rows = written(*model, "--dim seq=5 --batch 2").rows
    assert fields(rows, "shape other_shape") == ["2x5x5 5x5"]


def test_a_quantised_product_is_left_to_xbench_model():
    body = """q = QuantizeLinear(x, scale) d = DequantizeLinear(q, scale)
        w = DequantizeLinear(stored, scale) y = Conv(d, w)"""
    outcome = written(body, scale=(), stored=np.ones((4, 4, 3, 3), np.int8))
    assert outcome.code == 2
    assert "1 Conv (quantised)" in outcome.text and "xbench model model.onnx" in outcome.text


@pytest.mark.parametrize(
    "cube", ["square = Mul(x, x) cube = Mul(x, square)", "cube = Pow(x, three)"]
)
def test_gelu_by_tanh_is_one_layer_however_it_is_spelt(cube):
    body = f"""{cube} a = Mul(small, cube) b = Add(x, a) c = Mul(b, root) t = Tanh(c)
        d = Add(one, t) e = Mul(x, d) y = Mul(half, e)"""
    numbers = {"small": 0.044715, "root": 0.797885, "one": 1, "half": 0.5, "three": 3}
    weights = {name: np.float32(value) for name, value in numbers.items()}
    assert written(body, **weights).column("op") == ["gelu-tanh"]
    assert "tanh" in written(body, **weights | {"half": np.float32(2)}).column("op")


def test_an_rms_norm_that_casts_is_one_layer():
    body = """wide = Cast<to=1>(x) square = Mul(wide, wide) mean = ReduceMean(square, last)
        safe = Add(mean, epsilon) root = Sqrt(safe) normed = Div(wide, root)
        narrow = Cast<to=10>(normed) y = Mul(weight, narrow)"""
    weights = {"last": [-1], "epsilon": np.float32(1e-6), "weight": np.ones(8, np.float16)}
    rows = written(body, "float16[4,8] x", **weights).rows
    assert fields(rows, "operator op shape dtype") == ["norm rms 4x8 float16"]


@pytest.mark.parametrize(
    ("node", "width"), [("FastGelu(x)", "6"), ("FusedMatMul<transB=1>(x, w)", "3")]
)
def test_shapes_are_followed_through_an_operator_of_onnx_runtime(node, width):
    outcome = written(f"a = com.microsoft.{node} y = Relu(a)", w=(3, 6))
    assert outcome.column("shape") == [f"1x4x6x{width}"]
    assert outcome.column("op") == ["relu"]


LOOP = """Loop(times, , a) <body = each (int64 i, bool go, float[1,4,6,6] v)
    => (bool on, float[1,4,6,6] next) { on = Identity(go) next = Exp(v) }>"""


@pytest.mark.parametrize(
    ("node", "heavy"),
    [(LOOP, ["Loop"]), ("ConvTranspose(a, w)", ["ConvTranspose"]), ("Selu(a)", [])],
    ids=["Loop", "ConvTranspose", "Selu"],
)
def test_one_node_of_ten_that_may_be_much_of_the_work_is_named(node, heavy):
    relus = " ".join(f"r{n + 1} = Relu(r{n})" for n in range(8))
    written(f"r0 = Relu(x) {relus} a = Identity(r8) y = {node}", times=9, w=(4, 64, 3, 3))
    [listing] = planned("run", "model.onnx").plan.listings
    assert (sum(listing.left_out.values()), listing.heavy_left_out) == (1, heavy)


def test_reading_takes_work_in_proportion_to_the_nodes(monkeypatch):
    """Each Reshape needs a computed shape, which stops onnx's inference of a whole model."""
    infer, inferred = onnx.shape_inference.infer_shapes, []

    def counted(model):
        inferred.extend(model.graph.node)
        return infer(model)

    monkeypatch.setattr(onnx.shape_inference, "infer_shapes", counted)
    block = "s{0} = Shape(x{0}) r{0} = Reshape(x{0}, s{0}) x{1} = Relu(r{0})"
    blocks = " ".join(block.format(n, n + 1) for n in range(50))
    assert written(f"{blocks} y = Identity(x50)", "float[n,4] x0").column("count") == ["50"]
    assert len(inferred) == 151


def test_a_sum_is_its_additions():
    assert fields(written("y = Sum(x, x, x)").rows, "op shape count") == ["add 1x4x6x6 2"]


def test_a_node_of_unknown_shape_is_left_out_and_counted():
    outcome = written("r = Relu(x) n = NonZero(r) c = Cast<to=1>(n) y = Exp(c)")
    assert outcome.column("op") == ["relu"]
    assert left_out() == {"NonZero": 1, "Cast (of unknown shape)": 1, "Exp (of unknown shape)": 1}
    assert "winner" in outcome.text


def test_nodes_are_not_joined_when_another_reads_between_them():
    outcome = written("s = Sigmoid(x) m = Mul(x, s) y = Add(m, s)")
    assert outcome.column("op") == ["sigmoid", "mul", "add"]


def test_attention_is_read_unless_it_has_a_mask():
    inputs = "float[2,4,6,8] q, float[2,2,5,8] k, float[6,5] mask"
    outcome = written("a = Attention<is_causal=1>(q, k, k) y = Attention(a, k, k, mask)", inputs)
    names = "batch heads kv_heads length kv_length head_size causal"
    assert fields(outcome.rows, names) == ["2 4 2 6 5 8 on"]
    assert "1 Attention (with a mask" in outcome.text


def test_a_huge_file_is_refused():
    command = run(exported())
    os.truncate("model.onnx", 3_000_000_000)
    assert "over 2 GB" in refusal(command)
    os.truncate("model.onnx", 1_500_000_000)
    outcome = shell(f"ulimit -v 1000000; xbench {command}", OPENBLAS_NUM_THREADS="1")
    assert (outcome.code, "memory" in outcome.text) == (2, True), outcome


def test_weights_in_other_files_are_not_read():
    expected = listed(run(exported()))
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load_from_string(exported()), "model.onnx", **external)
    Path("weights").unlink()
    assert listed("run model.onnx") == expected


def test_another_kind_of_file_is_refused():
    assert "model.onnx is not a valid ONNX model" in refusal(run(b"name,kernel\n"))


@settings(max_examples=200)
@given(damaged([exported()]))
def test_any_bytes_give_cases_or_a_clear_error(data):
    run(data)
    with suppress(UsageError):
        assert planned("run", "model.onnx").rows()

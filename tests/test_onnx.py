"""ONNX models as layer lists."""

import warnings
from contextlib import suppress
from functools import cache
from io import BytesIO
from pathlib import Path

import onnx
import torch
from hypothesis import given, settings
from support import listed, refusal, xbench
from test_lists import damaged, fields
from torch import nn

from xbench.errors import UsageError
from xbench.job import Job


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 2, 3, 2, 1), nn.ReLU(), nn.MaxPool2d(2))
        self.mix = nn.Conv2d(2, 2, (3, 1), padding=(1, 0), groups=2, bias=False)
        self.head = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(2, 2))

    def forward(self, x):
        x = self.stem(x)
        return self.head(x + self.mix(self.mix(x)))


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


@cache
def exported(*dynamic, net=Net, opset=None):
    file, axes = BytesIO(), {"image": {axis: f"axis{axis}" for axis in dynamic}}
    torch.manual_seed(0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        image = (torch.ones(1, 3, 32, 32),)
        torch.onnx.export(
            net(),
            image,
            file,
            input_names=["image"],
            dynamic_axes=axes,
            dynamo=False,
            opset_version=opset,
        )
    return file.getvalue()


def run(data):
    Path("model.onnx").write_bytes(data)
    return "run model.onnx"


def test_a_model_from_torch_gives_its_nodes_and_names_the_rest():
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
    ]
    assert "Nodes left out: 1 Flatten, 1 Gemm" in outcome.err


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


def test_any_other_unknown_dimension_is_refused():
    assert "axis 2 ('axis2') of the input 'image' has no fixed size" in refusal(run(exported(0, 2)))


def test_weights_in_other_files_are_not_read():
    expected = listed(run(exported()))
    external = {"save_as_external_data": True, "location": "weights", "size_threshold": 0}
    onnx.save(onnx.load_from_string(exported()), "model.onnx", **external)
    Path("weights").unlink()
    assert listed("run model.onnx") == expected


def test_another_kind_of_file_is_refused():
    assert "model.onnx is not a valid ONNX model" in refusal(run(b"name,kernel\n"))


@settings(max_examples=300)
@given(damaged([exported()]))
def test_any_bytes_give_cases_or_a_clear_error(data):
    run(data)
    with suppress(UsageError):
        assert Job("model.onnx", {}, [], is_operator=False).listing()[0]

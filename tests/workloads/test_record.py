"""A torch model as a layer list."""

import sys
import warnings
from pathlib import Path

import pytest
import torch
from support import ROOT, listed, refusal, xbench
from torch import nn
from torch.nn import functional as f

from xbench.errors import UsageError
from xbench.importers.models import UNSTEADY, read_recording
from xbench.ops import operator
from xbench.protocol.messages import Built
from xbench.protocol.work import ModelRow
from xbench.workloads.model import record
from xbench.workloads.model.model import Model


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        torch.tanh(inputs[0].new_empty(1, dtype=torch.float32))  # so that no list is empty
        return self.function(*inputs)


def captured(call, *inputs, batch=None, dims=None):
    """In this process, which spares each test the import of torch."""
    model, row = Model(call, inputs, {}), ModelRow(batch=batch, dims=tuple((dims or {}).items()))
    built = Built(0, model.axes(), [], model.warnings(row), [])
    model.fit(row)
    with warnings.catch_warnings(), torch.compiler.set_stance("default"):
        warnings.simplefilter("ignore")
        recording = record.record(model)
    torch.backends.mha.set_fastpath_enabled(True)
    return read_recording(built, recording, "model.py")


def described(sweep):
    definition = operator(sweep.operator)
    case = definition.resolve(next(sweep.combinations(cuda=False)))
    return {"operator": sweep.operator} | definition.written(case)


IMAGE, TOKENS = torch.ones(2, 4, 9, 9), torch.ones(2, 5, 8)
HEADS = torch.ones(2, 4, 5, 8)


@pytest.mark.parametrize(
    ("layer", "data", "expected"),
    [
        (nn.Conv2d(4, 6, 3, 2, 1, groups=2), IMAGE, "conv2d groups=2 stride=2 padding=1 bias=True"),
        (nn.Conv2d(4, 4, 4, padding="same", groups=4), IMAGE, "dwconv padding=same"),
        (nn.Conv2d(4, 4, 3, padding="valid", dilation=2), IMAGE[0], "conv2d batch=1 dilation=2"),
        (nn.Conv1d(5, 3, 3, padding=1), TOKENS, "conv2d resolution=1x8 kernel=1x3 padding=0x1"),
        (nn.MaxPool2d(3), IMAGE, "pool op=max kernel=3 stride=3"),
        (nn.AdaptiveAvgPool1d(2), TOKENS, "pool op=adaptive-avg dims=1 output_size=2"),
        (nn.Linear(8, 3, bias=False), TOKENS, "linear rows=10 out_features=3 bias=False"),
        (nn.LayerNorm((5, 8)), TOKENS, "norm op=layer shape=2x40"),
        (nn.LayerNorm(8, elementwise_affine=False), TOKENS, "norm op=layer shape=2x5x8"),
        (nn.LayerNorm(8, bias=False), TOKENS, "norm op=layer shape=2x5x8"),
        (nn.LogSoftmax(1), TOKENS, "softmax axis=1"),
        (nn.AdaptiveMaxPool2d(2), IMAGE, "pool op=adaptive-max dims=2 output_size=2"),
        (nn.AdaptiveMaxPool1d(2), TOKENS, "pool op=adaptive-max dims=1 output_size=2"),
        (nn.RMSNorm(8), TOKENS, "norm op=rms shape=2x5x8"),
        (nn.GroupNorm(2, 4), IMAGE, "norm op=group groups=2"),
        (nn.BatchNorm2d(4), IMAGE, "norm op=batch shape=2x4x9x9"),
        (nn.GELU("tanh"), TOKENS.half(), "elementwise op=gelu-tanh dtype=float16"),
        (lambda x: x @ x.mT, HEADS, "matmul batch=8 m=5 n=5 k=8 transpose=b"),
        (lambda x: torch.einsum("bik,bjk->bij", x, x), TOKENS, "matmul batch=2 m=5 n=5 k=8"),
        (lambda x: torch.addmm(x[0, 0], x[0], x[0, 0].expand(8, 8)), TOKENS, "linear bias=True"),
        (
            lambda x: f.scaled_dot_product_attention(
                x, x[:, :2, :3], x[:, :2, :3], is_causal=True, enable_gqa=True
            ),
            HEADS,
            "attention heads=4 kv_heads=2 length=5 kv_length=3 head_size=8 causal=True",
        ),
        (lambda x: x.softmax(1), TOKENS, "softmax axis=1"),
        (lambda x: x.mean((-2, -1)), IMAGE, "reduce op=mean shape=2x4x81 axis=-1"),
        (lambda x: x.argmax(), IMAGE, "reduce op=argmax axis=all"),
        (lambda x: x * 0.5, TOKENS, "elementwise op=mul other_shape=1"),
        (lambda x: x + 1, TOKENS, "elementwise op=add-scalar"),
        (lambda x: x.add_(x[0, 0].expand(8) * 0), TOKENS.clone(), "elementwise op=add-inplace"),
        (lambda x: x**3, TOKENS, "elementwise op=cube"),
        (lambda x: x.half(), TOKENS, "elementwise op=cast other_dtype=float16"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_call_becomes_the_case_that_does_its_work(layer, data, expected):
    source = captured(Calling(layer), data)
    name, *values = expected.split()
    found = {f"{key}={value}" for key, value in described(source.sweeps[-1]).items()}
    assert found >= {f"operator={name}", *values}
    assert source.listing.left_out == {}


@pytest.mark.parametrize(
    ("layer", "data", "kind"),
    [
        (nn.ConvTranspose2d(4, 4, 2), IMAGE, "conv_transpose2d"),
        (nn.Conv3d(2, 2, 1), IMAGE, "conv3d (3-D)"),
        (nn.MaxPool2d(2, dilation=2), IMAGE, "max_pool2d (dilated)"),
        (
            lambda x: f.scaled_dot_product_attention(x, x, x, x[0, 0, :, :5]),
            HEADS,
            "scaled_dot_product_attention (with a mask)",
        ),
        (lambda x: x.mT.reshape(-1), TOKENS, "reshape"),
        (lambda x: x.sum((0, 2)), TOKENS, "sum (over separate axes)"),
        (lambda x: x.sum(dtype=torch.float64), TOKENS, "sum (of a dtype that xbench lacks)"),
        (lambda x: x.max(1), TOKENS, "max"),
        (lambda x: x**1.5, TOKENS, "pow (of an exponent that xbench lacks)"),
        (lambda x: 2**x, TOKENS, "pow (of an exponent that xbench lacks)"),
        (torch.relu, TOKENS.to(torch.int8), "relu (of int8)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_work_is_left_out_and_counted(layer, data, kind):
    source = captured(Calling(layer), data)
    assert (len(source.sweeps), source.listing.left_out) == (1, {kind: 1})


def test_views_are_no_layers():
    source = captured(
        Calling(lambda x: f.dropout(x.mT, training=False)[0].float().unbind()), TOKENS
    )
    assert (len(source.sweeps), source.listing.left_out) == (1, {})


def test_coverage_is_a_share_of_the_operators_time(monkeypatch):
    def forward(x):
        x = x.relu().relu().relu().cumsum(0).cumsum(0).cumsum(0).cumsum(0)
        torch.allclose(x, x)  # it returns no tensor

    monkeypatch.setattr(record, "timed", lambda call: (1000, call()))
    listing = captured(forward, TOKENS).listing
    assert listing.covered == pytest.approx(3 / 8)
    assert listing.left_out == {"cumsum": 4, "allclose": 1}


class Decoder(nn.Module):
    """Its cache grows with each call. The caller passes one, or else it keeps its own."""

    def __init__(self):
        super().__init__()
        self.cache = []

    def forward(self, x, cache=None):
        cache = self.cache if cache is None else cache
        cache.append(x)
        keys = torch.cat(cache, 2)
        return f.scaled_dot_product_attention(x, keys, keys)


@pytest.mark.parametrize("passed", [([],), ()], ids=["passed", "kept"])
def test_a_cache_is_as_the_example_inputs_have_it(passed):
    source = captured(Decoder(), HEADS, *passed)
    assert [sweep.given["kv_length"] for sweep in source.sweeps] == [[5]]
    assert (UNSTEADY in source.listing.notes) == (not passed)


def test_batch_says_which_axis_it_set_and_dim_sets_another():
    def forward(tokens, table):
        return tokens.relu(), table.exp()

    def shapes(source):
        return [sweep.given["shape"][0] for sweep in source.sweeps]

    batched = captured(forward, TOKENS.clone(), torch.ones(3), batch=7)
    assert shapes(batched) == [(7, 5, 8), (3,)]
    assert "--dim tokens:1=" in batched.listing.notes[0]
    longer = captured(forward, TOKENS.clone(), torch.ones(3), dims={"tokens:1": 7})
    assert shapes(longer)[0] == (2, 7, 8)


def test_an_exported_program_gives_the_layers_of_its_module():
    module = nn.Sequential(nn.Linear(8, 3), nn.ReLU())
    program = torch.export.export(module, (TOKENS,)).module()
    layers = [list(map(described, captured(each, TOKENS).sweeps)) for each in (module, program)]
    assert layers[0] == layers[1] and len(layers[0]) == 2


@pytest.mark.parametrize(("data", "op"), [(TOKENS, "sin"), (-TOKENS, "cos")], ids=["if", "else"])
def test_cond_gives_the_branch_that_was_taken(data, op):
    def forward(x):
        return torch.cond(x.sum() > 0, lambda x: x.sin(), lambda x: x.cos(), (x,))

    with torch.compiler.set_stance("force_eager"):
        source = captured(forward, data)
    assert [described(sweep)["op"] for sweep in source.sweeps] == ["sum", "gt", op]


def test_a_model_with_no_layer_to_time_is_sent_to_xbench_model():
    with pytest.raises(UsageError, match=r"xbench model model\.py"):
        captured(nn.Conv3d(2, 2, 1), IMAGE)


def test_channels_last_is_said():
    model = nn.Sequential(nn.Conv2d(4, 4, 3), nn.MaxPool2d(2))
    for order, is_said in ((torch.contiguous_format, False), (torch.channels_last, True)):
        listing = captured(model, IMAGE.to(memory_format=order)).listing
        assert any("--layout nhwc" in note for note in listing.notes) == is_said


def test_the_example_gives_named_and_counted_layers_that_run_again_without_it():
    outcome = xbench(f"run '{ROOT}/examples/tiny_model.py' --batch 2 --dry-run --format csv")
    rows = {(row["name"], row["operator"]): row for row in outcome.rows}
    assert rows["blocks.0.mlp.0", "linear"].items() >= {"rows": "512", "count": "4"}.items()
    assert rows["blocks.0", "attention"].items() >= {"batch": "2", "count": "4"}.items()
    assert "of the measured time of" in outcome.text
    assert listed("run -", outcome.out.encode()) == outcome.rows


MODEL = """\
import os
import torch
from sizes import WIDTH

print("building")

def encoder():
    layer = torch.nn.TransformerEncoderLayer(WIDTH, int(os.environ["HEADS"]), batch_first=True)
    return layer, {"src": torch.ones(1, 3, WIDTH)}

def broken():
    return 1 / 0

if __name__ == "__main__":
    raise SystemExit("training")
"""


@pytest.fixture
def model_file():
    Path("folder").mkdir()
    Path("folder/model.py").write_text(MODEL)
    Path("folder/sizes.py").write_text("WIDTH = 8")


def test_a_named_function_runs_under_the_first_torch_target(model_file):
    Path("python").write_text(f'#!/bin/sh\ntouch used\nexec "{sys.executable}" "$@"')
    Path("python").chmod(0o755)
    rows = listed("run folder/model.py:encoder -b jax,torch:python=./python:env.HEADS=2,torch")
    assert [row["heads"] for row in rows if row["operator"] == "attention"] == ["2"]
    assert Path("used").exists()


def test_an_error_in_the_file_shows_its_own_traceback(model_file):
    message = refusal("run folder/model.py:broken")
    assert 'model.py", line 12, in broken return 1 / 0' in message
    assert "ZeroDivisionError" in message
    assert "record.py" not in message


def test_a_crash_is_reported():
    Path("python").write_text("#!/bin/sh\necho last words; kill -9 $$")
    Path("python").chmod(0o755)
    Path("model.py").touch()
    outcome = xbench("run model.py -b torch:python=./python")
    assert outcome.code == 1
    assert "was killed" in outcome.text and "last words" in outcome.text


def test_only_a_py_file_on_the_command_line_is_run():
    Path("model.txt").write_text("open('ran', 'w')")
    refusal("run model.txt")
    refusal("run -", Path("model.txt").read_bytes())
    assert not Path("ran").exists()

"""--profile and --keep, on the real runtimes."""

import json
import os
from collections import Counter
from pathlib import Path

import onnx
import pytest
from onnx import parser
from support import QUICK, refusal, xbench

import xbench as api
from xbench.backends.base import Kernel
from xbench.backends.torch_trace import passes
from xbench.measure.placing import placed
from xbench.protocol.messages import Profiled
from xbench.results import files

RUNTIMES = ["torch", "onnxruntime", "openvino"]
PLANTED = """
import time, torch
from torch import nn

class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.norm = nn.Conv2d(16, 16, 1, bias=False), nn.BatchNorm2d(16)

    def forward(self, x):
        return self.norm(self.conv(x)).relu()

class Sleep(nn.Module):
    def forward(self, x):
        time.sleep(0.05)
        return x

class Network(nn.Module):
    def __init__(self, planted):
        super().__init__()
        self.blocks = nn.Sequential(Block(), Block(), Block())
        self.tail = nn.ModuleDict({'=slow': planted})

    def forward(self, x):
        return self.tail['=slow'](self.blocks(x))

def build():
    return Network(nn.Conv2d(16, 256, 9)), torch.randn(1, 16, 32, 32)

def sleeping():
    return Network(Sleep()), torch.randn(1, 16, 8, 8)
"""
SLOW = "tail.=slow"
BACKEND = """
import os, time
from xbench.backends.base import Kernel
from xbench.backends.numpy import NumpyBackend

class Mine(NumpyBackend):
    def profile(self, task):
        {}
"""
GRAPH = """<ir_version: 8, opset_import: ["": 17]>
model (float[384, 384] x) => (float[384, 384] y) { a = MatMul(x, x) y = Sigmoid(a) }"""


def sums(rows, name):
    found = Counter()
    for row in rows:
        found[row["target"]] += float(row[name])
    return dict(found)


def largest(rows, target):
    return max((row for row in rows if row["target"] == target), key=lambda x: float(x["share"]))


@pytest.fixture(scope="module")
def planted(tmp_path_factory):
    folder = tmp_path_factory.mktemp("planted")
    (folder / "net.py").write_text(PLANTED)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("xbench.measure.cells.TOLERABLE", 1e9)
        outcome = xbench(
            f"model {folder}/net.py -b {','.join(RUNTIMES)} {QUICK} --profile --format csv "
            f"--save {folder}/results.json --keep {folder}/kept"
        )
    assert outcome.code == 0, outcome.err
    return folder, outcome.rows


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_a_planted_slow_module_is_named(planted, runtime):
    assert largest(planted[1], runtime)["part"] == SLOW


def test_the_parts_add_up_to_each_cells_time(planted):
    folder, rows = planted
    assert list(rows[0])[-5:] == ["part", "target", "time_ms", "share", "kernels"]
    assert sums(rows, "share") == pytest.approx(dict.fromkeys(RUNTIMES, 1), 1e-4)
    cells = files.read(folder / "results.json").cases[0].cells
    assert sums(rows, "time_ms") == pytest.approx({x.target: x.time_ms.value for x in cells}, 1e-4)
    assert xbench(f"show {folder}/results.json --format csv").rows == rows


def test_a_fused_convolution_shares_one_part_with_its_norm_and_relu(planted):
    kernels = {(row["part"], row["target"]): row["kernels"] for row in planted[1]}
    assert set(kernels) == {(x, y) for x in (SLOW, "blocks.*", "(other)") for y in RUNTIMES}
    in_torch = {"aten::conv2d", "aten::batch_norm", "aten::relu"}
    assert set(kernels["blocks.*", "torch"].split("; ")) - {"Python"} == in_torch
    on_torch = files.read(planted[0] / "results.json").cases[0].cells[0].profile.kernels
    assert [kernel.name for kernel in on_torch if kernel.kind == "overhead"] == ["Python"]
    assert "Reorder" in kernels["(other)", "openvino"]


def test_the_kept_files_open(planted):
    kept = planted[0] / "kept"
    for name in ("net.onnx", "onnxruntime.optimised.onnx"):
        assert "Conv" in [node.op_type for node in onnx.load(kept / name).graph.node]
    assert "Convolution" in (kept / "openvino.optimised.xml").read_text()
    for runtime in RUNTIMES:
        assert json.loads((kept / f"{runtime}.trace.json").read_text())


def test_a_backward_step_counts_for_its_module_and_so_does_slow_python():
    Path("net.py").write_text(PLANTED)
    outcome = xbench(
        f"model net.py:sleeping -b torch --pass backward {QUICK} --profile --format csv"
    )
    kernels = {row["part"]: row["kernels"] for row in outcome.rows}
    assert "ConvolutionBackward0" in kernels["blocks.*.conv"]
    assert (largest(outcome.rows, "torch")["part"], kernels[SLOW]) == (SLOW, "Python")


@pytest.mark.parametrize(
    ("name", "part"), [("", "MatMul"), ("/body/body.0/fc/MatMul", "body.0.fc")]
)
def test_a_files_parts_come_from_its_nodes_names_or_else_their_types(name, part):
    model = parser.parse_model(GRAPH)
    model.graph.node[0].name = name
    onnx.save(model, "model.onnx")
    rows = api.run("model", "model.onnx", profile=True, threads=1, max_time="1ms", device="cpu")
    assert [largest(rows, runtime)["part"] for runtime in RUNTIMES[1:]] == [part, part]


def test_an_unknown_node_is_not_taken_for_an_omitted_output():
    model = parser.parse_model(GRAPH)
    model.graph.node[0].op_type = "Dropout"
    model.graph.node[0].output.append("")  # its mask
    onnx.save(model, "model.onnx")
    kernels = [Kernel("Sigmoid", 1, nodes=("y",)), Kernel("Convert", 1, nodes=("the runtime's",))]
    calls = [kernel.calls for kernel in placed(Profiled(kernels), "model.onnx")]
    assert calls == [[("", "Sigmoid#1")], []]


def test_a_profiler_that_is_absent_or_fails_costs_only_its_own_profile():
    profilers = {
        "raises": ("raise RuntimeError('broken')", "broken"),
        "crashes": ("os.abort()", "crashed"),
        "hangs": ("time.sleep(60)", "no answer"),
        "nonsense": ("return [[Kernel('k', float('nan'))]]", "finite"),
        "works": ("return [[Kernel('mine', 1.0, 'some.module')]]", ""),
    }
    for name, (line, _) in profilers.items():
        Path(f"{name}.py").write_text(BACKEND.format(line))
    targets = ",".join(["torch", "numpy", *(f"{name}.py" for name in profilers)])
    outcome = xbench(
        f"expr 'x @ x' --input x=256x256 -b {targets} {QUICK} --profile --timeout 6 "
        "--save results.json --format csv"
    )
    cells = files.read("results.json").cases[0].cells
    assert (outcome.code, {cell.status for cell in cells}) == (0, {"ok"})
    reasons = ["", "no profiler", *(reason for _, reason in profilers.values())]
    for cell, reason in zip(cells, reasons, strict=True):
        assert reason in cell.profile.missing and cell.profile.missing in outcome.err
        assert bool(cell.profile.kernels) != bool(reason)
    parts = [largest(outcome.rows, cell.target)["part"] for cell in cells]
    assert parts == ["aten::matmul", *["(other)"] * 5, "some.module"]
    assert list(sums(outcome.rows, "share").values()) == pytest.approx([1] * 7, 1e-4)


def test_keep_alone_prints_the_cells_and_replaces_only_its_own_files_with_force():
    command = f"expr 'x + 1' --input x=4 {QUICK} --keep kept --format csv"
    Path("kept").mkdir()
    for path in ("kept/notes", "elsewhere"):
        Path(path).write_text("mine")
    os.symlink("../elsewhere", "kept/torch-dtype=float32.trace.json")
    assert "--force" in refusal(command)
    assert xbench(f"{command} --force").column("status") == ["ok"]
    assert "aten::add" in Path("kept/torch-dtype=float32.trace.json").read_text()
    assert [Path(path).read_text() for path in ("kept/notes", "elsewhere")] == ["mine", "mine"]


@pytest.mark.parametrize(
    ("command", "remedy"),
    [
        ("matmul --profile", "--explain"),
        ("matmul --keep kept", "--explain"),
        ("run net.py --profile", "xbench model"),
        ("run suite.toml", "xbench model"),
        ("model net.py --profile --bisect -b torch==2.8.0,torch==2.9.0", "releases it finds"),
        ("model net.py --keep . --force", "input of this run"),
        ("model net.py --keep net.py", "no folder"),
        ("model net.py --keep net.py/inner", "cannot write"),
    ],
)
def test_misuse_is_refused_before_any_code_runs(command, remedy):
    Path("net.py").write_text("open('ran', 'w')")
    Path("suite.toml").write_text("profile = true\n[[sweep]]\noperator = 'matmul'")
    assert remedy in refusal(command)
    assert sorted(os.listdir()) == ["net.py", "suite.toml"]


def test_on_a_gpu_an_operator_takes_the_time_of_the_kernels_that_it_launched():
    def event(name, ts, dur, number=0, cat="cpu_op"):
        return {"name": name, "ts": ts, "dur": dur, "cat": cat, "args": {"External id": number}}

    events = [event("empty span", 0, 10), event("module fc", 5100, 300)]
    for start, name in ((100, "plain pass"), (5000, "marked pass")):
        events += [event(name, start, 3010), event("aten::linear", start + 200, 100)]
        events += [event("aten::mm", start + 210, 50, start), event("k", 9e3, 2e3, start, "kernel")]
    [kernels] = passes(events, on_gpu=True)
    assert [(x.module, x.kind) for x in kernels] == [("fc", "work"), (None, "overhead")]
    assert [kernel.ms for kernel in kernels] == pytest.approx([2, 1])

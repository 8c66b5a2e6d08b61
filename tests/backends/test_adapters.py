"""What an adapter promises beyond right values: weights, settings, threads and refusals."""

import json
import os
import shutil
import sys
from pathlib import Path

import pytest
from kernels.inside import inside
from support import QUICK, cases, checked, checked_together, refusal, xbench

from xbench.backends import BUILT_IN, Setting
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment
from xbench.protocol.messages import Describe

LINEAR = "linear --rows 16 --in-features 64 --bias on"
RUNTIMES = ("onnxruntime", "openvino")
two_cores = pytest.mark.skipif(
    sys.platform != "linux" or len(os.sched_getaffinity(0)) < 2, reason="needs two cores on Linux"
)


def saved(command):
    outcome = xbench(f"{command} {QUICK} --save saved.json --force --format csv")
    assert outcome.code == 0, outcome.text
    return outcome, json.loads(Path("saved.json").read_text())["targets"]


@pytest.mark.parametrize("backend", BUILT_IN)
def test_instances_share_a_process_and_each_set_of_weights_gives_its_own_output(backend):
    assert inside(backend, "in_turn", cases(LINEAR) + cases("softmax --shape 4x8")) == 16


@pytest.mark.parametrize("backend", BUILT_IN)
def test_operands_can_be_overwritten_unnoticed(backend):
    sizes = cases(LINEAR) + cases("elementwise --op add --size 8,7 --dtype int32")
    # MegEngine computes with the host's copy of a tiny tensor.
    expected = {"jax": [False] * 3, "megengine": [True, True, False]}
    assert inside(backend, "overwritten", sizes) == expected.get(backend, [True] * 3)


@pytest.mark.parametrize(
    ("backend", "lacking"),
    [
        ("torch", []),
        ("jax", []),
        ("numpy", ["bfloat16"]),
        ("megengine", ["float64", "int64", "complex64"]),
    ],
)
def test_a_dtype_comes_back_unchanged_or_is_declined(backend, lacking):
    assert inside(backend, "lacking_dtypes") == lacking


def test_jax_is_jitted_unless_told_otherwise(runner):
    jax = runner("jax")
    assert jax.in_effect["compile"] is True
    assert jax.ask(Describe(), compile=False).settings["compile"] is False
    assert checked(jax, *cases("norm --op rms --shape 4x8"), compile=False)[0] == "ok"


@pytest.mark.parametrize("backend", RUNTIMES)
def test_a_runtime_has_its_weights_in_the_model_unless_they_are_inputs(backend):
    assert inside(backend, "with_weights", *cases(LINEAR)) == {
        "auto": ["constant", False],
        "constant": ["constant", False],
        "input": ["input", True],
    }


def test_results_record_the_weights_and_only_the_settings_that_a_backend_has():
    _, targets = saved(f"{LINEAR} -b numpy,numpy:weights=constant,onnxruntime")
    settings = [target["settings"] for target in targets]
    assert [each["weights"] for each in settings] == ["input", "constant", "constant"]
    assert ["tf32" in each for each in settings] == [False, False, True]
    assert not any("mkldnn" in each for each in settings)


def test_a_cold_cache_rotates_constant_weights_too_or_is_declined(runner):
    sizes = cases("linear --rows 1 --in-features 16,256")
    found = checked_together(runner("onnxruntime"), sizes, cache="cold")
    assert [status for status, _ in found] == ["unsupported", "ok"]


OWN_SESSION = """
import os
assert os.environ["ORT_DISABLE_TELEMETRY"] == "1"
try:
    import openvino_telemetry
except ImportError:
    pass

import onnxruntime
from onnx import helper
from xbench.backends.onnxruntime import OnnxRuntimeBackend

class Mine(OnnxRuntimeBackend):
    def linear(self, case):
        x, w, y = (helper.make_tensor_value_info(name, 1, None) for name in "xwy")
        graph = helper.make_graph([helper.make_node("Gemm", "xw", "y", transB=1)], "g", [x, w], [y])
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = self.settings.threads
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return lambda x, w: session.run_with_ort_values(None, {"x": x, "w": w})[0]

    def conv2d(self, case):
        layer, wrap = super().conv2d(case), onnxruntime.OrtValue.ortvalue_from_numpy
        return lambda x, w: layer(x, wrap(w.numpy().copy()))
"""


def test_a_subclass_may_open_its_own_session_or_compute_its_weights_and_has_no_telemetry():
    Path("mine.py").write_text(OWN_SESSION)
    Path("openvino_telemetry.py").write_text("raise SystemExit('it was imported')")
    assert saved("linear --rows 16 -b mine.py")[0].column("status") == ["ok"]
    [row] = saved("conv2d --kernel 3 --resolution 8 -b mine.py")[0].rows
    assert (row["status"], "weights are run-time inputs" in row["note"]) == ("ok", True)


def test_attention_is_composed_where_onnxruntime_has_no_cuda_kernel_for_it():
    [case] = cases("attention --length 4")
    assert inside("onnxruntime", "composed_on_cuda", case, [(1, 24), (1, 25)]) == [True, False]


def test_openvino_names_its_kernels_and_has_no_telemetry_package():
    outcome = xbench(f"conv2d --kernel 3 --resolution 8 -b openvino --explain {QUICK} --format csv")
    [row] = outcome.rows
    assert "Convolution" in row["kernel_name"]
    assert "bf16" not in row["kernel_name"]
    folder = Environment("openvino", RECIPES["openvino"].version).folder
    assert list(folder.glob("lib/*/site-packages/*telemetry*")) == []


@two_cores
@pytest.mark.parametrize("backend", ["onnxruntime", "numpy"])
def test_instances_share_one_pool_of_the_size_asked_for(backend):
    assert inside(backend, "threads_added", *cases("matmul --size 256")) == [1, 0, 0]


@two_cores
def test_a_session_with_a_pool_of_its_own_stops_spinning_before_another_is_timed():
    assert inside("onnxruntime", "idle_share", *cases("matmul --size 256")) < 0.2


PLUG_IN = """
from xbench.backends import Setting
from xbench.backends.numpy import NumpyBackend

class Tiled(NumpyBackend):
    honours = (Setting("tile", 8), Setting("order", "rows", choices=("rows", "columns")))

    def matmul(self, case):
        self.notes.append(f"{self.settings.tile + 1} by {self.settings.order}")
        return super().matmul(case)
"""


def test_a_plug_in_declares_its_own_settings():
    Path("tiled.py").write_text(PLUG_IN)
    outcome, targets = saved("matmul --size 64 -b tiled.py,tiled.py:tile=1K:order=Columns")
    notes = [note.partition(";")[0] for note in outcome.column("note")]
    assert notes == ["9 by rows", "1025 by columns"]
    assert [target["settings"]["tile"] for target in targets] == [8, 1024]


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("tiled.py:tiles=4", "Did you mean 'tile'?"),
        ("tiled.py:tile=big", "not a whole number"),
        ("tiled.py:order=diagonal", "Choose from: rows, columns"),
        ("tiled.py:mkldnn=off", "has no setting 'mkldnn'"),
        ("numpy:tile=4", "'tile' is no setting"),
    ],
)
def test_a_setting_that_is_not_declared_or_does_not_parse_is_refused(target, message):
    Path("tiled.py").write_text(PLUG_IN)
    assert message in refusal(f"matmul {QUICK} -b {target}")


def test_a_plug_in_cannot_redefine_a_setting():
    Path("tiled.py").write_text(PLUG_IN.replace('"tile", 8', '"threads", 8'))
    assert "give yours another name" in xbench(f"matmul {QUICK} -b tiled.py").text
    with pytest.raises(ValueError, match="cannot name a setting"):
        Setting("env.X", 1)


@pytest.mark.parametrize(
    ("backend", "text", "reason"),
    [
        ("torch", "pool --op avg --dims 3 --resolution 2 --kernel 3 --stride 1 --padding 1", "3-D"),
        (
            "torch",
            "pool --op fractional-max --dims 3 --resolution 4 --kernel 2 --output-size 3",
            "fractional",
        ),
        ("megengine", "elementwise --op relu --shape 2x2x2x2x2x2x2x2", "at most 7 axes"),
        ("megengine", "pool --op max --kernel 3 --stride 2 --dtype float16", "a MegEngine bug"),
        ("megengine", "elementwise --op add --dtype float64", "no float64"),
        ("megengine", "elementwise --op add --other-dtype int64", "no int64"),
        ("megengine", "elementwise --op add-inplace --dtype int32", "takes only float32"),
        ("megengine", "dwconv --kernel 3 --resolution 8 --dtype bf16", "no bfloat16 convolution"),
        ("openvino", "matmul --size 8 --dtype float64", "would compute in 32 bits"),
    ],
)
def test_a_refusal_of_a_legal_case_is_unsupported(runner, backend, text, reason):
    status, [note] = checked(runner(backend), *cases(text))
    assert (status, reason in note) == ("unsupported", True)


@pytest.mark.skipif(not shutil.which("g++"), reason="torch.compile needs a C++ compiler")
def test_torch_really_compiles():
    # Without these two, inductor first builds test programs and a precompiled header.
    variables = ("VEC_ISA_OK=1", "CPP_CACHE_PRECOMPILE_HEADERS=0", f"CACHE_DIR={Path.cwd()}/built")
    target = ":env.TORCHINDUCTOR_".join(["torch:compile=on", *variables])
    assert saved(f"elementwise --op square --size 64K -b {target}")[0].column("status") == ["ok"]
    assert any("cpp_fused" in file.read_text() for file in Path("built").rglob("*.py"))

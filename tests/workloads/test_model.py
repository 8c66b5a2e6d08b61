"""`xbench model`, on the real runtimes, with small models that the tests make."""

import pickle
import re
import sys
from functools import cache
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from support import QUICK, listed, refusal, xbench

import xbench as api
from xbench.backends.onnxruntime.trace import nodes_on_cpu
from xbench.importers.onnx.whole import OnnxFile
from xbench.measure.agreement import UNCHECKED
from xbench.protocol.inputs import Input
from xbench.results import files

WEIGHTS = np.random.default_rng(0).standard_normal((64, 64), "float32")
LINEAR = "(float[batch, 64] x) => (float[batch, 64] y) { y = MatMul(x, w) }"
LANGUAGE = """(int64[batch, seq] input_ids, int64[batch, seq] attention_mask) => (float[?,?,?] y) {
    rows = Gather(w, input_ids)
    y = com.microsoft.FastGelu(rows)
}"""
OFF_BY_A_HUNDREDTH = """
from xbench.backends.onnxruntime import OnnxRuntimeBackend

class Off(OnnxRuntimeBackend):
    def onnx_model(self, *arguments):
        run = super().onnx_model(*arguments)
        return lambda: [1.01 * y for y in run()]
"""


def onnx_file(name, graph=LINEAR, saving=None, **weights):
    opsets = '["": 17, "com.microsoft": 1, "ai.onnx.ml": 1]'
    model = parser.parse_model(f"<ir_version: 8, opset_import: {opsets}> model {graph}")
    used = {name for node in model.graph.node for name in node.input}
    for key, array in ({"w": WEIGHTS} | weights).items():
        if key in used:
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(array), key))
    Path(name).parent.mkdir(exist_ok=True)
    onnx.save(model, name, **saving or {})


def int8_file(name):
    quantised = LINEAR.replace("y = MatMul(x, w)", "v = DequantizeLinear(w, s) y = MatMul(x, v)")
    onnx_file(name, quantised, w=np.round(WEIGHTS * 20).astype("int8"), s=np.float32(0.05))


def timed(arguments):
    return xbench(f"model {arguments} {QUICK} --format csv")


def noted(outcome, words):
    return [words in note for note in outcome.column("note")]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("missing.onnx", "missing.onnx"),
        ("model.pt", "build()"),
        ("notes.txt", ".onnx"),
        ("text.onnx", "not a valid ONNX"),
        ("cached.onnx", "--dim seq=N --dim past=N"),
        ("language.onnx --dim sq=8", "seq"),
        ("language.onnx --dim seq=8 --input input_id=1x8", "input_ids"),
        ("language.onnx --input input_ids=8", "batchxseq"),
        ("language.onnx --input input_ids=1x8:float32", "int64"),
        ("fixed.onnx --batch 8", "dynamic batch"),
        ("fixed.onnx -b torch", "onnxruntime"),
        ("model.py -b jax", "torch,onnxruntime"),
        ("model.py --input x=4", "ONNX"),
        ("fixed.onnx --let width=4", "build()"),
        ("model.py --let status=4", "taken"),
        ("model.py --dtype int32", "bfloat16"),
        ("model.py -b torch --fail-over 10%", "baseline"),
    ],
)
def test_bad_input_is_refused_before_any_code_runs(arguments, cause, monkeypatch):
    monkeypatch.setattr("xbench.commands.execution.Execution.run", None)
    onnx_file("language.onnx", LANGUAGE)
    onnx_file("cached.onnx", LANGUAGE.replace("seq] attention", "past] attention"))
    onnx_file("fixed.onnx", LINEAR.replace("batch", "1"))
    Path("model.pt").write_bytes(pickle.dumps({}))
    for name in ("model.py", "notes.txt", "text.onnx"):
        Path(name).write_text("raise SystemExit")
    assert cause in refusal(f"model {arguments}")


def test_rows_are_the_product_of_the_sizes():
    onnx_file("language.onnx", LANGUAGE)
    rows = listed("model language.onnx --batch 1,8 --dim seq=16,32")
    assert [(row["batch"], row["seq"]) for row in rows] == [
        (batch, seq) for batch in ("1", "8") for seq in ("16", "32")
    ]


def test_tokens_span_their_table_and_a_mask_hides_nothing():
    onnx_file("language.onnx", LANGUAGE)
    file = OnnxFile("language.onnx", "language.onnx")
    assert file.feeds(None, {"seq": 8}, []) == [
        Input("input_ids", (1, 8), "int64", (0, 63)),
        Input("attention_mask", (1, 8), "int64", (1, 1)),
    ]
    assert file.feeds(4, {}, ["input_ids=1x16:5..9"]) == [
        Input("input_ids", (4, 16), "int64", (5, 9)),
        Input("attention_mask", (4, 16), "int64", (1, 1)),
    ]


def test_a_length_spans_its_sequence_or_is_asked_for():
    padded = "(float[T,batch,64] x, int32[batch] lens) => (float[?,?,?,?] y) {y = RNN(x,w,w,,lens)}"
    onnx_file("free.onnx", padded)
    onnx_file("fixed.onnx", padded.replace("T,", "35,"))
    assert OnnxFile("free.onnx", "free.onnx").feeds(2, {"T": 35}, [])[1].bounds == (35, 35)
    assert "--input lens=1:N..N" in xbench("model fixed.onnx --dry-run").err
    assert "N..N" not in xbench("model fixed.onnx --input lens=1:35..35 --dry-run").err


def test_an_axis_with_a_usual_name_has_a_default_which_is_told():
    image = "(float[batch_size, num_channels, height, width] x) => (float[?,?,?,?] y) {y = Relu(x)}"
    onnx_file("image.onnx", image)
    [x] = OnnxFile("image.onnx", "image.onnx").feeds(None, {"width": 32}, [])
    told = xbench("model image.onnx --dim width=32 --dry-run").err
    assert x.shape == (1, 3, 224, 32) and "--dim height=N" in told and "--dim width" not in told


def test_external_weights_count_as_memory_and_are_read_only_from_the_models_folder():
    wide, saving = np.tile(WEIGHTS, 1024), {"save_as_external_data": True, "location": "data"}
    onnx_file("own/model.onnx", LINEAR.replace("64] y", "?] y"), saving, w=wide)
    assert timed("own/model.onnx -b onnxruntime --explain --save a.json").code == 0
    assert files.read("a.json").cases[0].cells[0].peak_bytes > wide.nbytes
    Path("own/data").rename("data")
    assert "not beside it" in refusal("model own/model.onnx")
    Path("own/link").symlink_to("../data")
    for location in ("../data", str(Path("data").resolve()), "link"):
        model = onnx.load("own/model.onnx", load_external_data=False)
        model.graph.initializer[0].external_data[0].value = location
        Path("own/moved.onnx").write_bytes(model.SerializeToString())
        assert "own folder" in refusal("model own/moved.onnx")


def test_a_file_runs_whatever_its_nodes():
    onnx_file("contrib.onnx", LANGUAGE)
    onnx_file("selu.onnx", "(float[3] x) => (float[3] y) { y = Selu(x) }")
    lstm = "(float[5,1,64] x) => (float[5,1,1,16] y) { y = LSTM<hidden_size=16>(x, w, r) }"
    onnx_file("lstm.onnx", lstm, w=WEIGHTS[None], r=WEIGHTS[None, :, :16])
    classifier = """(float[N, 1] x) => (int64[N] label, seq(map(int64, float)) scores) {
        label, raw = ai.onnx.ml.LinearClassifier<
            coefficients=[1., -1.], intercepts=[0., 0.], classlabels_ints=[0, 1]>(x)
        scores = ai.onnx.ml.ZipMap<classlabels_int64s=[0, 1]>(raw)
    }"""
    onnx_file("ml.onnx", classifier)
    outcome = timed("contrib.onnx selu.onnx lstm.onnx ml.onnx --dim seq=8")
    assert outcome.column("status") == ["ok"] * 7 + ["unsupported"]  # OpenVINO lacks ai.onnx.ml


def test_between_files_a_difference_is_shown_and_the_results_can_be_read_back():
    onnx_file("float.onnx")
    int8_file("int8.onnx")
    outcome = timed("float.onnx int8.onnx -b onnxruntime --batch 1,8 --save a.json --plot a.svg")
    assert (outcome.code, outcome.column("model")) == (0, ["float.onnx", "int8.onnx"] * 2)
    assert noted(outcome, "%") == [False, True] * 2
    for reading in ("show a.json", "compare a.json a.json", "report a.json -o a.html"):
        assert xbench(reading).code == 0
    assert all("int8.onnx" in Path(name).read_text() for name in ("a.svg", "a.html"))
    assert [row["batch"] for row in api.load("a.json")] == [1, 1, 8, 8]


def test_a_runtime_that_disagrees_with_the_baseline_has_no_time():
    onnx_file("model.onnx")
    onnx_file("other.onnx", w=-WEIGHTS)
    Path("off.py").write_text(OFF_BY_A_HUNDREDTH)
    given = {"backend": "onnxruntime,off.py", "threads": 1, "max_time": "1ms"}
    rows = api.run("model", "model.onnx", "other.onnx", **given)
    assert [row["status"] for row in rows] == ["ok", "ok", "wrong", "wrong"]
    assert timed("model.onnx -b onnxruntime,off.py --no-check").column("status") == ["ok"] * 2
    int8_file("int8.onnx")
    outcome = timed("int8.onnx -b onnxruntime,off.py")
    assert (outcome.column("status"), noted(outcome, "1%")) == (["ok"] * 2, [False, True])


def test_float16_on_a_cpu_is_footnoted():
    onnx_file("half.onnx", LINEAR.replace("float", "float16"), w=WEIGHTS.astype("float16"))
    assert noted(timed("half.onnx -b onnxruntime"), "float32") == [True]


def test_a_training_step_is_in_train_mode_and_says_what_was_cast():
    Path("model.py").write_text(
        "import torch\n"
        "class Model(torch.nn.Linear):\n"
        "    def forward(self, x):\n"
        "        assert self.training and x.dtype == self.weight.dtype == torch.bfloat16\n"
        "        y = super().forward(x)\n"
        "        y.register_hook(lambda _: open('backward', 'w').close())\n"
        "        return y\n"
        "def build():\n"
        "    return Model(4, 4).eval(), torch.randn(2, 4)\n"
    )
    outcome = timed("model.py --pass backward --dtype bfloat16")
    assert outcome.column("status") == ["ok", "unsupported"] and Path("backward").exists()
    assert noted(outcome, "from float32 to bfloat16")[0]


MODELS = """
import dataclasses, numpy, torch
from torch import nn

class Network(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Conv2d(3, 4, 3), nn.LazyBatchNorm2d(), nn.Dropout())
        # No seed reaches this generator.
        self.scale = torch.tensor(numpy.random.default_rng().random(6, "float32"))

    def forward(self, x):
        return {"y": self.layers(x) * self.scale}

def network():
    with open("builds", "a") as log:
        log.write("x")
    return Network(), {"x": torch.randn(1, 3, 8, 8)}

@dataclasses.dataclass
class Batch:
    past: list

class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.jit.script(nn.Linear(16, 16))

    def forward(self, bias, b):
        assert len(b.past[0]) == len(bias)
        yield (self.layer(b.past[0]) + bias).relu().topk(12)

def everything():
    return Everything(), (torch.zeros(1, 1), Batch([torch.randn(1, 16)]))

def halves():
    return nn.Linear(64, 64).bfloat16(), torch.randn(4, 64).bfloat16()

def sized(kernel, width=4):
    return nn.Conv1d(1, width, kernel), torch.randn(2, 1, 8)

def stubborn():
    torch.set_num_threads(2)
    def forward(x):
        assert not torch.compiler.is_exporting(), 'not for export'
        assert torch.get_num_threads() == 1
        return x.mul_(2)
    return forward, (torch.ones(1, 4),)

def named(which):
    return globals()[which]()

def recurrent():
    return nn.LSTM(4, 4), torch.randn(3, 1, 4)
"""


@pytest.fixture
def models():
    Path("models.py").write_text(MODELS)


@cache
def exported():
    """The exporter takes seconds to start, so these models are the rows of one command."""
    Path("models.py").write_text(MODELS)
    rows = "--let which=everything,network,halves,stubborn --batch 64"
    targets = "torch:layout=nhwc,onnxruntime,openvino"
    return timed(f"models.py:named {rows} -b {targets} --save a.json"), Path.cwd()


def cells(which, column):
    """One model's values in a column of that command's CSV: on torch, ONNX Runtime and OpenVINO."""
    outcome, _ = exported()
    return [row[column] for row in outcome.rows if row["which"] == which]


def test_every_target_gets_the_weights_of_one_build_and_loads_them_once():
    _, folder = exported()
    assert cells("network", "status") == ["ok"] * 3
    assert UNCHECKED not in "".join(cells("network", "note"))
    assert (folder / "builds").read_text() == "xx"  # for the export, and for all of torch's rounds
    costs = [set(cell.costs_ms) for cell in files.read(folder / "a.json").cases[1].cells]
    assert costs == [{"load"}, {"export", "load"}, {"export", "load"}]


def test_nested_inputs_a_script_a_generator_and_ties_are_all_right():
    outcome, _ = exported()
    assert cells("everything", "status") == ["ok"] * 3
    notes = "".join(cells("everything", "note"))
    assert UNCHECKED not in notes.replace(f"tied, {UNCHECKED}", "")  # any order of ties is right
    assert "b.past.0 64x16 float32" in outcome.text and "Outputs: 64x12, 64x12" in outcome.text


def test_bfloat16_outputs_of_openvino_are_read_as_such():
    assert cells("halves", "status")[::2] == ["ok", "ok"]


def test_a_failed_export_costs_only_its_columns():
    outcome, _ = exported()
    assert (outcome.code, cells("stubborn", "status")) == (0, ["ok", "unsupported", "unsupported"])
    on_torch, on_onnxruntime, _ = cells("stubborn", "note")
    assert "put back" in on_torch and "not for export" in on_onnxruntime


def test_a_files_own_thread_count_is_undone_and_told():
    assert cells("stubborn", "status")[0] == "ok" and "threads to 2" in cells("stubborn", "note")[0]


def test_a_dry_run_checks_the_axes_as_the_run_does(models):
    dims = "--dim b.past.0:1=16 --dim b.past.1:1=16"
    assert "--dim b.past.1:1: " in refusal(f"model models.py:everything {dims} --dry-run")


def test_lets_go_to_build_and_a_row_that_fails_costs_only_itself(models):
    outcome = timed("models.py:sized -b torch --let kernel=3,9 --batch 4,1G --save a.json")
    assert [(row["batch"], row["kernel"], row["status"]) for row in api.load("a.json")] == [
        (4, 3, "ok"),
        (4, 9, "failed"),
        (2**30, 3, "unsupported"),
        (2**30, 9, "unsupported"),
    ]
    assert "Outputs: 4x4x6" in outcome.text
    assert any("--dim input:1=" in note for note in files.read("a.json").notes)


def test_a_model_that_is_not_compiled_says_so(models):
    assert noted(timed("models.py:recurrent -b torch:compile=on"), "eager") == [True]


def test_a_tiny_float_input_is_1_unless_values_are_given():
    steered = "(float[64] x, float[3] scales, float speed) => (float[64] y) { y = Mul(x, speed) }"
    onnx_file("steered.onnx", steered)
    file = OnnxFile("steered.onnx", "steered.onnx")
    x, scales, speed = (each.values(0) for each in file.feeds(None, {}, []))
    assert (x.min() < 0, scales.tolist(), speed.tolist()) == (True, [1, 1, 1], 1)
    _, scales, speed = file.feeds(None, {}, ["scales=[0.5,1,2]", "speed=[1.5]"])
    assert (scales.values(0).tolist(), speed.values(0).tolist()) == ([0.5, 1, 2], 1.5)
    assert "takes 3" in refusal("model steered.onnx --input scales=[1,2]")


def test_the_export_suits_the_oldest_runtime_is_held_against_torch_and_alone_has_int8(models):
    Path("off.py").write_text(OFF_BY_A_HUNDREDTH)
    Path("old.py").write_text(
        "import onnx\n"
        "from xbench.backends.onnxruntime import OnnxRuntimeBackend\n"
        "class Old(OnnxRuntimeBackend):\n"
        "    newest_opset = 18\n"
        "    def onnx_model(self, path, *rest):\n"
        "        model = onnx.load(path)\n"
        "        assert (model.ir_version, model.opset_import[0].version) == (8, 18)\n"
        "        return super().onnx_model(path, *rest)\n"
    )
    outcome = timed("models.py:sized --let kernel=3 -b torch,old.py,off.py --dtype f32,int8")
    assert outcome.column("status") == ["ok", "ok", "wrong", "unsupported", "ok", "ok"]


def test_nodes_that_a_card_leaves_to_the_cpu_count_unless_they_compute_shapes():
    nodes = [("Conv", "CUDA", 4096), ("Gather", "CPU", 8), ("NonMaxSuppression", "CPU", 4096)]
    events = [
        {"args": {"op_name": op, "provider": f"{place}ExecutionProvider", "output_size": str(size)}}
        for op, place, size in nodes
    ]
    assert nodes_on_cpu(events) == ["NonMaxSuppression"]


def test_resume_refuses_a_change_to_anything_that_the_model_reads():
    Path("sizes.py").write_text("WIDTH = 4")
    Path("depth.txt").write_text("1")
    Path("model.py").write_text(
        "import torch\n"
        "def forward(x): return x + __import__('sizes').WIDTH\n"
        "def build(): return forward, torch.ones(int(open('depth.txt').read()))"
    )
    onnx_file("model.onnx", saving={"save_as_external_data": True, "location": "weights"})

    def digests():
        Path("a.json").unlink(missing_ok=True)
        timed("model.py -b torch --save a.json")
        return files.read("a.json").targets[0].file_digest.split()

    before = digests()
    Path("sizes.py").write_text("WIDTH = 16")
    Path("depth.txt").write_text("2")
    assert [a == b for a, b in zip(before, digests(), strict=True)] == [True, False, False]
    command = "model.onnx -b onnxruntime --save b.json --resume"
    assert timed(command).code == 0
    Path("weights").write_bytes(bytes(WEIGHTS.nbytes))
    assert timed(command).code == 2


def test_int8_is_one_graph_for_both_runtimes_and_its_distance_is_told():
    onnx_file("model.onnx")
    outcome = timed("model.onnx --dtype float32,int8 --batch 8")
    assert outcome.column("status") == ["ok"] * 4
    distances = [re.findall(r"([\d.]+)% from float32", note) for note in outcome.column("note")]
    assert distances[:2] == [[], []] and distances[2] == distances[3]
    assert 0.1 < float(distances[2][0]) < 5
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]


@pytest.mark.parametrize(("flags", "is_told"), [("avx2 f16c", True), ("avx512_fp16", False)])
def test_a_cpu_without_16_bit_instructions_is_told_once(flags, is_told, monkeypatch):
    Path("cpuinfo").write_text(f"flags : {flags}")
    monkeypatch.setattr("xbench.runtime.instructions.CPU_INFO", Path("cpuinfo"))
    outcome = xbench(f"expr x+x --input x=4 --dtype float32,float16 -b numpy,numpy {QUICK}")
    assert outcome.text.count("no instructions") == is_told


def test_two_files_each_get_their_own_module_of_one_name():
    for folder, kernel in (("old", 3), ("new", 5)):
        Path(folder).mkdir()
        Path(folder, "sizes.py").write_text(f"KERNEL = {kernel}")
        Path(folder, "net.py").write_text(
            "import torch, sizes\n"
            "def build(): return torch.nn.Conv2d(2, 4, sizes.KERNEL), torch.ones(1, 2, 8, 8)"
        )
    assert [row["kernel"] for row in listed("run old/net.py new/net.py")] == ["3", "5"]


def test_an_imported_model_is_in_eval_mode_and_rows_do_not_share_its_tensors(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "library")  # which a target with python= keeps
    Path("library").mkdir()
    Path("library/lib.py").write_text(
        "import torch\n"
        "X, net, sizes = torch.ones(1, 4), torch.nn.Dropout(), set()\n"
        "def predict(x):\n"
        "    open(f'{len(x)} {net.training} {__import__(\"os\").getpid()}', 'w')\n"
        "    return net(x)\n"
    )
    Path("net.py").write_text("import lib\ndef build(): return lambda x: lib.predict(x), lib.X")
    assert timed(f"net.py -b torch:python={sys.executable} --batch 1,8").code == 0
    calls = [path.name.split() for path in Path().glob("* *")]
    assert {(batch, training) for batch, training, _ in calls} == {("1", "False"), ("8", "False")}
    assert len({pid for *_, pid in calls}) == len(calls) > 1

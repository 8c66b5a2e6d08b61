"""No output replaces what the run reads, and none holds anything private."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser
from support import QUICK, refusal, xbench

import xbench as api
from xbench.results import files
from xbench.results.privacy import Privacy, shown_value

ADD = f"elementwise --op add --size 8 {QUICK}"


@pytest.fixture
def inputs():
    graph = "(float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, w) }"
    model = parser.parse_model(f'<ir_version: 8, opset_import: ["": 17]> model {graph}')
    model.graph.initializer.append(numpy_helper.from_array(np.ones((64, 64), "float32"), "w"))
    onnx.save(model, "model.onnx", save_as_external_data=True, location="weights.data")
    Path("layers.csv").write_text("channels,out_channels,resolution,kernel\n4,4,8,3\n")
    for name in ("model.py", "kernel.py"):
        Path(name).write_text("open('ran', 'w'); picture = 'cat.png'")
    for name in ("weights.pt", "cat.png", "model.safetensors"):
        Path(name).write_text("precious")
    Path("config.json").write_text("{}")
    Path("link.csv").symlink_to("layers.csv")
    return {path: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize(
    "command",
    [
        "model model.onnx --save weights.data",
        "run model.onnx --save weights.data",
        "run layers.csv --save link.csv",
        "run model.py --save model.py",
        "run model.py --save weights.pt",
        "model model.py --save weights.pt",
        "model model.py --plot cat.png",
        "run . --save model.safetensors",
        "expr 1 --save weights.pt",
        "dwconv -b kernel.py --save kernel.py",
    ],
)
def test_an_input_is_never_replaced_and_no_code_runs_first(inputs, command):
    assert command.split()[-1] in refusal(f"{command} --force")
    assert {path: path.read_bytes() for path in Path().iterdir()} == inputs


def test_the_python_api_has_the_same_checks(inputs):
    with pytest.raises(api.XbenchError, match="input"):
        api.run("layers.csv", save="layers.csv", force=True)
    with pytest.raises(api.XbenchError, match="--resume needs --save"):
        api.run("layers.csv", resume=True)


def test_code_may_replace_earlier_results_and_an_empty_file():
    Path("a.json").touch()
    assert [xbench(f"expr 1 -b numpy {QUICK} --save a.json --force").code for _ in "12"] == [0, 0]


@pytest.mark.parametrize(
    ("name", "value", "is_saved"),
    [
        ("OMP_PROC_BIND", "close", True),
        ("DNNL_MAX_CPU_ISA", "AVX2", True),
        ("XLA_FLAGS", "--xla_cpu_use_thunk_runtime=false", True),
        ("USE_FAST_PATH", "1", True),
        ("HF_TOKEN", "hf_abcdef", False),
        ("TORCH_HUB_TOKEN", "abcdef", False),
        ("DATABASE", "postgres://me:pw@db", False),
        ("PIN", "4821", False),
        ("TF_VAR_database", "hunter2", False),
        ("ORT_MODEL_PASSPHRASE", "hunter2", False),
    ],
)
def test_only_harmless_variables_keep_their_values(name, value, is_saved):
    assert (shown_value(name, value) == value) == is_saved


def test_a_secret_is_masked_everywhere_while_columns_differ_and_resume_notices():
    def command(second):
        targets = f"numpy:env.HF_TOKEN=hunter2\\,a,numpy:env.HF_TOKEN={second}:label=b"
        code = "'import os; raise ValueError(os.environ[\"HF_TOKEN\"])'"
        return f"expr 1 {code} -b '{targets}' {QUICK} --save a.json --resume --format markdown"

    outcome = xbench(command("hunter3"))
    assert xbench("report a.json -o a.html").code == 0
    for text in (outcome.text, Path("a.json").read_text(), Path("a.html").read_text()):
        assert "hunter" not in text and "HF_TOKEN" in text
    assert len({target.env["HF_TOKEN"] for target in files.read("a.json").targets}) == 2
    assert xbench(command("hunter3")).code == outcome.code == 1
    changed = xbench(command("hunter4"))
    assert changed.code == 2 and "hunter" not in changed.text
    assert "hunter" not in refusal("dwconv -b torch:env.HF_TOKEN=hunter2:speed=1")


def test_the_home_folder_is_not_saved(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    lets = f"--let path={tmp_path}/x --let folder={tmp_path}"
    xbench(f"expr 'open(path)' -b numpy {lets} {QUICK} --save a.json")
    assert str(tmp_path) not in Path("a.json").read_text()
    assert [api.load("a.json")[0][name] for name in ("path", "folder")] == ["~/x", "~"]


@pytest.mark.parametrize(
    "address",
    [
        "git+https://me:s3cret@example.org/pkg@main",
        "https://me:p@s3cret@example.org/pkg",
        "https://example.org/pkg.whl?token=s3cret",
        "https://example.org/pkg.whl?v=1&X-Amz-Signature=a+b/s3cret",
    ],
)
def test_a_secret_in_an_address_is_masked_once(address):
    masked = Privacy().text(f"--with pkg @ {address}")
    assert "s3cret" not in masked and "example.org/pkg" in masked
    assert Privacy().text(masked) == masked


def test_a_masked_value_that_is_an_ordinary_word_changes_nothing_else():
    targets = "numpy:env.CACHE_KEY=baseline,numpy:env.KIND=float32"
    row, _ = xbench(f"{ADD} -b {targets} --format csv").rows
    assert (row["verdict"], row["dtype"], row["other_dtype"]) == ("baseline", "float32", "float32")


def test_resume_goes_on_with_the_allocator_of_the_file():
    xbench(f"{ADD} -b numpy:allocator=keep:label=numpy --save a.json")
    data = json.loads(Path("a.json").read_text())
    Path("a.json").write_text(json.dumps(data | {"cases": [], "complete": False}))
    assert xbench(f"{ADD} -b numpy --save a.json --resume").code == 0
    resumed = files.read("a.json")
    assert (resumed.targets[0].settings["allocator"], len(resumed.cases)) == ("keep", 1)


def test_a_gate_with_nothing_to_compare_fails():
    assert xbench(f"{ADD} -b numpy,numpy --shard 2/2 --fail-over 10%").code == 1

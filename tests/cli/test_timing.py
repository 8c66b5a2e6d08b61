"""Whole commands on the real frameworks. No test here puts a bound on a time."""

import json
import re
import shlex
import sys
from pathlib import Path

import pytest
from support import FAULTY, PROGRAM, QUICK, ROOT, cases, checked, refusal, shell, xbench

import xbench as api
from xbench import backends
from xbench.runtime import machine
from xbench.runtime.placement import default_threads

SMALL = "--channels 8 --resolution 12 --depth 2"


def test_torch_against_megengine_from_a_folder_that_holds_a_torch_py():
    Path("my été").mkdir()
    for name in ("torch", "numpy", "megengine", "click"):
        Path(f"my été/{name}.py").write_text("raise SystemExit('the wrong module')")
    assert xbench("env install megengine").code == 0
    command = f"dwconv --kernel 7,17,27 {SMALL} --device cpu --max-time 0.2 --save 'é 1.json'"
    outcome = shell(f"cd 'my été' && xbench {command} --format csv", LC_ALL="C")
    assert outcome.code == 0 and "Warning" not in outcome.err
    assert outcome.column("target") == ["torch", "megengine"] * 3
    assert outcome.column("verdict")[::2] == ["baseline"] * 3
    for row in outcome.rows:
        assert 0 < float(row["low_ms"]) <= float(row["time_ms"]) <= float(row["high_ms"])
    targets = json.loads(Path("my été/é 1.json").read_text())["targets"]
    used = {target["settings"]["threads"] + target.get("held_cores", 0) for target in targets}
    assert used == {default_threads()}
    assert targets[1]["numpy"].startswith("1.")


def test_explain_names_the_kernels_of_torch_megengine_and_onnxruntime():
    targets = "-b torch,megengine,onnxruntime,jax"
    outcome = xbench(
        f"dwconv --kernel 3 --depth 2 --resolution 32 {targets} {QUICK} --explain --format csv"
    )
    assert outcome.column("status") == ["ok"] * 4
    assert [bool(name) for name in outcome.column("kernel_name")] == [True, True, True, False]
    assert "Conv" in outcome.rows[2]["kernel_name"]
    for row in outcome.rows:
        assert float(row["share_of_limit"]) > 0 and float(row["first_call_ms"]) > 0
        assert int(row["peak_bytes"]) >= 64 * 32 * 32 * 4


def test_versus_and_best():
    command = f"dwconv --kernel 3 {SMALL} --dtype float32,bf16 --versus dtype -b torch --best"
    outcome = xbench(f"{command} {QUICK} --save results.json")
    assert "float32 ms" in outcome.out and "vs float32" in outcome.out
    assert "races" not in outcome.out
    first, second = api.load("results.json")
    assert (first["verdict"], second["dtype"]) == ("baseline", "bfloat16")
    assert second["ratio"] > 0 and second["note"].startswith("--best")


def test_the_fft_example():
    example = shlex.quote(str(ROOT / "examples" / "fft_dwconv.py"))
    outcome = xbench(f"dwconv --kernel 4,27,7x3 {SMALL} -b {example} {QUICK} --format csv")
    assert (outcome.code, outcome.column("status")) == (0, ["unsupported", "ok", "ok"])


@pytest.mark.parametrize(
    ("backend", "settings"),
    [
        ("torch", {"mkldnn": False}),
        ("megengine", {"compile": True}),
        ("megengine", {"threads": 1}),
    ],
    ids=str,
)
def test_settings_keep_the_result(runner, backend, settings):
    [case] = cases(f"dwconv --kernel 5 {SMALL}")
    assert checked(runner(backend), case, **settings)[0] == "ok"


def test_settings_are_recorded_as_they_took_effect():
    targets = f"{FAULTY}:allocator=system:env.FAULTY_VERSION=7,{FAULTY}:cache=cold:label=cold"
    outcome = xbench(f"elementwise --op add --size 256K -b {targets} {QUICK} --format json")
    first, second = json.loads(outcome.out)["targets"]
    assert (outcome.code, first["version"], second["settings"]["cache"]) == (0, "7", "cold")
    assert [t["settings"]["allocator"] for t in (first, second)] == ["system", "settled"]


def test_megengines_trace_is_left_to_the_scheduler():
    command = f"dwconv --kernel 3 --resolution 8 -b megengine:compile=on {QUICK} --format json"
    document = json.loads(xbench(command).out)
    assert document["cases"][0]["cells"][0]["status"] == "ok"
    assert document["targets"][0]["settings"]["placement"] == "system"


def test_a_setting_that_a_users_backend_lacks_is_refused():
    assert "has no setting 'layout'" in refusal(f"elementwise -b {FAULTY}:layout=nhwc")


def test_a_package_can_register_a_backend(monkeypatch):
    Path("site/plugin-1.dist-info").mkdir(parents=True)
    Path("site/plugin-1.dist-info/METADATA").write_text("Name: plugin\nVersion: 1\n")
    Path("site/plugin-1.dist-info/entry_points.txt").write_text(
        "[xbench.backends]\nmine = plugin:Faulty\n"
    )
    Path("site/plugin.py").write_text((ROOT / "tests/kernels/faulty.py").read_text())
    monkeypatch.syspath_prepend(Path("site").absolute())
    monkeypatch.setattr(backends, "registered", backends.registered.__wrapped__)  # uncached
    outcome = xbench(f"elementwise --op add --size 8 -b mine {QUICK} --format csv")
    assert (outcome.column("target"), outcome.column("status")) == (["mine"], ["ok"])


def test_an_error_in_a_users_file_shows_its_own_traceback():
    Path("mine.py").write_text("x = 1\nx.explode()\n")
    outcome = xbench("dwconv -b mine.py")
    assert outcome.code == 1
    assert 'mine.py", line 2' in outcome.err and "x.explode()" in outcome.err
    assert outcome.err.count('File "') == 1


def test_nothing_timed_exits_1():
    outcome = xbench(f"pool --op max --kernel 2 -b {FAULTY} {QUICK}")
    assert outcome.code == 1
    assert "this backend has no pool" in outcome.out


def test_the_python_api():
    backend = shlex.split(FAULTY)[0]
    options = {"backend": [backend] * 2, "threads": 1, "device": "cpu", "max_time": "1ms"}
    records = api.run("elementwise", op="add", size=[8, "1K"], save="results.json", **options)
    assert [(r["size"], r["target"]) for r in records] == [
        (size, target) for size in (8, 1024) for target in ("faulty", "faulty#2")
    ]
    assert api.load("results.json") == records
    with pytest.raises(api.XbenchError, match="Did you mean 'kernel'"):
        api.run("dwconv", kernal=3)
    assert api.__all__ == ["XbenchError", "load", "run"]


def test_the_xbench_process_imports_no_framework():
    script = (
        "import sys, xbench; xbench.run('create', op='ones', backend='torch', max_time='1ms');"
        "print({'torch', 'jax', 'megengine', 'onnxruntime'} & set(sys.modules))"
    )
    assert shell(shlex.join([sys.executable, "-c", script])).out == "set()\n"


def test_cuda_without_a_gpu_is_an_error_not_a_fallback(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    outcome = xbench("dwconv --device cuda -b torch")
    assert (outcome.code, outcome.out) == (1, "")
    assert "torch cannot run" in outcome.err and "Use --device cpu" in outcome.err


def test_auto_stays_on_the_cpu_and_says_which_target_cannot_use_cuda(monkeypatch):
    monkeypatch.setattr(machine, "may_have_gpu", lambda: True)
    outcome = xbench(f"elementwise --op add --size 8 -b {FAULTY} --max-time 1ms")
    assert outcome.code == 0
    assert re.search("CPU.+faulty.+no CUDA", outcome.text)


@pytest.mark.gpu
def test_a_cuda_sweep_names_the_card_and_waits_for_it():
    outcome = shell(f"{PROGRAM} dwconv --kernel 27 -b torch --device cuda --explain --format json")
    data = json.loads(outcome.out)
    [target] = data["targets"]
    assert (outcome.code, target["gpu"] in machine.gpus()) == (0, True)
    assert (target["settings"]["autotune"], target["settings"]["tf32"]) == (True, False)
    # A time without a sync would claim far more than a matrix product reaches.
    for case in data["cases"]:
        gflops = case["useful_flops"] / case["cells"][0]["time_ms"]["value"] / 1e6
        assert gflops < 10 * target["limits"]["gflops"]["float32"]


def test_versus_shows_no_ratio_to_a_value_that_is_impossible():
    command = "dwconv --resolution 2,4,8 --channels 2 --depth 1 --kernel 7,3,1 --padding 0"
    xbench(f"{command} --versus kernel -b torch,torch {QUICK} --save a.json")
    out = xbench("show a.json --format markdown").out
    rows = [line for line in out.splitlines() if line.startswith("| torch")]
    has_ratio = [bool(re.search("faster|slower|same|unclear|baseline", row)) for row in rows]
    assert sorted(has_ratio) == [False] * 4 + [True] * 2
    assert "no ratio, as this row has no kernel 7" in out
    assert [row["verdict"] for row in api.load("a.json")[:2]] == ["baseline"] * 2


def test_versus_padding_gives_a_ratio_for_each_kernel_whatever_same_stands_for():
    command = "conv2d --channels 2 --resolution 8 --kernel 3,5 --padding same,0 --versus padding"
    out = xbench(f"{command} -b torch {QUICK} --format markdown").out
    header, _, *rows = (line for line in out.splitlines() if line.startswith("|"))
    assert header == "| kernel | padding same ms | padding 0 ms | vs padding same |"
    assert [bool(re.search("faster|slower|same|unclear", row)) for row in rows] == [True, True]


def test_versus_shows_no_ratio_for_a_sweep_in_another_order(tmp_path):
    sweep = '[[sweep]]\noperator = "dwconv"\nchannels = 2\nresolution = {}\nkernel = {}\n'
    suite = tmp_path / "orders.toml"
    suite.write_text(sweep.format(4, [3, 5]) + sweep.format(8, [5, 3]))
    gate = "--fail-over 100000%"  # which a row without ratios must not trip
    outcome = xbench(f"run {suite} --versus kernel -b torch {QUICK} {gate} --format markdown")
    out = outcome.out
    assert outcome.code == 0
    assert "no ratio, as this row does not start with kernel 3" in out
    assert "has no kernel 3" not in out


def test_a_cold_cache_says_that_later_layers_are_warm():
    command = f"elementwise --op add --size 1M --depth 1,2 -b torch:cache=cold {QUICK} --format csv"
    assert ["first layer" in note for note in xbench(command).column("note")] == [False, True]

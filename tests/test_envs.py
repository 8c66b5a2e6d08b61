"""Environments: building one for real, and everything that can go wrong around that."""

import os
import re
import shutil
import socket
import subprocess
import sys
import venv
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil
import pytest
from support import PROGRAM, QUICK, Quiet, refusal, shell, xbench

from xbench.envs import build, pythons
from xbench.envs.recipes import RECIPES, Recipe, providing
from xbench.envs.store import Environment
from xbench.measure import machine

OLD = "onnxruntime==1.14.0"  # a small download, which loads only opset 18
ONES = f"create --op ones {QUICK}"
LATER_THAN_OPSET_18 = """sweep = [
    {operator = "elementwise", op = "gelu,gelu-tanh", size = "64K"},
    {operator = "norm", op = "rms", shape = "64x64"},
    {operator = "attention", heads = 4, kv_heads = 2, length = 32, causal = true},
]"""


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XBENCH_CACHE_DIR", str(tmp_path / "my cäche"))
    return tmp_path / "my cäche"


def failure(command):
    outcome = xbench(command)
    assert (outcome.code, outcome.out) == (1, "")
    return outcome.text


def test_an_environment_from_its_build_to_its_removal(cache):
    environment = Environment(*OLD.split("=="))
    abandoned = cache / "envs" / f".{environment.folder.name}.building-killed"
    abandoned.mkdir(parents=True)
    both = shell(f"xbench env install {OLD} & xbench env install {OLD} && wait $!")
    assert both.code == 0, both.err
    assert both.err.count(f"Installing {OLD}, numpy") == 1
    assert not abandoned.exists()
    assert any(environment.folder.glob("lib/*/site-packages/numpy/__pycache__/*.pyc"))
    assert OLD in xbench("env list").out

    outcome = xbench(f"{ONES} -b {OLD},onnxruntime --no-install")
    assert outcome.code == 0
    versions = re.findall(r"onnxruntime (1\S+)", outcome.text)
    assert versions == ["1.14.0", metadata.version("onnxruntime")]
    Path("new.toml").write_text(LATER_THAN_OPSET_18)
    rows = xbench(f"run new.toml {QUICK} -b {OLD} --format csv").rows
    assert {(row["status"], row["note"][:8]) for row in rows} == {("ok", "composed")}

    shutil.rmtree(next(environment.folder.glob("lib/*/site-packages/numpy/core")))
    assert f"xbench env install --force {OLD}" in failure(f"{ONES} -b {OLD}")
    environment.python.unlink()
    assert "is damaged, and --no-install" in failure(f"{ONES} -b {OLD} --no-install")

    mine = cache / "envs" / "jax-1.0" / "notes.txt"
    mine.parent.mkdir()
    mine.write_text("mine")
    assert xbench("env remove --all").code == 0
    assert (environment.folder.exists(), mine.read_text()) == (False, "mine")
    assert "built no such jax" in refusal("env remove jax")


def test_a_version_that_does_not_exist(cache):
    assert "onnxruntime==0.0.404 does not exist" in failure(f"{ONES} -b onnxruntime==0.0.404")
    assert not any(path.is_dir() for path in (cache / "envs").iterdir())


def test_no_network(monkeypatch):
    with socket.socket() as closed:  # bound, so that it is ours, and never listening
        closed.bind(("127.0.0.1", 0))
        for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}/simple")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        message = failure(f"env install {OLD}")
    assert "Check the network" in message
    assert "uv said: error:" in message


def test_progress_names_no_total_that_it_could_pass(tmp_path):
    with (tmp_path / "download").open("wb") as sparse:
        sparse.truncate(212 << 20)
    shown = []
    with subprocess.Popen(["sleep", "600"], stderr=subprocess.PIPE) as installer:

        def update(text):
            shown.append(text)
            installer.kill()

        build.Builder(Environment(*OLD.split("==")), tmp_path, Quiet(), update)._wait(installer)
    assert shown[0] == f"Installing {OLD}: 212 MB written"


def test_kill_9_leaves_no_installer_running():
    with socket.create_server(("127.0.0.1", 0)) as index:  # it accepts, and never answers
        url = f"http://127.0.0.1:{index.getsockname()[1]}/simple"
        variables = {"UV_DEFAULT_INDEX": url, "UV_INDEX_URL": url, "UV_HTTP_TIMEOUT": "3600"}
        process = psutil.Popen([PROGRAM, "env", "install", OLD], env=os.environ | variables)
        index.settimeout(60)
        with index.accept()[0] as connection:
            assert "uv" in [child.name() for child in process.children(recursive=True)]
            process.kill()
            process.wait()
            connection.settimeout(60)
            with suppress(ConnectionResetError):
                while connection.recv(4096):  # the connection closes only when uv has ended
                    pass


@pytest.mark.parametrize("version", ["1.18..1.32", "1.", "1.x", "1.22+", "../1"])
def test_what_is_not_one_version_is_never_offered_for_install(cache, version):
    assert "is not one version" in refusal(f"{ONES} -b onnxruntime=={version}")
    assert not cache.exists()


def test_a_recipe_may_have_three_different_names(monkeypatch):
    recipe = Recipe("detector", "charset-normalizer", "charset_normalizer", "3.4.0", "1 MB")
    monkeypatch.setitem(RECIPES, "detector", recipe)
    assert pythons.has_here("detector", metadata.version("charset-normalizer"))
    assert not pythons.has_here("detector", "0.1")
    assert recipe.requirements("3.4.0")[0] == "charset-normalizer==3.4.0"
    assert providing("charset_normalizer") == "detector"


def test_a_cache_folder_that_cannot_be_written(cache):
    cache.write_text("a file")
    assert "Set XBENCH_CACHE_DIR to a writable folder" in failure(f"{ONES} -b {OLD}")


def test_no_install_refuses_and_a_terminal_is_asked(cache, monkeypatch):
    assert f"Run: xbench env install {OLD}" in failure(f"{ONES} -b {OLD} --no-install")
    monkeypatch.setattr("xbench.cli.console.Terminal.confirm", lambda *_: False)
    assert f"in {cache}/envs/onnxruntime-1.14.0 (200 MB)" in failure(f"{ONES} -b {OLD}")
    assert not cache.exists()


def test_on_arm_the_default_run_goes_on_with_torch(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr(pythons, "has_here", lambda name, version: name == "torch")
    outcome = xbench(f"{ONES} --format csv")
    assert (outcome.code, outcome.column("target")) == (0, ["torch"])
    assert "megengine has no wheel for aarch64" in outcome.err
    assert "no wheel" in failure(f"{ONES} -b megengine")


@pytest.mark.skipif(machine.may_have_gpu(), reason="torch would run on the card")
@pytest.mark.parametrize(("device", "code"), [("cuda", 1), ("auto", 0)])
def test_a_torch_that_cannot_use_the_card_is_told_of_other_builds(monkeypatch, device, code):
    monkeypatch.setattr(machine, "may_have_gpu", lambda: True)
    outcome = xbench(f"create --op ones -b torch --threads 1 --max-time 1ms --device {device}")
    assert outcome.code == code
    assert "UV_TORCH_BACKEND=auto uv pip install" in outcome.text


def test_a_python_that_is_none_or_lacks_the_framework():
    assert "is not a working Python" in failure(f"{ONES} -b torch:python=true")
    venv.create("bare", symlinks=True)
    assert "bare/bin/python, or drop python=" in failure(f"{ONES} -b torch:python=bare")


def test_a_dead_pyenv_shim_is_passed_over_for_the_real_python(monkeypatch):
    for path, body in (("shims", "exit 127"), ("versions/3.9.1/bin", "echo cpython 3.9")):
        program = Path("pyenv", path, "python3.9").absolute()
        program.parent.mkdir(parents=True)
        program.write_text(f"#!/bin/sh\n{body}\n")
        program.chmod(0o755)
    monkeypatch.setenv("PATH", str(Path("pyenv/shims").absolute()))
    monkeypatch.setenv("PYENV_ROOT", "absent")
    assert pythons.find_python("3.9") == str(program)
    assert pythons.find_python("{}.{}".format(*sys.version_info)) == sys.executable


def test_doctor_says_what_runs_and_what_to_install(cache, monkeypatch):
    monkeypatch.setattr(pythons, "has_here", lambda name, version=None: name == "onnxruntime")
    outcome = xbench("doctor")
    assert (outcome.code, cache.exists()) == (0, False)
    assert "run: xbench env install jax" in outcome.out
    assert "ok onnxruntime 1." in outcome.text

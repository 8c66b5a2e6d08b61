"""Environments: building one for real, and everything that can go wrong around that."""

import os
import pty
import socket
import subprocess
import sys
import venv
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import psutil
import pytest
from simulation import Framework, Machine
from support import PROGRAM, QUICK, refusal, shell, xbench
from wheels import publish, use_index

from xbench.envs import build, pythons
from xbench.envs.store import Environment, environments
from xbench.runtime import machine

OLD = "onnxruntime==1.14.0"  # a small download, which loads only opset 18
ONES = f"create --op ones {QUICK}"
ADD = "elementwise --op add --size 8 --max-time 1ms --format csv"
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


@pytest.fixture
def index(monkeypatch):
    """A package index in a folder, with a NumPy that is an empty module."""
    publish("numpy", "3.0+cpu")
    use_index(monkeypatch)


def test_an_environment_from_its_build_to_its_removal(cache, index):
    environment = Environment("numpy", "3.0")
    abandoned = cache / "envs" / f".{environment.folder.name}.building-killed"
    abandoned.mkdir(parents=True)
    both = shell(f"xbench env install {environment} & xbench env install {environment} && wait $!")
    assert both.code == 0, both.err
    assert both.err.count("for Python") == 1  # the other waited
    assert not abandoned.exists()
    assert any(environment.folder.glob("lib/*/site-packages/numpy/__pycache__/*.pyc"))
    assert str(environment) in xbench("env list").out

    assert f"xbench env install --force {environment}" in failure(f"{ONES} -b {environment}")
    environment.python.unlink()
    assert "damaged" in failure(f"{ONES} -b {environment} --no-install")

    mine = cache / "envs" / "jax-1.0" / "notes.txt"
    mine.parent.mkdir()
    mine.write_text("mine")
    assert xbench("env remove --all").code == 0
    assert (environment.folder.exists(), mine.read_text()) == (False, "mine")
    assert "jax" in refusal("env remove jax")


def test_a_dependency_that_the_recipe_leaves_out_is_not_installed(index):
    publish("numpy", "1.26")
    publish("openvino", "2024.0", "numpy", "openvino-telemetry")  # the oldest that is supported
    assert xbench("env install openvino==2024.0").code == 0
    modules = Environment("openvino", "2024.0").folder.glob("lib/*/site-packages/*/__init__.py")
    assert {path.parent.name for path in modules} == {"numpy", "openvino"}


@pytest.mark.wheel
def test_an_old_release_runs_beside_the_installed_one():
    Path("new.toml").write_text(LATER_THAN_OPSET_18)
    rows = xbench(f"run new.toml {QUICK} -b {OLD},onnxruntime --format csv").rows
    assert [row["version"] for row in rows[:2]] == ["1.14.0", metadata.version("onnxruntime")]
    assert {(row["status"], "composed" in row["note"]) for row in rows[::2]} == {("ok", True)}


def test_a_version_that_does_not_exist(cache, index):
    assert "no version of numpy==404" in failure(f"{ONES} -b numpy==404")  # uv's words
    assert not any(path.is_dir() for path in (cache / "envs").iterdir())


@pytest.mark.parametrize("command", [f"{ONES} -b", f"{ONES} --no-install -b", "env install"])
@pytest.mark.parametrize(
    ("release", "oldest"),
    [
        ("torch==1.11.0", "torch==1.12.0"),
        ("megengine==1.12.4", "megengine==1.13.0"),
        ("jax==0.4.17", "jax==0.4.18"),
        ("onnxruntime==1.11.1", "onnxruntime==1.12.0"),
        ("numpy==1.19.5", "numpy==1.21.2"),
        ("openvino==2023.3.0", "openvino==2024.0.0"),
    ],
)
def test_a_release_that_is_too_old_is_refused_before_uv_runs(
    cache, monkeypatch, command, release, oldest
):
    monkeypatch.delattr("xbench.envs.uv.run")
    assert oldest in refusal(f"{command} {release}")
    assert not (cache / "envs").exists()


def test_an_environment_is_ready_only_if_its_framework_imports(index):
    publish("numpy", "2.0", code="import not_declared")
    assert "not_declared" in failure("env install numpy==2.0")
    assert environments() == []


def test_an_old_jax_gets_jaxlib(index):
    publish("jaxlib", "0.4.30")
    publish("jax", "0.4.30", "jaxlib==0.4.30; extra == 'cpu'", code="import jaxlib")
    assert xbench("env install jax==0.4.30").code == 0


def common(*versions, may_install=True):
    return build.common_python([("numpy", version) for version in versions], may_install)


def test_the_common_python_is_one_that_every_version_has_a_wheel_for(index):
    for version, tags in {"3.1": ["cp310", "cp312"], "3.2": ["cp312", "cp313"]}.items():
        for tag in tags:
            publish("numpy", version, python=tag)
    publish("numpy", "3.3", python="cp313")
    assert (common("3.1", "3.2"), common("3.1", "3.3")) == ("3.12", None)
    assert common("3.0", None) == pythons.OWN_MINOR
    assert common("3.1", "3.2", may_install=False) is None


def pretend_built(environment, minor):
    module = f"lib/python{minor}/site-packages/numpy/__init__.py"
    for part in ("bin/python", "pyvenv.cfg", module):
        (environment.folder / part).parent.mkdir(parents=True, exist_ok=True)
        (environment.folder / part).touch()
    environment.mark()
    return environment


def test_one_version_on_two_pythons(monkeypatch):
    monkeypatch.delattr("xbench.envs.uv.run")  # what is built needs no index
    old = pretend_built(Environment("numpy", "3.1"), "3.10")
    new = pretend_built(Environment("numpy", "3.2"), "3.12")
    new_again = pretend_built(Environment("numpy", "3.2", "3.10"), "3.10")
    assert common("3.1", "3.2") == "3.10"
    assert build.needed("numpy", "3.1", "3.10") == old
    assert [build.needed("numpy", "3.2", minor) for minor in ("3.10", "3.12")] == [new_again, new]
    assert not build.needed("numpy", "3.2", "3.13").ready
    assert len(xbench("env list").out.splitlines()) == 3
    xbench("env remove numpy==3.2")
    assert environments() == [old]


def test_the_installed_version_needs_an_environment_only_on_another_python():
    assert build.needed("numpy", None, pythons.OWN_MINOR) is None
    own_version = metadata.version("numpy")
    assert build.needed("numpy", None, "3.99") == Environment("numpy", own_version, "3.99")


def test_no_network(monkeypatch):
    with socket.socket() as closed:  # bound, so that it is ours, and never listening
        closed.bind(("127.0.0.1", 0))
        for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{closed.getsockname()[1]}/simple")
        monkeypatch.setenv("UV_HTTP_RETRIES", "0")
        message = failure(f"env install {OLD}")
    assert "UV_DEFAULT_INDEX" in message and "error:" in message  # ours, and uv's


@pytest.mark.parametrize(
    ("version", "code", "words"), [("3.0", 0, b"Installed 1 package"), ("404", 1, b"No solution")]
)
def test_on_a_terminal_uv_shows_its_own_progress_and_errors(index, version, code, words):
    ours, theirs = pty.openpty()
    command = [PROGRAM, "env", "install", f"numpy=={version}"]
    shown = b""
    with subprocess.Popen(command, stdin=theirs, stderr=theirs) as process:
        os.close(theirs)
        with suppress(OSError), open(ours, "rb", 0) as terminal:  # Linux ends it with EIO
            while part := terminal.read(4096):
                shown += part
    assert (process.returncode, Environment("numpy", version).ready) == (code, code == 0)
    assert words in shown


@pytest.mark.parametrize("name", ["numpi", "numpy:threads=1", "numpy==1.x", "kernel.py", ""])
def test_every_name_is_checked_before_any_is_built(cache, name):
    assert name in refusal(f"env install numpy==3.0 '{name}'")
    assert not cache.exists()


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
    assert "one version" in refusal(f"{ONES} -b onnxruntime=={version}")
    assert not cache.exists()


def test_a_version_is_here_only_if_it_is_the_installed_one():
    assert pythons.has_here("numpy") and pythons.has_here("numpy", metadata.version("numpy"))
    assert not pythons.has_here("numpy", "0.1") and not pythons.has_here("no_such_framework")


def test_a_cache_folder_that_cannot_be_written(cache):
    cache.write_text("a file")
    assert "XBENCH_CACHE_DIR" in failure(f"{ONES} -b {OLD}")


def test_no_install_refuses_and_a_terminal_is_asked(cache, monkeypatch):
    assert f"xbench env install {OLD}" in failure(f"{ONES} -b {OLD} --no-install")
    monkeypatch.setattr("xbench.cli.console.Terminal.confirm", lambda *_: False)
    assert f"{cache}/envs/onnxruntime-1.14.0" in failure(f"{ONES} -b {OLD}")
    assert not cache.exists()


def test_on_arm_the_default_run_goes_on_with_torch(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    monkeypatch.setattr(build, "has_here", lambda name, version: name == "torch")
    outcome = Machine([Framework()]).command(f"{ADD} --device cpu")
    assert (outcome.code, outcome.column("target")) == (0, ["torch"])
    assert "aarch64" in outcome.err
    assert "no wheel" in failure(f"{ONES} -b megengine")


@pytest.mark.parametrize(("device", "code"), [("cuda", 1), ("auto", 0)])
@pytest.mark.parametrize("backend", ["torch", "numpy"])
def test_only_torch_is_told_of_builds_for_the_driver(monkeypatch, backend, device, code):
    monkeypatch.setattr(machine, "may_have_gpu", lambda: True)
    outcome = Machine([Framework()]).command(f"{ADD} -b {backend} --device {device}")
    assert outcome.code == code
    assert ("--torch-backend auto" in outcome.text) == (backend == "torch")


def test_a_python_that_is_none_or_lacks_the_framework():
    assert "is a Python" in failure(f"{ONES} -b torch:python=true")
    venv.create("bare", symlinks=True)
    assert "bare/bin/python" in failure(f"{ONES} -b torch:python=bare")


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
    monkeypatch.setattr(build, "has_here", lambda name, version: name == "onnxruntime")
    outcome = xbench("doctor")
    assert (outcome.code, cache.exists()) == (0, False)
    assert "xbench env install jax" in outcome.out
    assert "ok onnxruntime 1." in outcome.text

"""Packages on top of an interpreter."""

import shutil
import subprocess
import sys
import venv
from concurrent.futures import ThreadPoolExecutor
from importlib import metadata
from pathlib import Path

import pytest
from support import Quiet, refusal, xbench
from wheels import publish, use_index

from xbench.envs import store, uv
from xbench.envs.additions import Additions, add
from xbench.errors import UsageError, XbenchError


def preinstall(package, version):
    """Puts a package in the user's venv, as pip would."""
    packages = store.site_packages(Path("mine"))
    (packages / package).mkdir()
    (packages / package / "__init__.py").write_text(f"__version__ = '{version}'")
    info = packages / f"{package}-{version}.dist-info"
    info.mkdir()
    (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: {version}")
    (info / "RECORD").write_text(f"{package}/__init__.py,,")


@pytest.fixture
def python(tmp_path, monkeypatch):
    """The user's interpreter. Its torch is a build that the index does not have."""
    monkeypatch.setenv("XBENCH_CACHE_DIR", str(tmp_path / "my cäche"))
    use_index(monkeypatch)
    publish("torch", "3.0")
    publish("vision", "1.0", "torch==2.0", "helper")
    publish("vision", "2.0", "torch==3.0", "helper")
    publish("helper", "1.0")
    publish("helper", "2.0")
    venv.create("mine", symlinks=True)
    preinstall("torch", "2.0+cpu")
    return str(tmp_path / "mine/bin/python")


def added(python, *requirements, may_install=True):
    return add(python, requirements, Quiet(), may_install)


def contents(additions):
    return {found.name: found.version for found in metadata.distributions(path=[additions.folder])}


def test_only_what_is_lacking_is_added_in_versions_that_suit_the_framework(python):
    additions = added(python, "Vision", "torch")
    assert additions.versions == {"vision": "1.0", "torch": "2.0+cpu"}
    assert contents(additions) == {"vision": "1.0", "helper": "2.0"}


def test_another_version_hides_the_users_own_and_leaves_it_in_place(python):
    preinstall("helper", "2.0")
    before = sorted(Path("mine").rglob("*"))
    additions = added(python, "helper==1.0")
    assert (additions.versions, sorted(Path("mine").rglob("*"))) == ({"helper": "1.0"}, before)
    code = "import sys; sys.path.insert(0, sys.argv[1]); import helper; print(helper.__version__)"
    assert subprocess.check_output([python, "-c", code, additions.folder]) == b"1.0\n"


@pytest.mark.parametrize("requirement", ["vision==2.0", "torch==3.0"])
def test_a_conflict_with_the_framework_is_refused_with_uvs_reason(python, requirement):
    with pytest.raises(XbenchError, match=r"torch==2.0\+cpu"):
        added(python, requirement)
    assert store.overlays() == []


def test_what_is_there_already_needs_no_folder_and_no_leave(python):
    assert added(python, "torch>=2", may_install=False) == Additions(None, {"torch": "2.0+cpu"})
    assert added(python, "helper; python_version < '3'") == Additions(None, {})
    own = added(sys.executable, "numpy", may_install=False)
    assert own == Additions(None, {"numpy": metadata.version("numpy")})


def test_it_is_found_again_without_uv_until_the_interpreter_changes(python, monkeypatch):
    first = added(python, "vision", "torch")
    with monkeypatch.context() as patch:
        patch.delattr(uv, "run")
        assert added(python, "torch", "VISION", may_install=False) == first
    preinstall("helper", "1.0")
    assert contents(added(python, "vision", "torch")) == {"vision": "1.0"}
    assert len(store.overlays()) == 1


def test_nothing_is_installed_without_leave(python, monkeypatch):
    with pytest.raises(XbenchError, match="--no-install"):
        added(python, "helper", may_install=False)
    monkeypatch.setattr(Quiet, "confirm", lambda *_: False)
    with pytest.raises(XbenchError, match="helper"):
        added(python, "helper")
    assert not store.cache_folder().exists()


def test_two_builds_at_once_after_a_killed_one(python):
    overlay = store.Overlay(python, ("helper",))
    abandoned = overlay.folder.with_name(f"{overlay.building_prefix}killed")
    abandoned.mkdir(parents=True)
    overlay.mark()
    with ThreadPoolExecutor() as pool:
        one, other = pool.map(added, [python, python], ["helper", "helper"])
    assert (one, contents(one), abandoned.exists()) == (other, {"helper": "2.0"}, False)


@pytest.mark.parametrize(
    "text", ["--index-url=x", "-r list.txt", "-e .", "", "a\n-r b", "./here", "a @ file:///here"]
)
def test_only_a_named_requirement_is_accepted(python, text):
    with pytest.raises(UsageError):
        added(python, text)


def test_an_interpreter_that_is_none():
    with pytest.raises(XbenchError, match="true"):
        added(shutil.which("true"), "helper")


def test_env_list_and_remove_know_them(python):
    def left():
        return [overlay.requirements for overlay in store.overlays()]

    for requirement in ("helper==1.0", "helper>=1,<3", "helper", "vision"):
        added(python, requirement)
    assert [line.split()[1] for line in xbench("env list").out.splitlines()] == [
        *("helper", "helper<3,>=1", "helper==1.0", "vision")
    ]
    xbench("env remove helper==1.0")
    assert left() == [("helper",), ("helper<3,>=1",), ("vision",)]
    xbench("env remove Helper")
    assert left() == [("vision",)]
    assert "helper" in refusal("env remove helper")
    xbench("env remove --all")
    assert not any(path.is_dir() for path in (store.cache_folder() / "added").iterdir())

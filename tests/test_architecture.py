"""The import directions of docs/architecture.md."""

import ast
import sys

import pytest
from support import FRAMEWORKS, ROOT, shell

SOURCE = ROOT / "src" / "xbench"
MAY_IMPORT = {
    "ops": [],
    "backends": ["ops"],
    "worker": ["ops", "backends.base"],
    "envs": ["errors"],
    "results": ["errors"],
    "plan": ["errors", "ops"],
    "report": ["results"],
    "measure": ["errors", "ops", "plan", "envs", "results", "worker.protocol", "backends.base"],
    "cli": ["errors", "job", "ops", "plan", "envs", "results", "report", "measure"],
}


def imports(folder):
    for path in (SOURCE / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path.stem, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                yield from ((path.stem, f"{node.module}.{alias.name}") for alias in node.names)


def test_every_folder_has_a_rule():
    assert {path.parent.name for path in SOURCE.glob("*/__init__.py")} == set(MAY_IMPORT)


@pytest.mark.parametrize("folder", MAY_IMPORT)
def test_imports_point_one_way(folder):
    allowed = tuple(f"xbench.{name}." for name in [folder, *MAY_IMPORT[folder]])
    # The names of the backends, and the version, are data that loads nothing.
    data = ("xbench.__version__", "xbench.backends") if folder == "cli" else ()
    own = [name for _, name in imports(folder) if name.startswith("xbench") and name not in data]
    assert [name for name in own if not f"{name}.".startswith(allowed)] == []


@pytest.mark.parametrize("folder", ["ops", "worker", "backends"])
def test_what_runs_in_foreign_interpreters_needs_only_numpy_and_its_own_framework(folder):
    for file, name in imports(folder):
        own = {file, "onnx"} if file == "onnxruntime" else {file} & set(FRAMEWORKS)
        assert name.split(".")[0] in {*sys.stdlib_module_names, "numpy", "xbench", *own}


def test_help_loads_nothing_heavy():
    loaded = shell("xbench --help", PYTHONPROFILEIMPORTTIME="1").err.split()
    assert "click" in loaded
    assert not {"numpy", "matplotlib", "msgspec", "rich", *FRAMEWORKS} & set(loaded)

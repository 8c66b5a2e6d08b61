"""The import directions of docs/architecture.md."""

import ast
import shlex
import sys
from graphlib import TopologicalSorter
from importlib.util import resolve_name

import pytest
from support import FRAMEWORKS, INSTALLED, ROOT, shell

SOURCE = ROOT / "src" / "xbench"
ADAPTER_DATA = ["backends.settings", "backends.BUILT_IN", "backends.registered"]  # no framework
ADAPTER_TOOLS = [f"backends.{x}" for x in ("base", "blas", "errors", "settings", "telemetry")]
MAY_IMPORT = {
    "ops": [],
    "backends": ["ops"],
    "protocol": ["ops", "backends.base"],
    "harness": ["ops", "backends.base", "protocol"],
    "workloads": ["ops", "protocol", "harness", *ADAPTER_TOOLS],
    "worker": ["ops", "protocol", "harness", "workloads", *ADAPTER_TOOLS],
    "envs": ["errors"],
    "results": ["errors"],
    "plan": ["errors", "ops", "results.document", "results.privacy", "protocol", *ADAPTER_DATA],
    "importers": [
        *("errors", "ops", "results.document", "plan", "protocol"),
        "envs.requirements",
    ],
    "analysis": ["errors", "results"],
    "report": ["results", "analysis"],
    "runtime": ["errors", "plan", "envs", "results", "analysis.setups", "protocol"],
    "measure": [
        *("errors", "ops", "plan", "results", "analysis", "runtime", "protocol"),
        "harness.tolerance",
    ],
    "prepare": ["errors", "ops", "plan", "importers", "runtime", "protocol"],
    "commands": [
        *("errors", "ops", "plan", "importers", "envs", "results", "analysis", "runtime"),
        *("prepare", "measure", "report", "protocol", *ADAPTER_DATA),
    ],
    "api": [
        *("errors", "commands", "ops", "plan", "importers", "results", "analysis"),
        "report.records",
    ],
    "cli": [
        *("errors", "commands", "ops", "plan", "envs", "results", "report", "runtime"),
        *("analysis", "importers", "measure.kinds", *ADAPTER_DATA),
    ],
    "errors": [],
}


def imports(part, source=SOURCE):
    """Each file of a folder or module, with the full name of each thing that it imports."""
    for path in [*(source / part).rglob("*.py"), *source.glob(f"{part}.py")]:
        package = ".".join(path.parent.relative_to(source.parent).parts)
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.Import):
                yield from ((path, alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                module = resolve_name("." * node.level + (node.module or ""), package)
                yield from ((path, f"{module}.{alias.name}") for alias in node.names)


def forbidden(part, source=SOURCE):
    allowed = tuple(f"xbench.{name}." for name in [part, "__version__", *MAY_IMPORT[part]])
    names = [name for _, name in imports(part, source) if name.startswith("xbench")]
    # The package of the adapters itself loads nothing.
    return [n for n in names if n != "xbench.backends" and not f"{n}.".startswith(allowed)]


def test_every_part_has_a_rule():
    parts = {path.parent.name for path in SOURCE.glob("*/__init__.py")}
    assert parts | {path.stem for path in SOURCE.glob("[a-z]*.py")} <= set(MAY_IMPORT)


def test_no_two_parts_may_import_each_other_even_by_way_of_others():
    below = {part: {name.split(".")[0] for name in names} for part, names in MAY_IMPORT.items()}
    assert next(TopologicalSorter(below).static_order()) in ("ops", "errors")


@pytest.mark.parametrize("part", MAY_IMPORT)
def test_imports_point_one_way(part):
    assert forbidden(part) == []


def test_the_rule_sees_relative_imports_and_single_modules(tmp_path):
    source = tmp_path / "xbench"
    (source / "report").mkdir(parents=True)
    (source / "report" / "tables.py").write_text("from ..ops import case\nfrom . import words")
    (source / "envs.py").write_text("from .report import tables")
    assert forbidden("report", source) == ["xbench.ops.case"]
    assert forbidden("envs", source) == ["xbench.report.tables"]


@pytest.mark.parametrize(
    "folder", ["ops", "backends", "protocol", "harness", "workloads", "worker"]
)
def test_what_runs_in_foreign_interpreters_needs_only_numpy_and_its_own_framework(folder):
    for path, name in imports(folder):
        adapter = path.relative_to(SOURCE / folder).parts[0].removesuffix(".py")
        own = {adapter} & set(FRAMEWORKS)
        if adapter == "model" and path.stem not in ("base", "on_graph"):
            own |= {"torch", "onnx", "onnxruntime", "transformers", "timm"}
        own |= {"onnx"} if adapter == "onnxruntime" else set()
        assert name.split(".")[0] in {*sys.stdlib_module_names, "numpy", "xbench", *own}, path


def test_help_loads_nothing_heavy():
    loaded = shell(f"{shlex.quote(INSTALLED)} --help", PYTHONPROFILEIMPORTTIME="1").err.split()
    assert "click" in loaded
    assert not {"numpy", "matplotlib", "msgspec", "rich", *FRAMEWORKS} & set(loaded)

"""Find the Backend class that a target names."""

import sys
from importlib import import_module, util
from pathlib import Path
from types import ModuleType
from typing import Any

from xbench.backends.base import Backend, Settings


def load(place: str, settings: dict[str, Any], backward: bool) -> type[Backend]:
    """`place` is a .py file, a module, or 'module:Class'."""
    if place.endswith(".py"):
        backend = _defined_in(_run_file(Path(place)))
    else:
        name, _, attribute = place.partition(":")
        module = import_module(name)
        backend = getattr(module, attribute) if attribute else _defined_in(module)
    backend.preload(Settings(**settings), backward)
    return backend


def _run_file(path: Path) -> ModuleType:
    spec = util.spec_from_file_location("xbench_user_backend", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = util.module_from_spec(spec)
    sys.path.append(str(path.parent))  # last, so that a torch.py beside it hides nothing
    spec.loader.exec_module(module)
    return module


def _defined_in(module: ModuleType) -> type[Backend]:
    found = [
        value
        for value in vars(module).values()
        if Backend in getattr(value, "__mro__", ()) and value.__module__ == module.__name__
    ]
    leaves = {cls for cls in found if not any(sub in found for sub in cls.__subclasses__())}
    if len(leaves) != 1:
        raise ImportError(
            f"it defines {len(leaves)} subclasses of xbench.backends.Backend; define exactly one"
        )
    backend: type[Backend] = leaves.pop()
    return backend

"""Find the Backend class that a target names."""

import sys
from importlib import import_module
from os.path import dirname
from types import ModuleType

from xbench.backends.base import Backend, Settings
from xbench.harness.users_code import run_file


def load(place: str, settings: Settings, *, backward: bool) -> type[Backend]:
    """`place` is a .py file, a module, or 'module:Class'."""
    if place.endswith(".py"):
        sys.path.append(dirname(place))  # last, so that a torch.py beside it hides nothing
        backend = _defined_in(run_file("xbench_user_backend", place))
    else:
        name, _, attribute = place.partition(":")
        module = import_module(name)
        backend = getattr(module, attribute) if attribute else _defined_in(module)
    backend.preload(settings, backward)
    return backend


def _defined_in(module: ModuleType) -> type[Backend]:
    classes = [
        value
        for value in vars(module).values()
        if Backend in getattr(value, "__mro__", ()) and value.__module__ == module.__name__
    ]
    leaves = {cls for cls in classes if not any(sub in classes for sub in cls.__subclasses__())}
    if len(leaves) != 1:
        raise ImportError(
            f"it defines {len(leaves)} subclasses of xbench.backends.Backend; define exactly one"
        )
    backend: type[Backend] = leaves.pop()
    return backend

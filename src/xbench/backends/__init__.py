"""The backend interface, and one adapter for each framework.

This file imports no framework: the xbench process reads it to learn which backends exist.
"""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any

from xbench.backends.settings import BUILT_IN, Setting

if TYPE_CHECKING:
    from xbench.backends.base import Backend, Kernel, Unsupported

__all__ = ["BUILT_IN", "Backend", "Kernel", "Setting", "Unsupported"]


@cache
def registered() -> dict[str, str]:
    """Backends that installed packages offer, as name: 'module:Class'."""
    from importlib.metadata import entry_points

    entries = entry_points(group="xbench.backends")
    return {entry.name: entry.value for entry in entries if entry.name not in BUILT_IN}


def __getattr__(name: str) -> Any:
    """The interface is loaded on demand, as it needs NumPy."""
    if name not in __all__:
        raise AttributeError(name)
    return getattr(import_module("xbench.backends.base"), name)

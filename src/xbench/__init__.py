"""Time one tensor operator in several frameworks, side by side.

Workers load this file under other interpreters, so it imports nothing until it is asked.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from xbench.api import XbenchError, load, run

__version__ = "0.2.0"
__all__ = ["XbenchError", "load", "run"]


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'xbench' has no attribute '{name}'")
    return getattr(import_module("xbench.api"), name)

"""How fast this machine has lately been. A window that one slow spell fills cannot tell by itself.

Only the speed probe's times are kept, never an operator's.
"""

from __future__ import annotations

import hashlib
import platform
import time
from contextlib import suppress
from math import inf
from pathlib import Path

import msgspec
import numpy as np

from xbench.envs.store import cache_folder
from xbench.measure import machine

# A machine may become slower for good, as a laptop does on battery.
KEPT_SECONDS, KEPT_WINDOWS = 3600, 40


def usual(threads: int) -> float:
    times = sorted(ms for _, ms in _read(threads))
    return times[len(times) // 5] if times else inf


def add(threads: int, ms: float) -> None:
    entries = [*_read(threads), (time.time(), ms)][-KEPT_WINDOWS:]
    with suppress(OSError):  # a run can do without
        _path(threads).parent.mkdir(parents=True, exist_ok=True)
        _path(threads).write_bytes(msgspec.json.encode(entries))


def _read(threads: int) -> list[tuple[float, float]]:
    with suppress(OSError, msgspec.DecodeError):
        entries = msgspec.json.decode(_path(threads).read_bytes(), type=list[tuple[float, float]])
        return [(when, ms) for when, ms in entries if time.time() - when < KEPT_SECONDS and ms > 0]
    return []


def _path(threads: int) -> Path:
    """Several machines may share a home folder, and the probe's speed depends on NumPy's build."""
    key = repr((platform.node(), machine.cores(), threads, np.__version__))
    return cache_folder() / "speed" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"

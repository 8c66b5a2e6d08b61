"""The best that the speed probe has lately held on this machine. No operator's time is kept."""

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
from xbench.runtime import machine

# A slow spell can last for hours, and a machine may also become slower for good.
KEPT_SECONDS = 24 * 3600


def best_ms(threads: int) -> float:
    return min((ms for _, ms in _read(threads)), default=inf)


def add(threads: int, ms: float) -> None:
    faster = [entry for entry in _read(threads) if entry[1] < ms]
    with suppress(OSError):  # a run can do without
        _path(threads).parent.mkdir(parents=True, exist_ok=True)
        _path(threads).write_bytes(msgspec.json.encode([*faster, (time.time(), ms)]))


def _read(threads: int) -> list[tuple[float, float]]:
    with suppress(OSError, msgspec.DecodeError):
        entries = msgspec.json.decode(_path(threads).read_bytes(), type=list[tuple[float, float]])
        return [(when, ms) for when, ms in entries if time.time() - when < KEPT_SECONDS and ms > 0]
    return []


def _path(threads: int) -> Path:
    """Several machines may share a home folder, and the probe's speed depends on NumPy's build."""
    key = repr((platform.node(), machine.describe().cpu, machine.cores(), threads, np.__version__))
    return cache_folder() / "speed" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"

"""The best time that each cell has had on this machine in the past day."""

import hashlib
import os
import platform
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import msgspec

from xbench.envs.store import cache_folder
from xbench.results.privacy import PERFORMANCE_VARIABLE
from xbench.runtime import machine

KEPT_SECONDS = 24 * 3600  # a machine can be slow for hours, but may also slow for good
MOST_CELLS = 5000  # the file is rewritten after every window


class _Best(msgspec.Struct, array_like=True):
    when: float
    ms: float


def best_times() -> dict[str, float]:
    """In ms, by each cell's key."""
    return {key: best.ms for key, best in _read().items()}


def remember(times: Mapping[str, float]) -> None:
    known = _read()
    for key, ms in times.items():
        if key not in known or ms < known[key].ms:
            known[key] = _Best(time.time(), ms)
    latest = sorted(known.items(), key=lambda item: item[1].when)[-MOST_CELLS:]
    with suppress(OSError):  # a run can do without
        _file().parent.mkdir(parents=True, exist_ok=True)
        _file().write_bytes(msgspec.json.encode(dict(latest)))


def key_of(cell: object) -> str:
    """A digest of a cell's description, and of what its worker inherits from the shell."""
    variables = sorted(x for x in os.environ.items() if PERFORMANCE_VARIABLE.fullmatch(x[0]))
    return _digest((cell, machine.cores(), machine.cpu_limit(), variables))


def _read() -> dict[str, _Best]:
    try:
        known = msgspec.json.decode(_file().read_bytes(), type=dict[str, _Best])
    except (OSError, msgspec.DecodeError):
        return {}
    oldest = time.time() - KEPT_SECONDS
    return {key: best for key, best in known.items() if best.when > oldest and best.ms > 0}


def _file() -> Path:
    """Several machines may share a home folder."""
    return cache_folder() / "speed" / f"{_digest(platform.node())}.json"


def _digest(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]

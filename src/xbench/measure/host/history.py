"""How fast this machine has lately been. A window that one slow spell fills cannot tell by itself.

It keeps the speed probe's times, and whether the last wait for full speed was in vain. It never
keeps an operator's time.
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

from xbench import __version__
from xbench.envs.store import cache_folder
from xbench.measure import machine
from xbench.measure.samples import Probe

# A machine may become slower for good, as a laptop does on battery.
KEPT_SECONDS, KEPT_WINDOWS = 3600, 40
VAIN_SECONDS = 600  # for so long after a wait in vain, the same spell is taken to go on


def usual(threads: int) -> Probe:
    probes = [probe for _, probe in _read(threads)]
    if not probes:
        return Probe(inf, inf)
    computes, transfers, _ = map(sorted, zip(*probes, strict=True))
    # Now and then a host puts the cores closer together than it will for a second run.
    return Probe(computes[0], transfers[len(probes) // 2])


def add(threads: int, fastest: Probe) -> None:
    entries = [*_read(threads), (time.time(), fastest)][-KEPT_WINDOWS:]
    with suppress(OSError):  # a run can do without
        _path(threads).parent.mkdir(parents=True, exist_ok=True)
        _path(threads).write_bytes(msgspec.json.encode(entries))


def waited_in_vain(threads: int) -> bool:
    with suppress(OSError):
        return time.time() - _path(threads).with_suffix(".vain").stat().st_mtime < VAIN_SECONDS
    return False


def note_wait(threads: int, in_vain: bool) -> None:
    marker = _path(threads).with_suffix(".vain")
    with suppress(OSError):
        if in_vain:
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.touch()
        else:
            marker.unlink()


def _read(threads: int) -> list[tuple[float, Probe]]:
    with suppress(OSError, msgspec.DecodeError):
        entries = msgspec.json.decode(_path(threads).read_bytes(), type=list[tuple[float, Probe]])
        return [(when, probe) for when, probe in entries if time.time() - when < KEPT_SECONDS]
    return []


def _path(threads: int) -> Path:
    """Several machines may share a home folder, and the probe's speed depends on NumPy's build."""
    key = repr((__version__, platform.node(), machine.cores(), threads, np.__version__))
    return cache_folder() / "speed" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"

"""Fixed workloads that no framework touches. Their times tell how fast the machine is just now.

Results record the times of the two reference workloads, so changing either one breaks comparisons
with saved files.
"""

import hashlib
import mmap
import os
import platform
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf
from pathlib import Path
from time import perf_counter
from typing import NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from xbench.envs.store import cache_folder
from xbench.runtime import machine

MOST_THREADS = 4  # more would queue for the interpreter's lock
ROW, SCALAR_ROWS, REFERENCE_ROWS = 4096, 100, 600
# The best time is kept this long: a machine can be slow for hours, but may also slow for good.
KEPT_SECONDS = 24 * 3600

_A, _B = np.ones((2, 32_768), np.float32)


class Reading(NamedTuple):
    # A scalar sum takes about twice as long when a virtual core shares a physical one, even with
    # a neighbour that a vector sum hardly notices.
    probe_ms: float
    reference_ms: float
    parallel_reference_ms: float


class _Core:
    """A thread on one core. Its arrays start at fixed places, as alignment moves a time by 15%."""

    def __init__(self, core: int) -> None:
        self.thread = ThreadPoolExecutor(1, initializer=_pin, initargs=(core,))
        pages = np.frombuffer(mmap.mmap(-1, 4 * 4 * ROW), np.float32)
        pages.fill(1)
        self._total = pages[-ROW - 512 : -512]
        # Every second element, so that NumPy adds them one by one.
        self._scalars = np.broadcast_to(pages[: 2 * ROW : 2], (SCALAR_ROWS, ROW))
        self._vectors = np.broadcast_to(pages[:ROW], (REFERENCE_ROWS, ROW))

    def measure(self) -> tuple[float, float]:
        """The ms of a scalar sum, and of the reference sum."""
        # The first sum is cold, and an interrupt may hit another.
        scalar_ms = min(self._sum_ms(self._scalars) for _ in range(3))
        return scalar_ms, self._sum_ms(self._vectors)

    def _sum_ms(self, rows: NDArray[np.float32]) -> float:
        start = perf_counter()
        rows.sum(axis=0, out=self._total)
        return (perf_counter() - start) * 1000


class SpeedProbe:
    """Runs on several cores at once, and reports the slowest."""

    def __init__(self) -> None:
        self._cores: dict[int, _Core] = {}

    def measure(self, threads: int) -> Reading:
        numbers = machine.cores()[-min(threads, MOST_THREADS) :]  # where a lone thread is put
        for number in numbers:
            if number not in self._cores:
                self._cores[number] = _Core(number)
        cores = [self._cores[number] for number in numbers]
        jobs = [core.thread.submit(core.measure) for core in cores]
        sums, references = zip(*(job.result() for job in jobs), strict=True)
        return Reading(max(sums), _serial_ms(), max(references))

    def close(self) -> None:
        for core in self._cores.values():
            core.thread.shutdown()


def _pin(core: int) -> None:
    with suppress(AttributeError, OSError):  # only Linux can choose a core
        os.sched_setaffinity(0, {core})


def _serial_ms() -> float:
    """Vector arithmetic in cache, and interpreted calls, on one core."""
    times = []
    for _ in range(2):  # the first pass is cold
        start = perf_counter()
        for _ in range(20):
            np.multiply(_A, _A, out=_B)
            np.add(_A, _B, out=_B)
        sum(map(abs, range(4000)))
        times.append(perf_counter() - start)
    return min(times) * 1000


def best_ms(threads: int) -> float:
    """The best time that the probe has lately held on this machine."""
    return min((ms for _, ms in _history(threads)), default=inf)


def remember(threads: int, ms: float) -> None:
    faster = [entry for entry in _history(threads) if entry[1] < ms]
    with suppress(OSError):  # a run can do without
        _history_file(threads).parent.mkdir(parents=True, exist_ok=True)
        _history_file(threads).write_bytes(msgspec.json.encode([*faster, (time.time(), ms)]))


def _history(threads: int) -> list[tuple[float, float]]:
    with suppress(OSError, msgspec.DecodeError):
        entries = msgspec.json.decode(
            _history_file(threads).read_bytes(), type=list[tuple[float, float]]
        )
        return [(when, ms) for when, ms in entries if time.time() - when < KEPT_SECONDS and ms > 0]
    return []


def _history_file(threads: int) -> Path:
    """Several machines may share a home folder, and the probe's speed depends on NumPy's build."""
    key = repr((platform.node(), machine.describe().cpu, machine.cores(), threads, np.__version__))
    return cache_folder() / "speed" / f"{hashlib.sha256(key.encode()).hexdigest()[:16]}.json"

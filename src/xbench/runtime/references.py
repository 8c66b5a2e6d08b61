"""Two fixed workloads that no framework touches. `compare` allows for the change in their times.

Results record those times, so changing either workload breaks comparisons with saved files.
"""

import mmap
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from time import perf_counter
from typing import NamedTuple

import numpy as np

from xbench.runtime import machine

MOST_THREADS = 4  # more would queue for the interpreter's lock
ROWS, ROW_LENGTH = 600, 4096

_A, _B = np.ones((2, 32_768), np.float32)


class Reading(NamedTuple):
    serial_ms: float
    parallel_ms: float  # on the slowest core


class References:
    def __init__(self) -> None:
        self._cores: dict[int, _Core] = {}

    def read(self, threads: int) -> Reading:
        numbers = machine.cores()[-min(threads, MOST_THREADS) :]  # where a lone thread is put
        for number in numbers:
            if number not in self._cores:
                self._cores[number] = _Core(number)
        cores = [self._cores[number] for number in numbers]
        jobs = [core.thread.submit(_warm_ms, core.sum_rows) for core in cores]
        parallel_ms = max(job.result() for job in jobs)
        return Reading(_warm_ms(_arithmetic_and_calls), parallel_ms)

    def close(self) -> None:
        for core in self._cores.values():
            core.thread.shutdown()


class _Core:
    """A thread on one core. Its arrays start at fixed places, as alignment moves a time by 15%."""

    def __init__(self, core: int) -> None:
        self.thread = ThreadPoolExecutor(1, initializer=_pin, initargs=(core,))
        pages = np.frombuffer(mmap.mmap(-1, 4 * 4 * ROW_LENGTH), np.float32)
        pages.fill(1)
        self._total = pages[-ROW_LENGTH - 512 : -512]
        self._rows = np.broadcast_to(pages[:ROW_LENGTH], (ROWS, ROW_LENGTH))

    def sum_rows(self) -> None:
        self._rows.sum(axis=0, out=self._total)


def _arithmetic_and_calls() -> None:
    """Vector arithmetic in cache, and interpreted calls."""
    for _ in range(20):
        np.multiply(_A, _A, out=_B)
        np.add(_A, _B, out=_B)
    sum(map(abs, range(4000)))


def _warm_ms(work: Callable[[], None]) -> float:
    seconds = []
    for _ in range(2):  # the first pass is cold
        start = perf_counter()
        work()
        seconds.append(perf_counter() - start)
    return min(seconds) * 1000


def _pin(core: int) -> None:
    with suppress(AttributeError, OSError):  # only Linux can choose a core
        os.sched_setaffinity(0, {core})

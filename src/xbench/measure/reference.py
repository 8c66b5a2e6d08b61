"""Fixed workloads that no framework touches. Their times tell how fast the machine was.

Changing either one breaks comparisons with saved results.
"""

from __future__ import annotations

import os
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from threading import Barrier
from time import perf_counter

import numpy as np

from xbench.results.document import Round

MOST_THREADS = 4  # more would queue for the interpreter's lock

_A, _B = np.ones((2, 32_768), np.float32)
_ROWS = np.broadcast_to(_A[:4096], (600, 4096))


class Reference:
    """A virtual core slows down by itself, or when two share a real one. One thread misses that."""

    def __init__(self, threads: int) -> None:
        self._threads = min(threads, MOST_THREADS)
        self.serial: list[Round] = []
        self.parallel: list[Round] = []

    def open_round(self) -> None:
        self.serial.append(Round(1, []))
        self.parallel.append(Round(1, []))

    def sample(self, pass_number: int) -> None:
        """A round of 20 passes gets an odd count of each, so a median is one state of a core."""
        if pass_number % 4 == 0:
            self.serial[-1].ms.append(min(_serial_ms(), _serial_ms()))  # the first call is cold
        if pass_number % 8 == 0 and self._threads > 1:
            self.parallel[-1].ms.append(_parallel_ms(self._threads))


def _serial_ms() -> float:
    """Vector arithmetic in cache, and interpreted calls."""
    start = perf_counter()
    for _ in range(20):
        np.multiply(_A, _A, out=_B)
        np.add(_A, _B, out=_B)
    sum(map(abs, range(4000)))
    return (perf_counter() - start) * 1000


def _parallel_ms(threads: int) -> float:
    together = Barrier(threads)
    with ThreadPoolExecutor(threads) as pool:
        try:
            return max(pool.map(partial(_share_ms, together), range(threads)))
        finally:
            together.abort()  # after Ctrl-C, a thread may wait for one that never started


def _share_ms(together: Barrier, number: int) -> float:
    """One thread's sum, on a core of its own. The sums around it keep the threads overlapping."""
    with suppress(AttributeError, OSError):  # only Linux can choose a core
        cores = sorted(os.sched_getaffinity(0))
        os.sched_setaffinity(0, {cores[number % len(cores)]})
    together.wait()
    _ROWS.sum(axis=0)
    start = perf_counter()
    _ROWS.sum(axis=0)
    seconds = perf_counter() - start
    _ROWS.sum(axis=0)
    return seconds * 1000

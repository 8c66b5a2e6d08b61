"""Fixed workloads that no framework touches. Their times tell how fast the machine is just now.

Results record both times, so changing either workload breaks comparisons with saved files.
"""

from __future__ import annotations

import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf
from time import perf_counter

import numpy as np

from xbench.measure import machine

MOST_THREADS = 4  # more would queue for the interpreter's lock
GLIMPSES = 2  # one fast sum may be a glitch of the clock

_A, _B = np.ones((2, 32_768), np.float32)
_ROWS = np.broadcast_to(_A[:4096], (600, 4096))


class SpeedProbe:
    """A sum in the first-level cache, on several cores at once. It slows down when a virtual core
    shares a physical one, whether with another machine or with one of its own.
    """

    def __init__(self) -> None:
        self._threads: dict[int, ThreadPoolExecutor] = {}
        self._fastest: dict[int, list[float]] = defaultdict(list)  # each core's fastest sums

    def ms(self, threads: int) -> float:
        """The slowest core's time. The sums around the timed one keep the threads overlapping."""
        cores = _probed_cores(threads)
        for core in set(cores) - set(self._threads):
            self._threads[core] = ThreadPoolExecutor(1, initializer=_pin, initargs=(core,))
        sums = {core: self._threads[core].submit(_three_sums_ms) for core in cores}
        for core, times in sums.items():
            self._fastest[core] = sorted(self._fastest[core] + times.result())[:GLIMPSES]
        return max(times.result()[1] for times in sums.values())

    def glimpsed_ms(self, threads: int) -> float:
        """Even in a long spell, each core now and then gets through one sum at full speed."""
        return max(max(self._fastest[core], default=inf) for core in _probed_cores(threads))

    def close(self) -> None:
        for thread in self._threads.values():
            thread.shutdown()


def _probed_cores(threads: int) -> list[int]:
    """The last ones, as that is where a lone thread is put."""
    return machine.cores()[-min(threads, MOST_THREADS) :]


def _pin(core: int) -> None:
    with suppress(AttributeError, OSError):  # only Linux can choose a core
        os.sched_setaffinity(0, {core})


def _three_sums_ms() -> list[float]:
    times = []
    for _ in range(3):
        start = perf_counter()
        _ROWS.sum(axis=0)
        times.append((perf_counter() - start) * 1000)
    return times


def serial_ms() -> float:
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

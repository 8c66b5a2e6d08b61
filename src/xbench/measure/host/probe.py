"""Fixed workloads that no framework touches. Their times tell how fast the machine is just now.

Results record the times of the two reference workloads, so changing either one breaks comparisons
with saved files.
"""

from __future__ import annotations

import mmap
import os
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from math import inf
from time import perf_counter

import numpy as np

from xbench.measure import machine
from xbench.measure.samples import Probe

MOST_THREADS = 4  # more would queue for the interpreter's lock
GLIMPSES = 2  # one fast sum may be a glitch of the clock
ROW, SCALAR_ROWS, REFERENCE_ROWS = 4096, 100, 600
PASSED = 32_768  # elements that go from core to core; they fit any second-level cache

_A, _B = np.ones((2, 32_768), np.float32)


class _Core:
    """A thread on one core. Its arrays start at fixed places, as alignment moves a time by 15%."""

    def __init__(self, core: int) -> None:
        self.thread = ThreadPoolExecutor(1, initializer=_pin, initargs=(core,))
        pages = np.frombuffer(mmap.mmap(-1, 4 * (PASSED + 4 * ROW)), np.float32)
        pages.fill(1)
        self._passed, self._total = pages[:PASSED], pages[-ROW - 512 : -512]
        # Every second element, so that NumPy adds them one by one.
        self._scalars = np.broadcast_to(pages[PASSED : PASSED + 2 * ROW : 2], (SCALAR_ROWS, ROW))
        self._vectors = np.broadcast_to(pages[PASSED : PASSED + ROW], (REFERENCE_ROWS, ROW))

    def measure(self, partner: _Core) -> tuple[list[float], float, float]:
        """The ms of three scalar sums, of the reference sum, and of overwriting what the partner
        has just written.
        """
        self._passed.fill(1)
        clock = [perf_counter()]
        for rows in (*[self._scalars] * 3, self._vectors):
            rows.sum(axis=0, out=self._total)
            clock.append(perf_counter())
        partner._passed.fill(2)
        clock.append(perf_counter())
        *sums, reference, transfer = (1000 * np.diff(clock)).tolist()
        return sums, reference, transfer


class SpeedProbe:
    """It runs on several cores at once.

    A scalar sum takes about twice as long when a virtual core shares a physical one, even with a
    neighbour that a vector sum hardly notices. Passing data between two cores slows down when the
    host has put them far apart.
    """

    def __init__(self) -> None:
        self._cores: dict[int, _Core] = {}
        self._fastest: dict[int, list[float]] = defaultdict(list)  # each core's fastest sums

    def measure(self, threads: int) -> Probe:
        numbers = _probed_cores(threads)
        self._cores |= {n: _Core(n) for n in numbers if n not in self._cores}
        cores = [self._cores[number] for number in numbers]
        jobs = [core.thread.submit(core.measure, cores[n - 1]) for n, core in enumerate(cores)]
        sums, references, transfers = zip(*(job.result() for job in jobs), strict=True)
        for number, own in zip(numbers, sums, strict=True):
            self._fastest[number] = sorted(self._fastest[number] + own)[:GLIMPSES]
        # A core's first sum is cold, and an interrupt may hit another.
        compute_ms = max(min(own[1:]) for own in sums)
        return Probe(compute_ms, min(transfers) if len(cores) > 1 else 0, max(references))

    def glimpsed_ms(self, threads: int) -> float:
        """Even in a long spell, a core now and then gets through one sum at full speed."""
        cores = _probed_cores(threads)
        fastest = [max(self._fastest[core], default=inf) for core in cores]
        return min(fastest) if machine.are_alike(cores) else max(fastest)

    def close(self) -> None:
        for core in self._cores.values():
            core.thread.shutdown()


def _probed_cores(threads: int) -> list[int]:
    """The last ones, as that is where a lone thread is put."""
    return machine.cores()[-min(threads, MOST_THREADS) :]


def _pin(core: int) -> None:
    with suppress(AttributeError, OSError):  # only Linux can choose a core
        os.sched_setaffinity(0, {core})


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

"""How much time other programs take on the cores that this process may use.

A thread that waits for a core may be waiting for a thread of its own framework. That is part of
the framework's time. Only a core that was busy with something else shows a disturbance.
"""

import os
import time
from collections.abc import Iterable
from contextlib import suppress
from math import inf, sqrt

import psutil

from xbench.runtime import machine

RESOLUTION = 0.01  # seconds, of each core's idle time
SHORTEST = 10 * RESOLUTION  # a shorter stretch would hide a neighbour

# A program that is busy in every glance over this long is taken never to pause.
GLANCE, WATCH = 0.08, 3.0  # seconds


def _idle_seconds() -> dict[int, float]:
    times = psutil.cpu_times(percpu=True)
    cores = [core for core in machine.cores() if core < len(times)]
    return {core: times[core].idle + getattr(times[core], "iowait", 0) for core in cores}


class Neighbours:
    def __init__(self, own: Iterable[int]) -> None:
        self._own = [os.getpid(), *own]
        self._start = time.monotonic()
        self._before = self._accounted()

    def can_tell(self) -> bool:
        return time.monotonic() - self._start >= SHORTEST

    def seconds(self) -> float:
        """The least CPU time that other programs have taken so far. Infinite if unknown."""
        wall = time.monotonic() - self._start
        now = self._accounted()
        if now is None or self._before is None:
            return inf
        cores = len(machine.cores())
        return max(0.0, cores * wall - (now - self._before) - RESOLUTION * sqrt(cores))

    def _accounted(self) -> float | None:
        """Seconds that the cores have spent idle, or on xbench and its processes."""
        with suppress(OSError):
            # Each process's CPU clock, as clock_getcpuclockid names it. psutil's counts in ticks.
            own = sum(time.clock_gettime(~pid << 3 | 2) for pid in self._own)
            return sum(_idle_seconds().values()) + own
        return None


def free_cores(wanted: int) -> list[int] | None:
    """The cores that other programs leave idle, or None as soon as `wanted` cores are idle.

    A program that pauses holds no core: its bursts are waited out.
    """
    most_free = 0
    first = _idle_seconds()
    for _ in range(round(WATCH / GLANCE)):
        before = _idle_seconds()
        start = time.monotonic()
        time.sleep(GLANCE)
        idle = sum(_idle_seconds().values()) - sum(before.values())
        most_free = max(most_free, round(idle / (time.monotonic() - start)))
        if most_free >= min(wanted, len(first)):
            return None
    last = _idle_seconds()
    idlest_first = sorted(first, key=lambda core: last[core] - first[core], reverse=True)
    return sorted(idlest_first[:most_free])

"""How much of these cores other programs took, over a stretch of time.

A thread that waits for a core may be waiting for a thread of its own framework. That is part of
the framework's time. Only a core that was busy with something else shows a disturbance.
"""

from __future__ import annotations

import os
import re
import time
from collections.abc import Iterable
from contextlib import suppress
from math import sqrt
from pathlib import Path

RESOLUTION = 0.01  # seconds, of each core's idle time
SHORTEST = 10 * RESOLUTION  # a shorter stretch would hide a neighbour


class Neighbours:
    def __init__(self, own: Iterable[int]) -> None:
        self._own = [os.getpid(), *own]
        self._cores = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
        self._start, self._before = time.monotonic(), self._accounted()

    def can_tell(self) -> bool:
        return time.monotonic() - self._start >= SHORTEST

    def share(self) -> float:
        """Of one core, at the least, since this was made. 1 if the system does not tell."""
        wall, now = time.monotonic() - self._start, self._accounted()
        if now is None or self._before is None:
            return 1.0
        cores = len(self._cores)
        taken = cores * wall - (now - self._before) - RESOLUTION * sqrt(cores)
        return max(0.0, taken / wall)

    def _accounted(self) -> float | None:
        """Seconds that the cores have spent idle, or on xbench and its processes."""
        with suppress(OSError):
            lines = re.findall(r"cpu(\d+)(?: \d+){3} (\d+) (\d+)", Path("/proc/stat").read_text())
            idle = [int(a) + int(b) for core, a, b in lines if int(core) in self._cores]
            if idle and len(idle) == len(self._cores):
                # Each process's CPU clock, as clock_getcpuclockid names it.
                own = sum(time.clock_gettime(~pid << 3 | 2) for pid in self._own)
                return sum(idle) * RESOLUTION + own
        return None

"""This process's threads: how long they ran and waited, and on which cores. It needs Linux."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path

TASKS = Path("/proc/self/task")
ROOMY = 3  # spare cores, with which the scheduler finds room for helper threads by itself


def sees_waiting() -> bool:
    return (TASKS / str(os.getpid()) / "schedstat").exists()


def can_place(threads: int) -> bool:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_setaffinity") else 1
    return TASKS.exists() and cores > 1 and 0 <= cores - threads < ROOMY


class Threads:
    """Threads that spin while they wait must not share a core: each hand-over then takes a
    scheduler tick. So the leading thread gets one core, and the others get the rest.
    """

    def __init__(self, place: bool, lead: str | None) -> None:
        self._cores = os.sched_getaffinity(0) if place else set()
        self._lead, self._held = lead, False
        self._files: dict[int, int] = {}
        self._names: dict[int, str] = {}

    def refresh(self) -> None:
        with suppress(OSError):
            for thread in set(map(int, os.listdir(TASKS))) - set(self._names):
                self._names[thread] = (TASKS / f"{thread}/comm").read_text(errors="replace")
                self._files[thread] = os.open(TASKS / f"{thread}/schedstat", os.O_RDONLY)

    def usage(self) -> dict[int, tuple[int, int]]:
        """Each thread's nanoseconds on a core, and ready to run but without one."""
        found = {}
        for thread, file in self._files.items():
            with suppress(OSError):  # it has ended
                # Its own clock is exact. The file's figure lags by up to a tick.
                ran = time.clock_gettime_ns(~thread << 3 | 6)
                found[thread] = (ran, int(os.pread(file, 128, 0).split()[1]))
        return found

    def part(self) -> None:
        """Call this before a suspension. Waking threads would otherwise crowd on one core,
        as xbench itself is still on the other.
        """
        self.refresh()
        named = [t for t, name in self._names.items() if self._lead and name.startswith(self._lead)]
        lead, own = max(named, default=os.getpid()), {max(self._cores, default=0)}
        self._held = bool(named)
        for thread in self._names if self._cores else ():
            with suppress(OSError):
                os.sched_setaffinity(thread, own if thread == lead else self._cores - own)

    def release(self) -> None:
        """Threads with a core each stay put by themselves. A named lead has helpers that stray."""
        for thread in self._names if self._cores and not self._held else ():
            with suppress(OSError):
                os.sched_setaffinity(thread, self._cores)

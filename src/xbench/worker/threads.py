"""This process's threads: how long they wait for a core, and their affinity. It needs Linux."""

import os
import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

TASKS = Path("/proc/self/task")
ROOMY = 3  # with so many spare cores, the scheduler keeps busy threads apart by itself

Usage = dict[int, tuple[int, int]]  # each thread's ns on a core, and ready to run but without one


def sees_waiting() -> bool:
    return (TASKS / str(os.getpid()) / "schedstat").exists()


def waiting_share(before: Usage, after: Usage, wall_ns: int, cores: int) -> float:
    """The time for which threads were ready to run but had no core, as a share of the wall time.

    Threads that outnumber the cores also wait for each other, which is not counted.
    """
    threads = before.keys() & after.keys()
    ran = sum(after[thread][0] - before[thread][0] for thread in threads)
    waited = sum(after[thread][1] - before[thread][1] for thread in threads)
    return max(0, min(waited, cores * wall_ns - ran)) / max(wall_ns, 1)


class Threads:
    """Threads that spin while they wait must not share a core: each hand-over then takes a
    scheduler tick. So the thread that leads the computing gets one core, and the others the rest.
    """

    def __init__(self, cores: Sequence[int] = (), held_cores: Sequence[int] = ()) -> None:
        """The first of `cores` is the lead's. Other programs keep `held_cores` busy."""
        self.cores = set(cores)
        self._lead_core = set(cores[:1])
        self._held = set(held_cores)
        self._helpers: set[int] = set()  # threads put on the held cores; their waits do not count
        self._files: dict[int, int] = {}  # each thread's open schedstat
        self._names: dict[int, str] = {}
        self._pinned = self._stay_pinned = False

    def can_place(self, threads: int) -> bool:
        return TASKS.exists() and len(self.cores | self._held) > 1 and threads <= len(self.cores)

    def shares_held_cores(self, lead_name: str | None) -> bool:
        """Whether a framework with compute threads of its own has its other threads, such as the
        caller, on the held cores. On the compute threads' cores they would double its times.
        """
        return bool(lead_name and self._held)

    def usage(self) -> Usage:
        self._find_new()
        usage = {}
        for thread in self._files.keys() - self._helpers:
            with suppress(OSError):  # it has ended
                # The thread's CPU clock, by the id that pthread_getcpuclockid would give. It is
                # exact, whereas the run time in schedstat lags by up to a tick.
                ran = time.clock_gettime_ns(~thread << 3 | 6)
                usage[thread] = (ran, int(os.pread(self._files[thread], 128, 0).split()[1]))
        return usage

    def pin(self, lead_name: str | None, threads: int) -> None:
        """Call this before the process is suspended. On waking, its threads would otherwise be
        crowded onto one core, as xbench itself is still running on another.
        """
        if len(self.cores) - threads >= ROOMY:
            return
        self._find_new()
        named = [t for t, name in self._names.items() if lead_name and name.startswith(lead_name)]
        lead = max(named, default=os.getpid())
        self._pinned = True
        # A framework with a compute thread of its own has more busy threads than cores, since the
        # caller is busy too. It stays pinned while it runs.
        self._stay_pinned = bool(named)
        self._helpers = self._names.keys() - named if named and self._held else set()
        other_cores = self.cores - self._lead_core or self._lead_core
        for thread in self._names:
            if thread == lead:
                set_affinity(thread, self._lead_core)
            else:
                set_affinity(thread, self._held if thread in self._helpers else other_cores)

    def unpin(self, *, always: bool = False) -> None:
        """Once awake, threads that have a core each stay on it."""
        if self._pinned and (always or not self._stay_pinned):
            self._pinned = False
            for thread in self._names:
                set_affinity(thread, self.cores)

    def _find_new(self) -> None:
        with suppress(OSError):
            for thread in set(map(int, os.listdir(TASKS))) - set(self._names):
                self._names[thread] = (TASKS / f"{thread}/comm").read_text(errors="replace")
                self._files[thread] = os.open(TASKS / f"{thread}/schedstat", os.O_RDONLY)


def set_affinity(thread: int, cores: Collection[int]) -> None:
    with suppress(AttributeError, OSError):  # this is not Linux, or the thread has ended
        os.sched_setaffinity(thread, cores)

"""How many threads a target gets, and on which CPUs.

The threads of one operator split its work evenly and wait for the slowest. An efficiency core, a
core's second hardware thread or another socket's memory would therefore hold all of them up.
"""

import os
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from xbench.plan.targets import Target
from xbench.results.document import Document
from xbench.results.privacy import without_home
from xbench.runtime import machine
from xbench.runtime.host import Host
from xbench.runtime.machine import Cpu

# Performance cores differ a little in their top clock. Efficiency cores lie well below this.
LEAST_CAPACITY = 0.8
CROWDED = "Other programs keep taking the cores, so there may be no honest time until they end."


class Placement(NamedTuple):
    threads: int  # for the targets that name no count
    cut: int = 0  # how far that is below the usual count, because other programs held cores
    held_cores: tuple[int, ...] = ()  # the cores that those programs hold now
    cpus: Sequence[Cpu] = ()  # the CPUs that are left for the targets

    def cores_for(self, settings: Mapping[str, Any]) -> list[int]:
        """The cores of a target's worker, the best first."""
        cpus = self.cpus or machine.cpus()
        if settings.get("placement") == "system":
            return [cpu.number for cpu in cpus]
        return cores_for(settings.get("threads", self.threads), cpus)


@contextmanager
def placed(
    host: Host, targets: list[Target], resumed: Document | None, notice: Callable[[str], None]
) -> Iterator[Placement]:
    """Until the block ends, xbench runs on its targets' cores, to watch only those."""
    usual, allowed = default_threads(), machine.cores()
    unnamed = [without_home(t.label) for t in targets if "threads" not in t.settings]
    earlier = [t for t in resumed.targets if t.own_label in unnamed] if resumed else []
    threads = max((int(t.settings["threads"]) for t in earlier), default=usual)
    cut = max((t.held_cores for t in earlier), default=0)
    free = None
    if unnamed and (cut or not resumed):
        free = _free_on_own_socket(host, usual)
    if free == []:
        notice(CROWDED)
    elif free and not resumed:
        threads, cut = len(free), usual - len(free)
        count = "1 thread" if threads == 1 else f"{threads} threads"
        notice(
            f"Other programs keep {cut} of the {usual} cores busy, so the default is "
            f"{count}. To choose the count, give --threads."
        )
    if not free or len(free) < max(target.settings.get("threads", threads) for target in targets):
        free = allowed
    held = tuple(core for core in allowed if core not in free)
    placement = Placement(threads, cut, held, [c for c in machine.cpus() if c.number in free])
    used = {core for target in targets for core in placement.cores_for(target.settings)}
    with _running_on(sorted(used)):
        yield placement


def _free_on_own_socket(host: Host, wanted: int) -> list[int] | None:
    """Idle time on another socket is of no use to the run, so it is not counted."""
    cpus = machine.cpus()
    sockets = {cpu.socket for cpu in preferred(cpus)}
    with _running_on([cpu.number for cpu in cpus if cpu.socket in sockets]):
        return host.free_cores(wanted)


@contextmanager
def _running_on(cores: list[int]) -> Iterator[None]:
    before = machine.cores()
    if cores == before or not hasattr(os, "sched_setaffinity"):
        yield
        return
    os.sched_setaffinity(0, cores)
    try:
        yield
    finally:
        os.sched_setaffinity(0, before)


def default_threads() -> int:
    """Two CPUs are both used even if they are one core's, as on a small virtual machine."""
    cpus = machine.cpus()
    count = 2 if len(cpus) == 2 else len(preferred(cpus))
    return max(1, int(min(count, machine.cpu_limit() or count)))


def preferred(cpus: Sequence[Cpu]) -> list[Cpu]:
    """One CPU of each performance core, on the socket that has most of them."""
    fast = _fast(_one_of_each_core(cpus))
    [(socket, count)] = Counter(cpu.socket for cpu in fast).most_common(1)
    # Some hypervisors show each virtual CPU as a socket of its own.
    return [cpu for cpu in fast if cpu.socket == socket or count == 1]


def cores_for(threads: int, cpus: Sequence[Cpu]) -> list[int]:
    """The preferred CPUs, and as many others as the threads need. The best one comes first.

    They are at least two, since a framework may compute on another thread than the caller's.
    """
    best, cores = preferred(cpus), _one_of_each_core(cpus)
    tiers = (best, _fast(cores), cores, cpus)
    # Within a tier the last comes first, as CPU 0 tends to serve the interrupts.
    ranked = dict.fromkeys(cpu.number for tier in tiers for cpu in reversed(tier))
    return list(ranked)[: max(threads, len(best), 2)]


def _one_of_each_core(cpus: Sequence[Cpu]) -> list[Cpu]:
    first: dict[str | int, Cpu] = {}
    for cpu in cpus:
        first.setdefault(cpu.siblings or cpu.number, cpu)
    return sorted(first.values())


def _fast(cpus: list[Cpu]) -> list[Cpu]:
    fastest = max(cpu.capacity for cpu in cpus)
    return [cpu for cpu in cpus if cpu.capacity >= LEAST_CAPACITY * fastest]

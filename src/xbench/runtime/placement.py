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
    lost_threads: int = 0  # how far that is below the usual count, as other programs held cores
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
    threads, lost_threads, free = _thread_count(host, targets, resumed, notice)
    most_threads = max(target.settings.get("threads", threads) for target in targets)
    if not free or len(free) < most_threads:
        free = machine.cores()
    held = tuple(core for core in machine.cores() if core not in free)
    free_cpus = [cpu for cpu in machine.cpus() if cpu.number in free]
    placement = Placement(threads, lost_threads, held, free_cpus)
    used = {core for target in targets for core in placement.cores_for(target.settings)}
    with _running_on(sorted(used)):
        yield placement


def _thread_count(
    host: Host, targets: list[Target], resumed: Document | None, notice: Callable[[str], None]
) -> tuple[int, int, list[int] | None]:
    """The default count, the threads that other programs cost it, and the cores that they leave.

    A resumed run keeps the count that it began with.
    """
    usual = default_threads()
    unnamed = [without_home(x.label) for x in targets if "threads" not in x.settings]
    if not unnamed:
        return usual, 0, None
    threads, lost = usual, 0
    if resumed:
        earlier = [target for target in resumed.targets if target.own_label in unnamed]
        threads = max((int(target.settings["threads"]) for target in earlier), default=usual)
        lost = max((target.held_cores for target in earlier), default=0)
        if not lost:
            return threads, 0, None
    free = _free_on_own_socket(host, usual)
    if free == []:
        notice(CROWDED)
    elif free and not resumed:
        threads = len(free)
        lost = usual - threads
        count = "1 thread" if threads == 1 else f"{threads} threads"
        notice(
            f"Other programs keep {lost} of the {usual} cores busy, so the default is "
            f"{count}. To choose the count, give --threads."
        )
    return threads, lost, free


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
    best = preferred(cpus)
    cores = _one_of_each_core(cpus)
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

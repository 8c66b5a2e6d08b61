"""Which CPUs a target's threads should use, given the machine's sockets and kinds of core.

The threads of one operator split its work evenly and wait for the slowest. An efficiency core, a
core's second hardware thread or another socket's memory would therefore hold all of them up.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

# Performance cores differ a little in their top clock. Efficiency cores lie well below this.
LEAST_CAPACITY = 0.8


class Cpu(NamedTuple):
    """A logical CPU. Where the system shows no topology, each is a core, and all are alike."""

    number: int
    siblings: str = ""  # names its physical core: the list of that core's CPUs
    socket: str = ""
    capacity: float = 1  # its speed, in any unit


def preferred(cpus: Sequence[Cpu]) -> list[Cpu]:
    """One CPU of each performance core, on the socket that has most of them."""
    fast = _fast(_one_of_each_core(cpus))
    [(socket, count)] = Counter(cpu.socket for cpu in fast).most_common(1)
    # Some hypervisors show each virtual CPU as a socket of its own.
    return [cpu for cpu in fast if cpu.socket == socket or count == 1]


def default_threads(cpus: Sequence[Cpu], limit: float | None = None) -> int:
    """`limit` is a cgroup's. Two CPUs are both used, even as one core's, as on a small VM."""
    count = 2 if len(cpus) == 2 else len(preferred(cpus))
    return max(1, int(min(count, limit or count)))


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
    return sorted({cpu.siblings or cpu.number: cpu for cpu in reversed(cpus)}.values())


def _fast(cpus: list[Cpu]) -> list[Cpu]:
    fastest = max(cpu.capacity for cpu in cpus)
    return [cpu for cpu in cpus if cpu.capacity >= LEAST_CAPACITY * fastest]

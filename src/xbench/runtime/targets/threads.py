"""The count of threads for targets that name none, and the cores that each target gets."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from xbench.plan.targets import Target
from xbench.results.document import Document
from xbench.results.privacy import without_home
from xbench.runtime import machine, topology
from xbench.runtime.host import Host

CROWDED = "Other programs keep taking the cores, so there may be no honest time until they end."


class DefaultThreads(NamedTuple):
    number: int
    cut: int = 0  # how far that is below the usual count, because other programs held cores
    held_cores: tuple[int, ...] = ()  # the cores that those programs hold now
    cpus: Sequence[topology.Cpu] = ()  # the others

    def cores_for(self, settings: Mapping[str, Any]) -> list[int]:
        """The cores of a target's worker, the best first."""
        cpus = self.cpus or machine.cpus()
        if settings.get("placement") == "system":
            return [cpu.number for cpu in cpus]
        return topology.cores_for(settings.get("threads", self.number), cpus)


@contextmanager
def default_threads(
    host: Host, targets: list[Target], resumed: Document | None, notice: Callable[[str], None]
) -> Iterator[DefaultThreads]:
    """Meanwhile xbench keeps to its targets' cores, so that those are the ones that it watches."""
    usual, cpus = machine.default_threads(), machine.cpus()
    unnamed = [without_home(t.label) for t in targets if "threads" not in t.settings]
    earlier = [t for t in resumed.targets if t.label in unnamed] if resumed else []
    number = max((int(t.settings["threads"]) for t in earlier), default=usual)
    cut = max((t.held_cores for t in earlier), default=0)
    free = host.free_cores(usual) if unnamed and (cut or not resumed) else None
    if free == []:
        notice(CROWDED)
    elif free and not resumed:
        number, cut = len(free), usual - len(free)
        notice(
            f"Other programs keep {cut} of the {usual} cores busy, so the default is "
            f"{number} thread{'s' * (number > 1)}. To choose the count, give --threads."
        )
    allowed = machine.cores()
    if not free or len(free) < max(target.settings.get("threads", number) for target in targets):
        free = allowed
    held = tuple(core for core in allowed if core not in free)
    threads = DefaultThreads(number, cut, held, [cpu for cpu in cpus if cpu.number not in held])
    _keep_to(sorted({core for target in targets for core in threads.cores_for(target.settings)}))
    try:
        yield threads
    finally:
        _keep_to(allowed)


def _keep_to(cores: list[int]) -> None:
    if cores != machine.cores() and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)

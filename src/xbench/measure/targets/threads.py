"""The count of threads for targets that name none: the cores that other programs leave free."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

from xbench.measure import machine
from xbench.measure.host import Host
from xbench.plan.targets import Target
from xbench.results.document import Document

CROWDED = "Other programs keep taking the cores, so there may be no honest time until they end."


class DefaultThreads(NamedTuple):
    number: int
    cut: int = 0  # by so many, as other programs held cores
    held_cores: tuple[int, ...] = ()  # those that they hold now


@contextmanager
def default_threads(
    host: Host, targets: list[Target], resumed: Document | None, notice: Callable[[str], None]
) -> Iterator[DefaultThreads]:
    """Meanwhile xbench and its workers keep to the free cores. A resumed run keeps its count."""
    usual, allowed = machine.default_threads(), machine.cores()
    unnamed = any("threads" not in target.settings for target in targets)
    held = max(target.held_cores for target in resumed.targets) if resumed else 0
    free = host.free_cores(usual) if unnamed and (held or not resumed) else None
    if free == []:
        notice(CROWDED)
    elif free and not resumed:
        held = usual - len(free)
        notice(
            f"Other programs keep {held} of the {usual} cores busy, so the default is "
            f"{len(free)} thread{'s' * (len(free) > 1)}. To choose the count, give --threads."
        )
    number = max(1, usual - held)
    most = max(target.settings.get("threads", number) for target in targets)
    _keep_to(free if free and len(free) >= most else allowed)
    try:
        yield DefaultThreads(number, held, tuple(set(allowed) - set(machine.cores())))
    finally:
        _keep_to(allowed)


def _keep_to(cores: list[int]) -> None:
    if cores != machine.cores() and hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, cores)

"""`doctor --device`: whether a backend's numbers on a device can be trusted."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Literal

from xbench.commands.job import Job, User, backend_sources
from xbench.commands.planning import operator_job, sources_job
from xbench.plan.targets import Target
from xbench.runtime.connection import Fault
from xbench.runtime.host import Host
from xbench.runtime.placement import Placement, default_threads
from xbench.runtime.pool import WorkerPool
from xbench.worker.protocol import TimeByEvents

SUITE = "quick"  # one case of each family
# Two matrix products, both far longer than a sync. The second is eight times the work.
CPU_SIZES, CARD_SIZES = "256,512", "2048,4096"
LEAST_GROWTH, EVENT_TOLERANCE = 2.0, 0.05

Finding = tuple[Literal["ok", "note", "broken"], str]


@contextmanager
def started(target: Target, user: User) -> Iterator[WorkerPool]:
    """A worker for the target. It raises XbenchError rather than install anything."""
    with closing(Host()) as host:
        pool = WorkerPool(host, user, backend_sources(), Placement(default_threads()))
        with closing(pool):
            pool.start([target])
            yield pool


def examine(backend: str, device: str, user: User) -> Iterator[Finding]:
    given = {"backend": backend, "device": device, "no_install": "on"}
    outputs = sources_job([SUITE], given | {"max_time": "1ms"}).run(user)
    sizes = {"size": CPU_SIZES if device == "cpu" else CARD_SIZES, "max_time": "1"}
    job = operator_job("matmul", given | sizes)
    products = job.run(user)
    for result, cell in (*outputs.cells(), *products.cells()):
        if cell.status not in ("ok", "unsupported"):
            yield "broken", f"{result.operator} is {cell.status}: {cell.notes[0]}"
    count = Counter(cell.status for _, cell in outputs.cells())
    right = f"outputs are right in {count['ok']} of {count.total()} cases"
    yield "ok" if count["ok"] else "note", f"{right}; {count['unsupported']} unsupported"
    times = [cell.time_ms.value for _, cell in products.cells() if cell.time_ms]
    if len(times) < 2:
        yield "note", "its times were not checked, as a matrix product got none"
        return
    small, large = times
    growth = f"8 times the work takes {large / small:.1f} times as long"
    yield "ok" if large >= LEAST_GROWTH * small else "broken", f"{growth} ({large:.3g} ms)"
    if device != "cpu":
        yield _events(job, large, user)


def _events(job: Job, ms: float, user: User) -> Finding:
    with started(job.targets[0], user) as pool:
        try:
            by_events = pool.targets[0].ask(TimeByEvents(job.plan.groups[-1][0], seed=0))
        except Fault as fault:
            return "broken", f"the device's event timer fails: {fault.note}"
    if by_events is None:
        return "note", "it has no event timer to hold xbench's time against"
    both = f"xbench times {ms:.4g} ms, and the device's event timer {by_events:.4g} ms"
    return "ok" if abs(ms / by_events - 1) <= EVENT_TOLERANCE else "broken", both

"""`doctor --device`: whether a backend's numbers on a device can be trusted."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Literal, NamedTuple

from xbench.commands.job import Job, User, backend_sources
from xbench.commands.planning import operator_job, sources_job
from xbench.plan.targets import Target
from xbench.results.document import Document
from xbench.runtime.connection import Fault
from xbench.runtime.host import Host
from xbench.runtime.launch import Launcher
from xbench.runtime.placement import Placement, default_threads
from xbench.runtime.pool import WorkerPool
from xbench.worker.protocol import TimeByEvents

SUITE = "quick"  # one case of each family
# Two matrix products, both far longer than a sync. The second is eight times the work.
CPU_SIZES, CARD_SIZES = "256,512", "2048,4096"
LEAST_GROWTH, EVENT_TOLERANCE = 2.0, 0.05

Level = Literal["ok", "note", "broken"]


class Finding(NamedTuple):
    level: Level
    text: str


@contextmanager
def started(target: Target, user: User) -> Iterator[WorkerPool]:
    """A worker for the target. It raises XbenchError rather than install anything."""
    threads = Placement(default_threads())
    with closing(Host()) as host:
        launcher = Launcher(host, user, backend_sources(), False, threads, backward=False)
        with closing(WorkerPool(launcher)) as pool:
            pool.start([target])
            yield pool


def examine(backend: str, device: str, user: User) -> Iterator[Finding]:
    given = {"backend": backend, "device": device, "no_install": "on"}
    yield from _outputs(sources_job([SUITE], given | {"max_time": "1ms"}).run(user))
    sizes = {"size": CPU_SIZES if device == "cpu" else CARD_SIZES, "max_time": "1"}
    products = operator_job("matmul", given | sizes)
    small, large = (cell for _, cell in products.run(user).cells())
    if not (small.time_ms and large.time_ms):
        untimed = large if small.time_ms else small
        level: Level = "note" if untimed.status == "unsupported" else "broken"
        yield Finding(level, f"a matrix product is {untimed.status}: {untimed.notes[0]}")
        return
    growth = large.time_ms.value / small.time_ms.value
    yield Finding(
        "ok" if growth >= LEAST_GROWTH else "broken",
        f"8 times the work takes {growth:.1f} times as long "
        f"({small.time_ms.value:.3g} ms and {large.time_ms.value:.3g} ms)",
    )
    if device != "cpu":
        yield _events(products, large.time_ms.value, user)


def _outputs(document: Document) -> Iterator[Finding]:
    statuses = [cell.status for _, cell in document.cells()]
    for result, cell in document.cells():
        if cell.status not in ("ok", "unsupported"):
            yield Finding("broken", f"{result.operator} is {cell.status}: {cell.notes[0]}")
    yield Finding(
        "ok" if "ok" in statuses else "note",
        f"outputs are right in {statuses.count('ok')} of {len(statuses)} cases; "
        f"{statuses.count('unsupported')} unsupported",
    )


def _events(job: Job, ms: float, user: User) -> Finding:
    with started(job.targets[0], user) as pool:
        try:
            by_events = pool.targets[0].ask(TimeByEvents(job.plan.groups[-1][0], seed=0))
        except Fault as fault:
            return Finding("broken", f"the device's event timer fails: {fault.note}")
    if by_events is None:
        return Finding("note", "it has no event timer to hold xbench's time against")
    agrees = abs(ms / by_events - 1) <= EVENT_TOLERANCE
    return Finding(
        "ok" if agrees else "broken",
        f"xbench times {ms:.4g} ms, and the device's event timer {by_events:.4g} ms",
    )

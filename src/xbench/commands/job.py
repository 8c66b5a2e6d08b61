"""One timing command, from a finished plan to its document. The CLI and the Python API share it."""

import hashlib
import os
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, field
from datetime import datetime, timezone
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Protocol

from msgspec import structs

from xbench import __version__, backends
from xbench.analysis import setups
from xbench.envs import build
from xbench.errors import UsageError
from xbench.measure.cells import Context
from xbench.measure.explain import measure_limits
from xbench.measure.outcome import bare_result
from xbench.measure.scheduler import Scheduler
from xbench.plan.groups import Group, Plan
from xbench.plan.options import Options
from xbench.plan.targets import Target
from xbench.results import files
from xbench.results.document import Document, Layer, Listing, Machine, Method, Result
from xbench.results.journal import Journal
from xbench.results.privacy import without_home
from xbench.runtime import machine
from xbench.runtime.host import Host
from xbench.runtime.lock import CoreLock
from xbench.runtime.placement import Placement, placed
from xbench.runtime.pool import WorkerPool


class User(build.User, Protocol):
    def progress(self, done: float, total: int) -> None: ...


def backend_sources() -> dict[str, str]:
    return {name: f"xbench.backends.{name}" for name in backends.BUILT_IN} | backends.registered()


@dataclass
class Job:
    command: list[str]
    options: Options
    targets: list[Target]  # the columns
    plan: Plan
    gpu_plan: Plan | None = None  # in its place, if every target turns out to run on a GPU
    notices: list[str] = field(default_factory=list)  # about the input
    only: int | None = None  # the one group to time
    # Readies what the targets that did start will need, and returns notes for the document.
    prepare: Callable[[list[Target], User], list[str]] | None = None
    # It holds the finished cases, whatever ends the run.
    document: Document | None = field(default=None, init=False)

    def groups(self) -> dict[int, Group]:
        share = self.plan.share(self.options.shard)
        return share if self.only is None else {self.only: share[self.only]}

    def cases(self) -> list[Result]:
        return [bare_result(n, case) for n, group in self.groups().items() for case in group]

    def layers(self) -> list[Layer]:
        return [
            Layer(x.name, x.count, x.group, x.variant, without_home(x.listing), x.swept)
            for x in self.plan.layers
        ]

    def listings(self) -> list[Listing]:
        return [structs.replace(x, name=without_home(x.name)) for x in self.plan.listings]

    def run(self, user: User, save: str | None = None, resume: bool = False) -> Document:
        earlier = files.read(save) if save and resume and os.path.exists(save) else None
        hardware, notice = machine.describe(), cache(user.notice)  # each notice is said once
        with ExitStack() as stack:
            host, lock = stack.enter_context(closing(Host())), CoreLock(notice)
            with lock.turn():  # another xbench's turn is no reason to take fewer threads
                placement = stack.enter_context(placed(host, self.targets, earlier, notice))
            pool = stack.enter_context(closing(self._pool(host, user, placement)))
            with user.waiting("Starting the workers"):
                pool.start(self.targets)
            if self.prepare:
                pool.notes += self.prepare([live.target for live in pool.targets], user)
            if self.gpu_plan and all(live.device != "cpu" for live in pool.targets):
                self.plan = self.gpu_plan
            if self.options.explain and not earlier:
                with user.waiting("Measuring this machine's limits"), lock.turn():
                    measure_limits(pool)
            document = self._heading(pool, hardware)
            if earlier and (obstacles := setups.obstacles_to_resuming(earlier, document)):
                raise UsageError(f"cannot resume {save}: {'; '.join(obstacles)}")
            self.document = document = earlier.without_failures() if earlier else document
            journal = stack.enter_context(closing(Journal(document, save)))
            scratch = Path(stack.enter_context(TemporaryDirectory(prefix="xbench-")))
            done, context = document.groups(), Context(host, self.options, notice, scratch)
            Scheduler(context, pool.targets, lock, journal, user.progress).measure(
                {number: group for number, group in self.groups().items() if number not in done}
            )
            document.complete = True
        return document

    def _pool(self, host: Host, user: User, placement: Placement) -> WorkerPool:
        backward = any(case.backward for group in self.plan.groups for case in group)
        may_install = not self.options.no_install
        return WorkerPool(host, user, backend_sources(), placement, may_install, backward)

    def _heading(self, pool: WorkerPool, hardware: Machine) -> Document:
        options, plan = self.options, self.plan
        cases = [[sorted(case.params.items()) for case in group] for group in plan.groups]
        identity = repr(([group[0].operator for group in plan.groups], cases, plan.layers))
        return Document(
            xbench=__version__,
            command=list(map(without_home, self.command)),
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            machine=hardware,
            method=Method(
                options.sync,
                options.precision,
                options.max_time,
                options.seed,
                plan.versus,
                options.best,
                options.explain,
            ),
            plan=hashlib.sha256(identity.encode()).hexdigest()[:16],
            shard=options.shard,
            planned=len(self.groups()),
            targets=pool.described,
            left_out={label: without_home(why) for label, why in pool.left_out.items()},
            layers=self.layers(),
            listings=self.listings(),
            skipped=plan.skipped,
            notes=list(dict.fromkeys(map(without_home, pool.notes))),
        )

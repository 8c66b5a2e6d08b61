"""One timing command from its options to its document. The CLI and the Python API share it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, closing
from datetime import datetime, timezone
from functools import cache, partial
from typing import Any, Protocol

from msgspec import structs

from xbench import __version__, backends
from xbench.analysis import setups
from xbench.envs import build
from xbench.errors import UsageError
from xbench.importers.sources import read_sources
from xbench.importers.torch.capture import capture
from xbench.measure import machine
from xbench.measure.cells import Context
from xbench.measure.explain import measure_limits
from xbench.measure.host import Host
from xbench.measure.host.lock import CoreLock
from xbench.measure.outcome import bare_result
from xbench.measure.scheduler import Scheduler
from xbench.measure.targets.launch import Launcher
from xbench.measure.targets.pool import WorkerPool
from xbench.measure.targets.threads import DefaultThreads, default_threads
from xbench.ops import OPERATORS
from xbench.plan.groups import Plan, make_plan, unused_options
from xbench.plan.options import Options
from xbench.plan.sweeps import Source, Sweep, parse_given
from xbench.plan.targets import Catalogue, plan_targets
from xbench.results import files
from xbench.results.document import Document, Layer, Listing, Machine, Method, Result
from xbench.results.journal import Journal
from xbench.results.privacy import without_home


class User(build.User, Protocol):
    def progress(self, done: float, total: int) -> None: ...


def catalogue() -> Catalogue:
    return {**backends.BUILT_IN, **dict.fromkeys(backends.registered())}


def backend_sources() -> dict[str, str]:
    return {name: f"xbench.backends.{name}" for name in backends.BUILT_IN} | backends.registered()


class Job:
    """Making one checks all the input. It loads no framework, but it runs a model's .py file."""

    def __init__(
        self,
        what: str | Sequence[str],
        given: Mapping[str, str],
        command: list[str],
        is_operator: bool,
        user: User | None = None,
    ) -> None:
        """`what` is an operator, or the sources of `run`. Only a model's .py needs a `user`."""
        self.command = [without_home(word) for word in command]
        names = [what] if isinstance(what, str) else what
        if is_operator and names[0] in OPERATORS:
            self.source = Source([Sweep(names[0], parse_given(names[0], given))])
        else:
            self.source = read_sources(names, given, catalogue(), partial(_capture, given, user))
        self.options = Options.parse({**self.source.options, **given})
        self.targets = plan_targets(self.options, catalogue())
        self.devices = [target.settings["device"] for target in self.targets]
        self.plan = self._plan(self.devices)
        if (axis := self.options.versus) and not self.options.case_axis and len(self.targets) == 1:
            raise UsageError(f"--versus {axis} needs two or more values; list them with --{axis}")
        self.source.notices.extend(unused_options(given, self.source, self.plan))
        self.document: Document | None = None  # holds the finished cases, whatever ends the run

    def _plan(self, devices: list[str]) -> Plan:
        """With a CPU among the devices the defaults are a CPU's: a GPU's would take minutes."""
        cuda = all(device not in ("cpu", "auto") for device in devices)
        return make_plan(self.source, self.options, cuda)

    def defaults_may_change(self) -> bool:
        """Whether the cases would be others if the targets turn out to run on a GPU."""
        if "auto" not in self.devices or "cpu" in self.devices or not machine.may_have_gpu():
            return False
        return self._plan(["cuda:0"]).groups != self.plan.groups

    def cases(self) -> list[Result]:
        share = self.plan.share(self.options.shard)
        return [bare_result(number, case) for number, group in share.items() for case in group]

    def layers(self) -> list[Layer]:
        return [
            Layer(x.name, x.count, x.group, x.variant, without_home(x.listing))
            for x in self.plan.layers
        ]

    def listings(self) -> list[Listing]:
        return [structs.replace(x, name=without_home(x.name)) for x in self.source.listings]

    def run(self, user: User, save: str | None = None, resume: bool = False) -> Document:
        earlier = files.read(save) if save and resume and os.path.exists(save) else None
        hardware, notice = machine.describe(), cache(user.notice)  # each notice is said once
        with ExitStack() as stack:
            host, lock = stack.enter_context(closing(Host())), CoreLock(notice)
            with lock.turn():  # another xbench's turn is no reason to take fewer threads
                threads = stack.enter_context(default_threads(host, self.targets, earlier, notice))
            pool = stack.enter_context(closing(self._pool(host, user, threads)))
            with user.waiting("Starting the workers"):
                pool.start(self.targets)
            self.plan = self._plan_on([live.device for live in pool.targets])
            if self.options.explain and not earlier:
                with user.waiting("Measuring this machine's limits"), lock.turn():
                    measure_limits(pool)
            document = self._heading(pool, hardware)
            if earlier and (obstacles := setups.obstacles_to_resuming(earlier, document)):
                raise UsageError(f"cannot resume {save}: {'; '.join(obstacles)}")
            self.document = document = earlier.without_failures() if earlier else document
            journal = stack.enter_context(closing(Journal(document, save)))
            done, share = document.groups(), self.plan.share(self.options.shard)
            context = Context(host, self.options, notice)
            Scheduler(context, pool.targets, lock, journal, user.progress).measure(
                {number: group for number, group in share.items() if number not in done}
            )
            document.complete = True
        return document

    def _pool(self, host: Host, user: User, threads: DefaultThreads) -> WorkerPool:
        backward = any(case.backward for group in self.plan.groups for case in group)
        may_install = not self.options.no_install
        return WorkerPool(Launcher(host, user, backend_sources(), may_install, threads, backward))

    def _plan_on(self, devices: list[str]) -> Plan:
        return self.plan if set(devices) == {"cpu"} else self._plan(devices)

    def _heading(self, pool: WorkerPool, hardware: Machine) -> Document:
        options, plan = self.options, self.plan
        cases = [[sorted(case.params.items()) for case in group] for group in plan.groups]
        identity = repr(([group[0].operator for group in plan.groups], cases, plan.layers))
        return Document(
            xbench=__version__,
            command=self.command,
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
            planned=len(plan.share(options.shard)),
            targets=pool.described,
            left_out={label: without_home(why) for label, why in pool.left_out.items()},
            layers=self.layers(),
            listings=self.listings(),
            skipped=plan.skipped,
            notes=list(dict.fromkeys(map(without_home, pool.notes))),
        )


def _capture(given: Mapping[str, str], user: User | None, request: dict[str, Any]) -> bytes:
    assert user
    options = Options.parse(given)
    return capture(request, plan_targets(options, catalogue()), options, user)

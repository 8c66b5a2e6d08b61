"""One timing command from its options to its document. The CLI and the Python API share it."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from contextlib import ExitStack
from datetime import datetime, timezone
from functools import cache
from typing import Protocol

from xbench import __version__, backends
from xbench.envs import build
from xbench.errors import UsageError
from xbench.measure import machine
from xbench.measure.groups import bare_result, measure_group, measure_limits
from xbench.measure.lineup import Lineup, without_home
from xbench.measure.rounds import Conditions
from xbench.measure.turns import Turns
from xbench.ops import OPERATORS
from xbench.plan.groups import Plan, make_plan, unused_options
from xbench.plan.options import Options
from xbench.plan.sources import read_source
from xbench.plan.sweeps import Source, Sweep, parse_given
from xbench.plan.targets import Catalogue, plan_targets
from xbench.results import files, setups
from xbench.results.document import Document, Layer, Method, Result


class User(build.User, Protocol):
    def progress(self, done: int, total: int) -> None: ...


def catalogue() -> Catalogue:
    return {**backends.BUILT_IN, **dict.fromkeys(backends.registered())}


def backend_sources() -> dict[str, str]:
    return {name: f"xbench.backends.{name}" for name in backends.BUILT_IN} | backends.registered()


class Job:
    """Making one checks all the input, and loads no framework."""

    def __init__(
        self, what: str, given: Mapping[str, str], command: list[str], is_operator: bool
    ) -> None:
        self.command = [without_home(word) for word in command]
        if is_operator and what in OPERATORS:
            self.source = Source([Sweep(what, parse_given(what, given))])
        else:
            self.source = read_source(what, given, catalogue())
        self.options = Options.parse({**self.source.options, **given})
        self.targets = plan_targets(self.options, catalogue())
        self.devices = [target.settings["device"] for target in self.targets]
        self.plan = self._plan(self.devices)
        if (axis := self.options.versus) and not self.options.case_axis and len(self.targets) == 1:
            raise UsageError(f"--versus {axis} needs two or more values; list them with --{axis}")
        self.source.notices.extend(unused_options(given, self.source, self.plan))
        self.document: Document | None = None  # holds the finished cases, whatever ends the run

    def _plan(self, devices: list[str]) -> Plan:
        """With a CPU among the devices the defaults are a CPU's: CUDA's would take minutes."""
        cuda = all(device.startswith("cuda") for device in devices)
        return make_plan(self.source, self.options, cuda)

    def listing(self) -> tuple[list[Result], list[Layer]]:
        share = self.plan.share(self.options.shard)
        results = [bare_result(number, case) for number, group in share.items() for case in group]
        return results, self._layers()

    def _layers(self) -> list[Layer]:
        return [Layer(x.name, x.count, x.group, x.variant) for x in self.plan.layers]

    def run(self, user: User, save: str | None = None, resume: bool = False) -> Document:
        earlier = files.read(save) if save and resume and os.path.exists(save) else None
        notice = cache(user.notice)  # each is said once
        turns = Turns(notice)
        with ExitStack() as stack:
            lineup = Lineup(stack, user, backend_sources(), not self.options.no_install)
            backward = any(case.backward for group in self.plan.groups for case in group)
            with user.waiting("Starting the workers"):
                lineup.start(self.targets, backward)
            if any(runner.device != "cpu" for runner in lineup.runners):
                self.plan = self._plan([runner.device for runner in lineup.runners])
            if self.options.explain and not earlier:
                with user.waiting("Measuring this machine's limits"), turns.turn():
                    measure_limits(lineup)
            document = self._heading(lineup)
            if earlier and (obstacles := setups.obstacles_to_resuming(earlier, document)):
                raise UsageError(f"cannot resume {save}: {'; '.join(obstacles)}")
            self.document = document = earlier or document
            saver = files.Saver(save, document) if save else None
            if saver:
                stack.callback(lambda: saver.close(document.complete))
            options = self.options
            conditions = Conditions(
                lineup.clock, options.seed, options.sync == "block", options.timeout, notice
            )
            done = document.groups()
            todo = {n: g for n, g in self.plan.share(options.shard).items() if n not in done}
            for count, (number, group) in enumerate(todo.items()):
                user.progress(count, len(todo))
                with turns.turn():
                    results = measure_group(number, group, lineup.runners, options, conditions)
                for cell in (cell for result in results for cell in result.cells):
                    if turns.overlapped and cell.time_ms:
                        cell.notes.append("another xbench may have been running beside this one")
                document.cases += results
                if saver:
                    saver.append(results)
            document.complete = True
        return document

    def _heading(self, lineup: Lineup) -> Document:
        options, plan = self.options, self.plan
        cases = [[sorted(case.params.items()) for case in group] for group in plan.groups]
        identity = repr(([group[0].operator for group in plan.groups], cases, plan.layers))
        return Document(
            xbench=__version__,
            command=self.command,
            started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
            machine=machine.describe(),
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
            targets=lineup.described,
            left_out={label: without_home(why) for label, why in lineup.left_out.items()},
            layers=self._layers(),
            skipped=plan.skipped,
            notes=list(dict.fromkeys(map(without_home, lineup.notes))),
        )

"""Start the workers side by side, and end them together."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from xbench.envs.recipes import providing
from xbench.errors import UsageError, XbenchError
from xbench.plan.targets import Target, accepted
from xbench.results import document
from xbench.runtime.host.connection import Fault
from xbench.runtime.targets.describe import UNNAMED_CARD, as_column, describe, lacking_controls
from xbench.runtime.targets.devices import choose_devices
from xbench.runtime.targets.launch import Launcher, cannot_run
from xbench.runtime.targets.live import LiveTarget


class WorkerPool:
    def __init__(self, launcher: Launcher) -> None:
        self.targets: list[LiveTarget] = []
        self.described: list[document.RecordedTarget] = []  # one for each of those
        self.left_out: dict[str, str] = {}
        self.notes: list[str] = []
        self._launcher, self._workers = launcher, ExitStack()

    def start(self, targets: list[Target]) -> None:
        columns: dict[str, list[Target]] = {}
        for target in targets:
            columns.setdefault(target.name or target.label, []).append(target)
        launched, loaded = [], []
        for target, *_ in columns.values():
            with self._unless_optional(target):
                launched.append(self._launch(target))
        for live in launched:
            with self._unless_optional(live.target, live):
                loaded.append(self._await_import(live))
        for note in choose_devices(loaded):
            self.notes.append(note)
            self._launcher.user.notice(note)
        for live in loaded:
            with self._unless_optional(live.target, live):
                described = describe(live, self._launcher.threads.cut)
                name = None if described.gpu == UNNAMED_CARD else described.gpu
                live.card = self._launcher.host.find_card(live.device, name, live.target.env)
                for column in columns[live.target.name or live.target.label]:
                    column = replace(column, settings=live.target.settings)
                    self.targets.append(replace(live, target=column))
                    self.described.append(as_column(described, column))
                self.notes += lacking_controls(live)

    def close(self) -> None:
        self._workers.close()

    def _launch(self, target: Target, framework: str | None = None) -> LiveTarget:
        live = self._launcher.launch(target, framework)
        self._workers.callback(live.worker.close)
        return live

    def _await_import(self, live: LiveTarget) -> LiveTarget:
        target = live.target
        try:
            loaded = live.worker.loaded()
        except Fault as fault:  # a user's file may build on a framework that lives elsewhere
            framework = providing(fault.missing)
            if not (framework and target.is_file) or target.python or live.environment:
                raise
            return self._await_import(self._launch(target, framework))
        live.target = accepted(target, loaded.honours)
        return live

    @contextmanager
    def _unless_optional(self, target: Target, live: LiveTarget | None = None) -> Iterator[None]:
        """A default target that cannot run is left out; any other ends the command."""
        try:
            yield
        except Fault as fault:
            self._leave_out(target, cannot_run(target, fault, live))
        except XbenchError as error:
            self._leave_out(target, error)

    def _leave_out(self, target: Target, error: XbenchError) -> None:
        if not target.optional or isinstance(error, UsageError):
            raise error from None
        self.left_out[target.label] = str(error)
        self._launcher.user.notice(f"{error}\nGoing on without {target.label}.")

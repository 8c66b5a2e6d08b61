"""From the targets that were asked for to workers that are known to run."""

from __future__ import annotations

import hashlib
import os
import sys
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from xbench.backends.base import Settings
from xbench.envs import pythons
from xbench.envs.build import User, provide
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment
from xbench.errors import UsageError, XbenchError
from xbench.measure import machine
from xbench.measure.clock import Clock
from xbench.measure.workers import LOAD_TIMEOUT, Fault, Process, Worker
from xbench.plan.targets import SETTINGS, Target, lacking
from xbench.results import document
from xbench.results.setups import written


@dataclass
class Runner:
    """A target with its worker started."""

    target: Target
    worker: Worker
    environment: Environment | None
    device: str = "cpu"

    @property
    def settings(self) -> dict[str, Any]:
        return _settings(self.target, self.device)

    def fork(self, timeout: float = LOAD_TIMEOUT, **changes: Any) -> Process:
        return self.worker.fork(self.settings | changes, timeout)


def _settings(target: Target, device: str) -> dict[str, Any]:
    usual = Settings(device, machine.default_threads(), autotune=device != "cpu")
    return asdict(usual) | target.settings | {"device": device}


class Lineup:
    """Starts the workers side by side. They end when `stack` closes."""

    def __init__(
        self, stack: ExitStack, user: User, sources: Mapping[str, str], may_install: bool
    ) -> None:
        self.runners: list[Runner] = []
        self.described: list[document.Target] = []
        self.left_out: dict[str, str] = {}
        self.notes: list[str] = []
        self.clock = Clock()
        self._stack, self._user, self._sources = stack, user, sources
        self._may_install = may_install
        self._backward = False

    def start(self, targets: list[Target], backward: bool) -> None:
        self._backward = backward
        for target in targets:
            if target.settings.get("device", "").startswith("cuda") and not machine.may_have_gpu():
                raise XbenchError(
                    f"{target.label} cannot run on {target.settings['device']}: this machine has "
                    "no NVIDIA GPU, or no driver for it. Use --device cpu"
                )
        started = [self._attempt(target, self._launch, target) for target in targets]
        loaded = [self._attempt(r.target, self._loaded, r) for r in started if r]
        runners = [runner for runner in loaded if runner]
        self._choose_devices(runners)
        for runner in runners:
            if described := self._attempt(runner.target, self._describe, runner):
                self.runners.append(runner)
                self.described.append(described)

    def _attempt(self, target: Target, step: Any, subject: Target | Runner) -> Any:
        """A default target that cannot run is left out; any other ends the command."""
        try:
            return step(subject)
        except Fault as fault:
            error = XbenchError(_cannot_run(target, fault, getattr(subject, "environment", None)))
        except XbenchError as refusal:
            error = refusal
        if not target.optional or isinstance(error, UsageError):
            raise error
        self.left_out[target.label] = str(error)
        self._user.notice(f"{error}\nGoing on without {target.label}.")
        return None

    def _launch(self, target: Target, framework: str | None = None) -> Runner:
        framework, environment = framework or target.backend, None
        python, path = target.python or sys.executable, [] if target.python else pythons.own_path()
        if not target.python and framework in RECIPES:
            if not pythons.has_here(framework, target.version):
                environment = Environment(framework, target.version or RECIPES[framework].version)
                python, path = str(provide(environment, self._user, self._may_install)), []
        elif target.python and not pythons.version_of(python):
            raise XbenchError(
                f"{target.label} cannot run: {python} is not a working Python. "
                "Give python= an interpreter, such as .venv/bin/python"
            )
        settings = _settings(target, "cpu")
        load = {
            "backend": self._sources.get(target.backend, target.backend),
            "settings": settings,
            "backward": self._backward,
            "path": path,
        }
        worker = Worker(python, _variables(settings["threads"]) | target.env, load, self.clock)
        self._stack.callback(worker.close)
        return Runner(target, worker, environment)

    def _loaded(self, runner: Runner) -> Runner:
        target = runner.target
        try:
            facts = runner.worker.facts()
        except Fault as fault:  # a user's file may build on a framework that lives elsewhere
            elsewhere = target.is_file and not (target.python or runner.environment)
            if not elsewhere or fault.missing not in RECIPES:
                raise
            return self._loaded(self._launch(target, fault.missing))
        if reason := lacking(target.settings, tuple(facts["honours"])):
            raise UsageError(f"{target.label} {reason}")
        return runner

    def _choose_devices(self, runners: list[Runner]) -> None:
        undecided = [r for r in runners if r.target.settings.get("device", "auto") == "auto"]
        reasons = []
        for runner in undecided if machine.may_have_gpu() else ():
            try:
                with replace(runner, device="cuda:0").fork() as process:
                    process.ask("describe")
            except Fault as fault:
                reasons.append(f"{runner.target.label} cannot use CUDA: {fault.note}")
        if reasons:
            self.notes.append(f"Timed on the CPU, as {'; '.join(reasons)}.")
            self._user.notice(self.notes[-1])
        auto = "cuda:0" if machine.may_have_gpu() and not reasons else "cpu"
        for runner in runners:
            runner.device = auto if runner in undecided else runner.target.settings["device"]

    def _describe(self, runner: Runner) -> document.Target:
        target, facts = runner.target, runner.worker.facts()
        with runner.fork() as process:
            reply = process.ask("describe")
        effective = runner.settings | {"allocator": facts["allocator"]} | reply["settings"]
        for name, value in target.settings.items():
            if name != "device" and effective[name] != value:
                raise UsageError(
                    f"{target.label}: {name}={written(value)} does not take effect on "
                    f"{runner.device} here, where it is {written(effective[name])}; remove it"
                )
        if facts["allocator"] != target.settings.get("allocator", "keep"):
            self.notes.append(
                "Without glibc, freed memory cannot be kept: times include page faults."
            )
        if not runner.worker.has_fixed_addresses:
            self.notes.append("Addresses cannot be fixed here, which can move a small case by 3%.")
        if not facts["sees_waiting"]:
            self.notes.append("This system does not show disturbed samples, so none was dropped.")
        return document.Target(
            label=without_home(target.label),
            backend=os.path.basename(target.backend),
            **{name: facts[name] for name in ("framework", "version", "python", "numpy")},
            settings={
                name: effective[name]
                for name, setting in SETTINGS.items()
                if setting.universal or name in facts["honours"]
            },
            env={name: without_home(value) for name, value in target.env.items()},
            gpu=reply["gpu"] or ("CUDA" if reply["gpu"] == "" else None),
            file_digest=_digest(target.backend) if target.is_file else None,
        )


def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:12]


def without_home(text: str) -> str:
    """Results are shared, and a path under the home folder holds the user's name."""
    home = os.path.expanduser("~").rstrip("/")
    return text.replace(f"{home}/", "~/") if home else text


def _variables(threads: int) -> dict[str, str]:
    # As isolated mode would, but that also ignores the hash seed.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    return inherited | {
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "NUMPY_MADVISE_HUGEPAGE": "0",  # or some frameworks would inherit huge pages by luck
    }


def _cannot_run(target: Target, fault: Fault, environment: Environment | None) -> str:
    if fault.trace and not (fault.missing and target.python):
        return f"{target.label} cannot run:\n{fault.trace}"
    if fault.status == "unsupported":
        remedy = "Use --device cpu, or another build with python="
    elif environment:
        remedy = (
            f"Its environment may be damaged; rebuild it: xbench env install --force {environment}"
        )
    elif target.python:
        remedy = f"Install {fault.missing or 'the framework'} for {target.python}, or drop python="
    else:
        remedy = f"Repair its install, or uninstall it from {sys.prefix} to let xbench build one"
    return f"{target.label} cannot run: {fault.note}. {remedy}"

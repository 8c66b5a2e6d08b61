"""A command's workers: started side by side, each given a device, described, and ended together."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory, mkdtemp
from typing import Any

from xbench.analysis.setups import written
from xbench.envs import additions, pythons
from xbench.envs.build import User, common_python, needed, provide
from xbench.envs.recipes import RECIPES
from xbench.envs.requirements import declared_in
from xbench.envs.store import cache_folder
from xbench.errors import UsageError, XbenchError
from xbench.plan.targets import Target, accepted
from xbench.protocol.messages import Describe, Load
from xbench.runtime import machine
from xbench.runtime.connection import Fault
from xbench.runtime.host import Host
from xbench.runtime.live import LiveTarget
from xbench.runtime.placement import Placement

TORCH_FOR_DRIVER = (
    " For a build that suits the driver, give -b torch:python=cuda after: uv venv cuda && "
    "uv pip install -p cuda --torch-backend auto torch numpy (before Turing, write cu126 for auto)"
)


class NoSuchDevice(XbenchError):
    """The backend works, but not on the device that was asked for."""


@dataclass
class WorkerPool:
    host: Host
    user: User
    modules: Mapping[str, str]  # each named backend's module
    placement: Placement
    may_install: bool = False
    backward: bool = False

    def __post_init__(self) -> None:
        self.by_label: dict[str, LiveTarget] = {}  # the targets that run
        self.left_out: dict[str, str] = {}  # why each of the others does not
        self.notes: list[str] = []
        self._cleanup = ExitStack()
        # If xbench is killed, its workers remove this.
        folder = TemporaryDirectory(prefix="xbench-", ignore_cleanup_errors=True)
        self.folder = Path(self._cleanup.enter_context(folder))

    @property
    def targets(self) -> list[LiveTarget]:
        return list(self.by_label.values())

    def start(self, targets: list[Target]) -> None:
        minors = self._common_pythons(targets)
        launched, loaded = [], []
        for target in targets:
            with self._unless_optional(target):
                launched.append(self._launch(target, target.backend, minors.get(target.backend)))
        for live in launched:
            with self._unless_optional(live.target, live):
                loaded.append(self._await_import(live))
        self._choose_devices(loaded)
        for live in loaded:
            with self._unless_optional(live.target, live):
                self._describe(live)
                self.by_label[live.target.label] = live

    def start_helper(self, target: Target) -> LiveTarget:
        """A worker on the CPU that prepares something, and is not timed."""
        live = None
        try:
            live = self._launch(target, target.backend)
            return self._await_import(live)
        except Fault as fault:
            raise _cannot_run(target, fault, live) from None

    def close(self) -> None:
        self._cleanup.close()

    def _common_pythons(self, targets: list[Target]) -> dict[str, str | None]:
        """One Python for all versions of a framework, as Pythons differ by 25% in speed."""
        versions: dict[str, set[str | None]] = {}
        for target in targets:
            if not target.python:
                versions.setdefault(target.backend, set()).add(target.version)
        return {
            name: common_python([(name, version) for version in wanted], self.may_install)
            for name, wanted in versions.items()
            if len(wanted) > 1
        }

    def _launch(self, target: Target, framework: str, minor: str | None = None) -> LiveTarget:
        """It returns before the framework is imported, so that workers load side by side."""
        environment = None if target.python else needed(framework, target.version, minor)
        python = target.python or sys.executable
        if environment:
            python = str(provide(environment, self.user, self.may_install))
        # PYTHONPATH may be meant for another interpreter, so it must not hide this one's packages.
        last_path = [os.path.abspath(x) for x in os.environ.get("PYTHONPATH", "").split(":") if x]
        if not (environment or target.python):
            last_path = pythons.own_path() + last_path
        declared = declared_in(target.backend) if target.is_file else []
        added = additions.Additions(None, {})
        if requirements := [*target.requirements, *declared]:
            added = additions.add(python, requirements, self.user, self.may_install)
        threads = target.settings.get("threads", self.placement.threads)
        settings = target.settings | {"device": "cpu", "threads": threads}
        load = Load(
            self.modules.get(target.backend, target.backend),
            settings,
            self.backward,
            first_path=[str(added.folder)] if added.folder else [],
            last_path=last_path,
            run_folder=str(self.folder),
            cores=self.placement.cores_for(settings),
            held_cores=list(self.placement.held_cores),
        )
        # Its processes leave compiled and tuned kernels there, for the next round.
        scratch = {"XBENCH_SCRATCH": mkdtemp(dir=self.folder)}
        worker = self.host.start_worker(python, _variables(settings) | scratch | target.env, load)
        self._cleanup.callback(worker.close)
        return LiveTarget(target, worker, environment, threads, packages=added.versions)

    def _await_import(self, live: LiveTarget) -> LiveTarget:
        target = live.target
        try:
            loaded = live.worker.loaded()
        except Fault as fault:  # a user's file may build on a framework that lives elsewhere
            is_on_own_python = not (target.python or live.environment)
            if fault.missing in RECIPES and target.is_file and is_on_own_python:
                return self._await_import(self._launch(target, fault.missing))
            raise
        live.target = accepted(target, loaded.honours)
        return live

    def _choose_devices(self, targets: list[LiveTarget]) -> None:
        """`auto` is CUDA only if every such target can use it."""
        asked = {live: live.target.settings.get("device", "auto") for live in targets}
        undecided = [live for live in targets if asked[live] == "auto"]
        auto = "cpu"
        if machine.may_have_gpu():
            able = [self._can_use_cuda(live) for live in undecided]  # each that cannot says why
            auto = "cuda:0" if all(able) else "cpu"
        for live in targets:
            live.device = auto if live in undecided else asked[live]

    def _can_use_cuda(self, live: LiveTarget) -> bool:
        try:
            live.ask(Describe(), device="cuda:0")
        except Fault as fault:
            cause = f"{live.target.label} cannot use CUDA: {fault.note}"
            self.notes.append(f"Timed on the CPU, as {cause}.{_other_build(live)}")
            self.user.notice(self.notes[-1])
            return False
        return True

    def _describe(self, live: LiveTarget) -> None:
        description = live.ask(Describe())
        target = live.target
        live.gpu = description.gpu
        live.card = self.host.find_card(live.device, live.gpu, target.env)
        live.in_effect = description.settings | {"allocator": live.loaded.allocator}
        for name, value in target.settings.items():
            if name != "device" and live.in_effect.get(name, value) != value:
                raise UsageError(
                    f"{target.label}: {name}={written(value)} does not take effect on "
                    f"{live.device} here, where it is {written(live.in_effect[name])}; remove it"
                )
        self.notes += _lacking_controls(live)

    @contextmanager
    def _unless_optional(self, target: Target, live: LiveTarget | None = None) -> Iterator[None]:
        """A default target that cannot run is left out; any other ends the command."""
        try:
            yield
        except (Fault, XbenchError) as cause:
            error = _cannot_run(target, cause, live) if isinstance(cause, Fault) else cause
            if not target.optional or isinstance(error, UsageError):
                raise error from None
            self.left_out[target.label] = str(error)
            self.user.notice(f"{error}\nGoing on without {target.label}.")


def _lacking_controls(live: LiveTarget) -> Iterator[str]:
    """What this system keeps xbench from controlling."""
    loaded = live.loaded
    if loaded.allocator == "system" and "allocator" not in live.settings:
        yield "Without glibc, a time's page faults can depend on what ran before it."
    if not live.worker.has_fixed_addresses:
        yield "Addresses cannot be fixed here, which can move a small case by 3%."
    if not loaded.sees_waiting:
        yield "This system does not show when another program takes a core from a sample."


def _variables(settings: Mapping[str, Any]) -> dict[str, str]:
    """A worker's environment variables."""
    threads = settings["threads"]
    # PYTHONPATH and the like are meant for xbench's interpreter. Python's -I would drop them too,
    # but it also ignores PYTHONHASHSEED.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    if settings.get("allocator") == "keep":
        # On Arm torch allocates with mimalloc, which glibc's options do not reach.
        inherited["MIMALLOC_PURGE_DELAY"] = "-1"
        # NumPy asks for huge pages. Any framework that reused its freed memory would get them.
        inherited["NUMPY_MADVISE_HUGEPAGE"] = "0"
    return inherited | {
        "XBENCH_CACHE_DIR": str(cache_folder()),
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "NUMBA_NUM_THREADS": str(threads),
        "TF_NUM_INTRAOP_THREADS": str(threads),
        "VECLIB_MAXIMUM_THREADS": str(threads),  # Apple's Accelerate
    }


def _cannot_run(target: Target, fault: Fault, live: LiveTarget | None) -> XbenchError:
    if fault.trace and not (fault.missing and target.python):
        return XbenchError(f"{target.label} cannot run:\n{fault.trace}")
    if live and (fault.status == "unsupported" or live.device != "cpu"):  # the framework did load
        builds = _other_build(live) if live.device.startswith("cuda") else ""
        remedy = f"Use --device cpu, or another build with python=.{builds}"
    elif live and (environment := live.environment):
        remedy = (
            f"Its environment may be damaged; rebuild it: xbench env install --force {environment}"
        )
    elif target.python:
        lacking = fault.missing or "the framework"
        remedy = f"Make sure that {target.python} is a Python that has {lacking}, or drop python="
    else:
        remedy = f"Repair its install, or uninstall it from {sys.prefix} to let xbench build one"
    kind = NoSuchDevice if fault.status == "unsupported" else XbenchError
    return kind(f"{target.label} cannot run: {fault.note}. {remedy}")


def _other_build(live: LiveTarget) -> str:
    """torch's default wheel needs a recent driver and card, so installing it again is no help."""
    return TORCH_FOR_DRIVER if live.target.backend == "torch" and machine.may_have_gpu() else ""

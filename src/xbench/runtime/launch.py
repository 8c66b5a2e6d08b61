"""A target whose worker was launched: the variables that it gets, and why it may not run."""

from __future__ import annotations

import os
import shlex
import sys
from collections.abc import Mapping
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from xbench.envs.store import Environment
from xbench.errors import XbenchError
from xbench.plan.targets import Target
from xbench.runtime import machine
from xbench.runtime.cards import Card
from xbench.runtime.connection import Fault
from xbench.runtime.processes import LOAD_TIMEOUT, Process, Worker
from xbench.worker.protocol import Reply, Request


class NoSuchDevice(XbenchError):
    """The backend works, but not on the device that was asked for."""


@dataclass(eq=False)
class LiveTarget:
    """A target whose worker has been started."""

    target: Target
    worker: Worker
    environment: Environment | None
    threads: int
    device: str = "cpu"
    card: Card | None = None

    @property
    def starts_slowly(self) -> bool:
        """Each fresh process pays for a context on the card, or for the framework's import."""
        return self.device != "cpu" or self.worker.loaded().starts_by_exec

    @property
    def exclusive_card(self) -> str | None:
        """Which card it is on, if that allows only one process at a time."""
        return self.card.uuid if self.card and self.card.exclusive else None

    @property
    def settings(self) -> dict[str, Any]:
        return self.target.settings | {"device": self.device, "threads": self.threads}

    def fork(self, timeout: float = LOAD_TIMEOUT, **changes: Any) -> Process:
        return self.worker.fork(self.settings | changes, timeout)

    def ask(self, request: Request[Reply], timeout: float = LOAD_TIMEOUT, **changes: Any) -> Reply:
        """One request, in a fresh process of its own."""
        with closing(self.fork(timeout, **changes)) as process:
            return process.ask(request)


def variables(settings: Mapping[str, Any]) -> dict[str, str]:
    """Those of a worker's environment."""
    threads, keep = settings["threads"], settings.get("allocator", "keep") == "keep"
    # PYTHONPATH and the like are meant for xbench's interpreter. Python's -I would drop them too,
    # but it also ignores PYTHONHASHSEED.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
    # On Arm torch allocates with mimalloc, which glibc's options do not reach.
    inherited |= {"MIMALLOC_PURGE_DELAY": "-1"} if keep else {}
    return inherited | {
        "PYTHONHASHSEED": "0",
        "PYTHONUTF8": "1",
        "PYTHONUNBUFFERED": "1",
        "OMP_NUM_THREADS": str(threads),
        "MKL_NUM_THREADS": str(threads),
        "VECLIB_MAXIMUM_THREADS": str(threads),  # Apple's Accelerate
        # NumPy asks for huge pages. Any framework that reused its freed memory would get them.
        "NUMPY_MADVISE_HUGEPAGE": "0",
    }


def cannot_run(target: Target, fault: Fault, live: LiveTarget | None) -> XbenchError:
    if fault.trace and not (fault.missing and target.python):
        return XbenchError(f"{target.label} cannot run:\n{fault.trace}")
    if live and (fault.status == "unsupported" or live.device != "cpu"):  # the framework did load
        remedy = cuda_remedy(live) if live.device.startswith("cuda") else None
        remedy = remedy or "Use --device cpu, or another build with python="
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


def cuda_remedy(live: LiveTarget) -> str | None:
    """torch's default wheel needs a recent driver and card, so installing it again is no help."""
    if live.target.backend != "torch" or not machine.may_have_gpu():
        return None
    if live.environment:
        command = f"xbench env install --force {live.environment}"
    else:
        python = shlex.quote(live.target.python or sys.executable)
        command = f"uv pip install --python {python} --reinstall-package torch torch"
    return (
        "For a build that suits the driver (on a card older than Turing, write cu126 for auto), "
        f"run: UV_TORCH_BACKEND=auto {command}"
    )

"""A target whose worker has been started."""

from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from xbench.envs.store import Environment
from xbench.plan.targets import Target
from xbench.protocol.messages import Loaded, Reply, WorkerRequest
from xbench.results.document import Limits
from xbench.runtime.cards import Card
from xbench.runtime.processes import LOAD_TIMEOUT, Process, Worker


@dataclass(eq=False)
class LiveTarget:
    target: Target
    worker: Worker
    environment: Environment | None
    threads: int
    device: str = "cpu"
    card: Card | None = None
    packages: dict[str, str] = field(default_factory=dict)  # the version of each that was asked for
    gpu: str | None = None  # its name
    in_effect: dict[str, Any] = field(default_factory=dict)  # every setting
    limits: Limits | None = None  # with --explain

    @property
    def loaded(self) -> Loaded:
        return self.worker.loaded()

    @property
    def starts_slowly(self) -> bool:
        """Each fresh process pays for a context on the card, or for the framework's import."""
        return self.device != "cpu" or self.loaded.starts_by_exec

    @property
    def exclusive_card(self) -> str | None:
        """Which card it is on, if that allows only one process at a time."""
        return self.card.uuid if self.card and self.card.exclusive else None

    @property
    def settings(self) -> dict[str, Any]:
        return self.target.settings | {"device": self.device, "threads": self.threads}

    def fork(self, timeout: float = LOAD_TIMEOUT, **changes: Any) -> Process:
        return self.worker.fork(self.settings | changes, timeout)

    def ask(
        self, request: WorkerRequest[Reply], timeout: float = LOAD_TIMEOUT, **changes: Any
    ) -> Reply:
        """One request, in a fresh process of its own."""
        with closing(self.fork(timeout, **changes)) as process:
            return process.ask(request)

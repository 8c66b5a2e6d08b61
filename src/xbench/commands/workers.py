"""The backends that there are, and the start of a command's workers."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import NamedTuple, Protocol

from xbench import backends
from xbench.envs import build
from xbench.plan.columns import Column
from xbench.plan.targets import Catalogue
from xbench.runtime.host import Host
from xbench.runtime.placement import Placement, default_threads
from xbench.runtime.pool import LiveTarget, WorkerPool


class User(build.User, Protocol):
    def progress(self, done: float, total: int) -> None: ...


class LiveColumn(NamedTuple):
    column: Column
    live: LiveTarget  # its target, started


def catalogue() -> Catalogue:
    return {**backends.BUILT_IN, **dict.fromkeys(backends.registered())}


def backend_modules() -> dict[str, str]:
    return {name: f"xbench.backends.{name}" for name in backends.BUILT_IN} | backends.registered()


@contextmanager
def untimed_pool(user: User, may_install: bool) -> Iterator[WorkerPool]:
    """For workers that time nothing, and so need not wait for idle cores."""
    with closing(Host()) as host:
        pool = WorkerPool(host, user, backend_modules(), Placement(default_threads()), may_install)
        with closing(pool):
            yield pool

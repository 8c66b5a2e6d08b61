"""The backends that there are, and the start of a command's workers."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Protocol

from xbench import backends
from xbench.envs import build
from xbench.plan.options import Options
from xbench.plan.targets import Catalogue, Target
from xbench.prepare.helper import Helper, building_target
from xbench.runtime.host import Host
from xbench.runtime.placement import Placement, default_threads
from xbench.runtime.pool import WorkerPool


class User(build.User, Protocol):
    def progress(self, done: float, total: int) -> None: ...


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


@contextmanager
def untimed_builder(
    targets: list[Target], requirements: tuple[str, ...], options: Options, user: User
) -> Iterator[Helper]:
    """For the models that must be built before a run: to list their layers, or their axes."""
    target = building_target(targets, requirements, exports=False)
    with (
        untimed_pool(user, may_install=not options.no_install) as pool,
        closing(Helper(pool, target, options.timeout)) as builder,
    ):
        yield builder

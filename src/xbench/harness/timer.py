"""The timed loop, and the clock that every sample is read from."""

from collections.abc import Callable
from itertools import repeat
from time import perf_counter_ns
from typing import TypeVar

from xbench.backends.base import Tensor

Value = TypeVar("Value")
Run = Callable[[], Tensor]
Sync = Callable[[Tensor], None]


def now_ns() -> int:
    return perf_counter_ns()


def timed(work: Callable[..., Value], *arguments: object) -> tuple[int, Value]:
    start = perf_counter_ns()
    value = work(*arguments)
    return perf_counter_ns() - start, value


def run_ns(
    run: Run,
    sync: Sync,
    count: int = 1,
    block: bool = False,
    inspect: Callable[[Tensor], None] | None = None,
) -> float:
    """The mean time of `count` runs, each synced, or synced once as a block.

    The device is idle before, as all work ends in a sync. `inspect` gets the last result while
    the timer is stopped.
    """
    turns = repeat(None, count - 1)
    start = perf_counter_ns()
    if block:
        for _ in turns:
            run()
    else:
        for _ in turns:
            sync(run())
    result = run()
    sync(result)
    if inspect:
        paused = perf_counter_ns()
        inspect(result)
        start += perf_counter_ns() - paused
    del result  # freeing it is part of a run
    return (perf_counter_ns() - start) / count

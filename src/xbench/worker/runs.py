"""The timed loop, and the run that it repeats."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from itertools import cycle, repeat
from statistics import median
from time import perf_counter_ns

from xbench.backends.base import Layer, Tensor
from xbench.ops import operator
from xbench.ops.case import Case

Run = Callable[[], Tensor]
MOST_PARTS = 15


def make_run(case: Case, layer: Layer, operands: list[Tensor], depth: int) -> Run:
    """`depth` layers. They feed each other as far as the operator allows."""
    definition = operator(case.operator)
    if definition.in_place(case):
        return _in_place(layer, operands, depth)
    if depth == 1:
        return partial(layer, *operands)
    first, *rest = operands
    chain = definition.chain(case)
    lengths = [chain] * (depth // chain) + [depth % chain] * (depth % chain > 0)

    def forward() -> Tensor:
        for length in lengths:
            x = first
            for _ in repeat(None, length):
                x = layer(x, *rest)
        return x

    def backward() -> Tensor:
        for length in lengths:
            outputs = (first,)
            for _ in repeat(None, length):
                outputs = layer(outputs[0], *rest)
        return outputs

    return backward if case.backward else forward


def _in_place(layer: Layer, operands: list[Tensor], depth: int) -> Run:
    x, *rest = operands

    def run() -> Tensor:
        nonlocal x  # JAX hands the memory on to a new handle
        for _ in repeat(None, depth):
            x = layer(x, *rest)
        return x

    return run


def rotating(runs: list[Run]) -> Run:
    turn = cycle(runs).__next__
    return lambda: turn()()


def median_run(run: Run, sync: Callable[[Tensor], None], count: int, block: bool) -> float:
    """Nanoseconds for one run: the median over parts of a sample, which one stall cannot move."""
    parts = 1 if block else min(count, MOST_PARTS)
    each = count // parts
    return median([time_runs(run, sync, each, block) for _ in range(parts)]) / each


def time_runs(run: Run, sync: Callable[[Tensor], None], count: int, block: bool) -> int:
    """Nanoseconds for `count` runs. The device is idle before, as every use ends in a sync."""
    turns = repeat(None, count - 1 if block else count)
    start = perf_counter_ns()
    if block:
        for _ in turns:
            run()
        sync(run())
    else:
        for _ in turns:
            sync(run())
    return perf_counter_ns() - start

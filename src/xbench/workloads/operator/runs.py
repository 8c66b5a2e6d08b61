"""A run: the layers that one timed call executes."""

from __future__ import annotations

from functools import partial
from itertools import cycle, repeat

from xbench.backends.base import Layer, Tensor
from xbench.ops import operator
from xbench.ops.case import Case
from xbench.worker.timer import Run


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

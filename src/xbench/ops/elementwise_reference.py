"""An elementwise op's output and gradients in full."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import prod

import numpy as np

from xbench.ops.case import Spec
from xbench.ops.dtypes import HALVES
from xbench.ops.functions import FUNCTIONS, Function
from xbench.ops.reference import Part, exactly
from xbench.ops.values import BLOCK, Array

Evaluate = Callable[..., tuple[Array, Array]]  # from operands to values, and their sizes


def parts(op: str, arrays: list[Array], shape: tuple[int, ...], output: Spec) -> Iterator[Part]:
    """`shape` is the result's. For a gradient, the last of the arrays is the upstream one."""
    function = FUNCTIONS[op]
    # Libraries approximate a function to a few units in float32's last place.
    roundings = 2.0 if not function.approximated else 4.0 if output.dtype in HALVES else 16.0
    if output.name == "output":
        evaluate = _value(function)
        # To the nearest number, but a tie may go either way.
        roundings = 0.51 if op == "cast" else roundings
    else:
        evaluate = _gradient(function, 0 if output.name == "input gradient" else 1)
        roundings *= 2
    pieces = _pieces(evaluate, arrays, shape, roundings)
    return pieces if output.size == prod(shape) else iter([_unbroadcast(pieces, shape, output)])


def _value(function: Function) -> Evaluate:
    def evaluate(*operands: Array) -> tuple[Array, Array]:
        value = function.value(*operands)
        return value, np.abs(value) + (function.scale(*operands) if function.scale else 0.0)

    return evaluate


def _gradient(function: Function, operand: int) -> Evaluate:
    def evaluate(*arrays: Array) -> tuple[Array, Array]:
        *operands, upstream = arrays
        assert function.slopes
        slope = function.slopes(*operands)[operand]
        size = np.abs(slope) * 1.0
        if function.approximated and function.scale and not function.positive:
            size = size + 1 + function.scale(*operands)
        return upstream * slope, np.abs(upstream) * size

    return evaluate


def _pieces(
    evaluate: Evaluate, arrays: list[Array], shape: tuple[int, ...], roundings: float
) -> Iterator[Part]:
    """Inputs repeat a block of values, so one piece's answer usually serves for the next."""
    operands = [np.broadcast_to(array, shape) for array in arrays]
    known: list[Array] = []
    start = 0
    for found in np.nditer(operands, ["external_loop", "buffered"], order="C", buffersize=BLOCK):
        pieces = [np.array(piece) for piece in (found if len(operands) > 1 else [found])]
        if not (known and all(map(np.array_equal, pieces, known))):
            known = pieces
            part = Part((prod(shape),), (), *evaluate(*map(exactly, pieces)), roundings)
        yield replace(part, at=(slice(start, start + len(pieces[0])),))
        start += len(pieces[0])


def _unbroadcast(pieces: Iterator[Part], shape: tuple[int, ...], output: Spec) -> Part:
    """An element that was used many times collects the gradient of each use."""
    owners = np.broadcast_to(np.arange(output.size).reshape(output.shape), shape)
    total, squares = np.zeros(output.size), np.zeros(output.size)
    for piece in pieces:
        owner = owners.flat[piece.at[0]]
        np.add.at(total, owner, piece.expected)
        np.add.at(squares, owner, np.square(piece.size))
    size = np.maximum(np.sqrt(squares), np.abs(total))
    terms = prod(shape) // output.size
    return Part((output.size,), (slice(None),), total, size, piece.roundings, terms)

"""What each elementwise op computes, its derivatives, and where it can be probed."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from math import erf, inf, pi, sqrt
from typing import Any

import numpy as np

from xbench.ops.values import Array

ALPHA = 3  # add-alpha is x + ALPHA * y
SCALAR = 1  # add-scalar is x + SCALAR
CUBIC = 0.044715  # in gelu-tanh
# gelu and silu halve a small value, and float16 has 14 halvings below 1 before it turns subnormal.
HALVINGS = 8

Sized = tuple[Array, Array]  # values, and the sizes that their errors are measured against


@dataclass(frozen=True)
class Function:
    value: Callable[..., Any]
    slopes: Callable[..., tuple[Any, ...]] = lambda *_: ()  # the derivative by each operand
    # What an error is measured against besides the value itself, as where a sum cancels.
    scale: Callable[..., Any] | None = None
    approximated: bool = False  # by polynomials, so defined only on floats
    degree: int = 1  # operands of up to 2^n give results of up to 2^(n * degree)
    bits: float = inf  # operands stay below 2^bits
    positive: bool = False  # defined only above 0
    chain: float = inf  # layers in a row after which values are still normal

    def output(self, *operands: Array) -> Sized:
        value = self.value(*operands)
        return value, np.abs(value) + (self.scale(*operands) if self.scale else 0.0)

    def gradient(self, operand: int, *arrays: Array) -> Sized:
        *operands, upstream = arrays
        slope = self.slopes(*operands)[operand]
        size = np.abs(slope) * 1.0
        if self.approximated and self.scale and not self.positive:
            size = size + 1 + self.scale(*operands)
        return upstream * slope, np.abs(upstream) * size


def _normal_cdf(x: Array) -> Array:
    return (1 + np.fromiter(map(erf, (x / sqrt(2)).tolist()), np.float64)) / 2


def _tanh_cdf(x: Array) -> Any:
    return _sigmoid(sqrt(8 / pi) * (x + CUBIC * x**3))


def _gelu_tanh_slope(x: Array) -> tuple[Array]:
    cdf = _tanh_cdf(x)
    return (cdf + x * cdf * (1 - cdf) * sqrt(8 / pi) * (1 + 3 * CUBIC * x * x),)


def _sigmoid(x: Array) -> Any:
    return 1 / (1 + np.exp(-x))


def _magnitudes(*operands: Array) -> Any:
    return sum(map(np.abs, operands))


def _one(x: Array) -> float:
    return 1.0


def _periodic(x: Array) -> Array:
    """Reducing a large angle loses digits."""
    return 1 + np.abs(x) / 16


_ADD = Function(np.add, lambda x, y: (1, 1), _magnitudes)

BINARY = {
    "add": _ADD,
    "sub": Function(np.subtract, lambda x, y: (1, -1), _magnitudes),
    "mul": Function(np.multiply, lambda x, y: (y, x), degree=2),
    "div": Function(np.divide, lambda x, y: (1 / y, -x / y / y), degree=2),
    "eq": Function(np.equal),
    "gt": Function(np.greater),
    "add-inplace": _ADD,
    "add-alpha": Function(lambda x, y: x + ALPHA * y, lambda x, y: (1, ALPHA), _magnitudes),
    "int-div": Function(lambda x, y: (x - np.fmod(x, y)) // y, chain=1),
}
UNARY = {
    "relu": Function(lambda x: np.maximum(x, 0), lambda x: (x > 0,)),
    "gelu": Function(
        lambda x: x * _normal_cdf(x),
        lambda x: (_normal_cdf(x) + x * np.exp(-x * x / 2) / sqrt(2 * pi),),
        np.abs,
        approximated=True,
        chain=HALVINGS,
    ),
    "gelu-tanh": Function(
        lambda x: x * _tanh_cdf(x),
        _gelu_tanh_slope,
        np.abs,
        approximated=True,
        degree=3,
        chain=HALVINGS,
    ),
    "add-scalar": Function(lambda x: x + SCALAR, lambda x: (1,), np.abs),
    "exp": Function(
        np.exp,
        lambda x: (np.exp(x),),
        lambda x: np.exp(x) * np.abs(x) / 4,
        approximated=True,
        bits=6.3,  # e^79 is still a float32
        chain=1,
    ),
    "log": Function(np.log, lambda x: (1 / x,), _one, approximated=True, positive=True, chain=1),
    "sin": Function(np.sin, lambda x: (np.cos(x),), _periodic, approximated=True, bits=12),
    "cos": Function(np.cos, lambda x: (-np.sin(x),), _periodic, approximated=True, bits=12),
    "tanh": Function(np.tanh, lambda x: (1 - np.tanh(x) ** 2,), _one, approximated=True),
    "sigmoid": Function(_sigmoid, lambda x: (_sigmoid(x) * _sigmoid(-x),), _one, approximated=True),
    "silu": Function(
        lambda x: x * _sigmoid(x),
        lambda x: (_sigmoid(x) * (1 + x * _sigmoid(-x)),),
        np.abs,
        approximated=True,
        chain=HALVINGS,
    ),
    "sqrt": Function(np.sqrt, lambda x: (0.5 / np.sqrt(x),), approximated=True, positive=True),
    "square": Function(np.square, lambda x: (2 * x,), degree=2, chain=1),
    "cube": Function(lambda x: x * x * x, lambda x: (3 * x * x,), degree=3, chain=1),
    "cast": Function(lambda x: x, lambda x: (1,)),
}
FUNCTIONS = BINARY | UNARY

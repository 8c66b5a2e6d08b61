"""What each elementwise op computes, and where it can be probed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from math import erf, inf, pi, sqrt
from typing import Any

import numpy as np

from xbench.ops.reference import Sized
from xbench.ops.values import Array

ALPHA = 3  # add-alpha is x + ALPHA * y
SCALAR = 1  # add-scalar is x + SCALAR
CUBIC = 0.044715  # in gelu-tanh
# gelu and silu halve a small value, and float16 has 14 halvings below 1 before it turns subnormal.
HALVINGS = 8


@dataclass(frozen=True)
class Function:
    value: Callable[..., Any]
    # What an error is measured against besides the value itself, as where a sum cancels.
    scale: Callable[..., Any] | None = None
    approximated: bool = False  # by polynomials, so defined only on floats
    degree: int = 1  # operands of up to 2^n give results of up to 2^(n * degree)
    bits: float = inf  # operands stay below 2^bits
    positive: bool = False  # defined only above 0
    chain: float = inf  # layers in a row after which values are still normal

    def output(self, *operands: Array) -> Sized:
        value = self.value(*operands)
        scale = self.scale(*operands) if self.scale else 0.0
        return value, np.abs(value) + scale

    def gradient(self, operand: int, *arrays: Array) -> Sized:
        """By a complex step: f(x + ih) = f(x) + ih f'(x) for a tiny h, with nothing to cancel."""
        *operands, upstream = arrays
        # The step is negative, so that a relu's slope at 0 is 0, as the frameworks have it.
        step = -(2.0**-40) * np.clip(np.abs(operands[operand]), 2.0**-600, 1)
        moved = list(operands)
        moved[operand] = operands[operand] + 1j * step
        slope = self.value(*moved).imag / step
        size = np.abs(slope)
        if self.approximated and self.scale and not self.positive:
            size = size + 1 + self.scale(*operands)
        return upstream * slope, np.abs(upstream) * size


def _gelu(x: Array) -> Any:
    """erf takes no complex numbers, so a step's part is added by its derivative."""
    cdf = (1 + np.fromiter(map(erf, (x.real / sqrt(2)).tolist()), np.float64)) / 2
    return x * (cdf + (x - x.real) * np.exp(-np.square(x.real) / 2) / sqrt(2 * pi))


def _sigmoid(x: Array) -> Any:
    return (1 + np.tanh(x / 2)) / 2


def _magnitudes(*operands: Array) -> Any:
    return sum(map(np.abs, operands))


def _periodic(x: Array) -> Array:
    """Reducing a large angle loses digits."""
    return 1 + np.abs(x) / 16


_smooth = partial(Function, approximated=True)

BINARY = {
    "add": Function(np.add, _magnitudes),
    "sub": Function(np.subtract, _magnitudes),
    "mul": Function(np.multiply, degree=2),
    "div": Function(np.divide, degree=2),
    "eq": Function(np.equal),
    "gt": Function(np.greater),
    "add-inplace": Function(np.add, _magnitudes),
    "add-alpha": Function(lambda x, y: x + ALPHA * y, _magnitudes),
    "int-div": Function(lambda x, y: (x - np.fmod(x, y)) // y, chain=1),
}
UNARY = {
    "relu": Function(lambda x: np.maximum(x, 0)),
    "gelu": _smooth(_gelu, np.abs, chain=HALVINGS),
    "gelu-tanh": _smooth(
        lambda x: x * _sigmoid(sqrt(8 / pi) * (x + CUBIC * x**3)), np.abs, degree=3, chain=HALVINGS
    ),
    "add-scalar": Function(lambda x: x + SCALAR, np.abs),
    # e^79 is still a float32.
    "exp": _smooth(np.exp, lambda x: np.exp(x) * np.abs(x) / 4, bits=6.3, chain=1),
    "log": _smooth(np.log, np.ones_like, positive=True, chain=1),
    "sin": _smooth(np.sin, _periodic, bits=12),
    "cos": _smooth(np.cos, _periodic, bits=12),
    "tanh": _smooth(np.tanh, np.ones_like),
    "sigmoid": _smooth(_sigmoid, np.ones_like),
    "silu": _smooth(lambda x: x * _sigmoid(x), np.abs, chain=HALVINGS),
    "sqrt": _smooth(np.sqrt, positive=True),
    "square": Function(np.square, degree=2, chain=1),
    "cube": Function(lambda x: x * x * x, degree=3, chain=1),
    "cast": Function(lambda x: x),
}
FUNCTIONS = BINARY | UNARY

"""The adapter for NumPy. A layer is the expression that its users would write."""

from functools import partial
from math import pi, sqrt
from typing import Any, ClassVar

import numpy as np

from xbench.backends import BUILT_IN, blas, compose
from xbench.backends.base import Backend, Layer, Settings, Tensor, Unsupported
from xbench.backends.compose import Composed
from xbench.ops import elementwise, functions
from xbench.ops.case import Case, Spec
from xbench.ops.reduce import reduced_axis
from xbench.ops.values import Array

ELEMENTWISE: compose.Functions = {
    "relu": lambda x: np.maximum(x, 0),
    "add-inplace": lambda x, y: np.add(x, y, out=x),
    "add-scalar": lambda x: x + functions.SCALAR,
    "cube": lambda x: x**3,
    "add-alpha": Composed("a multiplication and an addition", lambda x, y: x + functions.ALPHA * y),
    "sigmoid": Composed("exp and arithmetic", lambda x: 1 / (1 + np.exp(-x))),
    "silu": Composed("exp and arithmetic", lambda x: x / (1 + np.exp(-x))),
    "gelu-tanh": Composed(
        "tanh and arithmetic",
        lambda x: 0.5 * x * (1 + np.tanh(sqrt(2 / pi) * (x + 0.044715 * x * x * x))),
    ),
    "int-div": Composed("a remainder and a floor division", lambda x, y: (x - np.fmod(x, y)) // y),
}
PROMOTED = "it is told to compute in {}, where the usual call would promote to another dtype"


def _softmax(x: Tensor, axis: int = -1) -> Tensor:
    powers = np.exp(x - x.max(axis, keepdims=True))
    return powers / powers.sum(axis, keepdims=True)


class NumpyBackend(Backend):
    framework = "numpy"
    version = np.__version__
    honours = tuple(BUILT_IN["numpy"])
    missing_dtypes: ClassVar = {"bfloat16": "NumPy has no bfloat16"}

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        blas.set_threads(settings.threads)

    def in_effect(self) -> dict[str, Any]:
        return {"threads": threads} if (threads := blas.threads()) else {}

    def upload(self, array: Array, spec: Spec) -> Tensor:
        return array.copy()

    def overwrite(self, tensor: Tensor, array: Array, spec: Spec) -> bool:
        np.copyto(tensor, array)
        return True

    def download(self, tensor: Tensor, spec: Spec) -> Array:
        return np.asarray(tensor)

    def dtype(self, tensor: Tensor) -> str:
        return str(tensor.dtype)

    def sync(self, result: Tensor) -> None:
        """Every call finishes before it returns."""

    def matmul(self, case: Case) -> Layer:
        return compose.matmul(case, np.matmul)

    def linear(self, case: Case) -> Layer:
        return compose.linear(self, case)

    # NumPy sums float16 in 16 bits along any axis but the last, so sums get casts to float32.

    def attention(self, case: Case) -> Layer:
        tensor = partial(np.asarray, dtype=np.promote_types(case.dtype, "float32"))
        layer = compose.attention(self, case, lambda q, k: q @ k.swapaxes(2, 3), _softmax, tensor)
        return compose.in_float32(self, layer, case.dtype)

    def norm(self, case: Case) -> Layer:
        layer = compose.norm(self, case, partial(np.mean, keepdims=True), lambda x: 1 / np.sqrt(x))
        return compose.in_float32(self, layer, case.dtype)

    def softmax(self, case: Case) -> Layer:
        self.composed("a maximum, exp, a sum and a division")
        return compose.in_float32(self, partial(_softmax, axis=case.axis), case.dtype)

    def reduce(self, case: Case) -> Layer:
        layer = partial(getattr(np.ndarray, case.op), axis=reduced_axis(case))
        if case.op != "sum":
            return layer
        return compose.in_float32(self, compose.reduction(self, case, layer), case.dtype)

    def elementwise(self, case: Case) -> Layer:
        dtype = elementwise.compute_dtype(case)
        if case.op == "cast":
            return lambda x: x.astype(dtype)
        if case.op == "gelu":
            raise Unsupported("NumPy has no erf; it can run gelu-tanh")
        layer = compose.function(self, case.op, ELEMENTWISE, np)
        if not isinstance(layer, np.ufunc):
            return compose.promoting(self, case, layer, partial(np.ndarray.astype, copy=False))
        if np.result_type(*case.dtypes) == dtype:
            return layer
        self.notes.append(PROMOTED.format(dtype))
        return partial(layer, signature=(dtype, dtype, None), casting="unsafe")

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            return np.array
        if case.op == "ones":
            return partial(np.ones, case.size, case.dtype)
        if case.op == "zeros":
            if self.settings.allocator == "system":
                self.notes.append("NumPy asks the system for zeroed pages, and may write nothing")
            return partial(np.zeros, case.size, case.dtype)
        if case.dtype == "float16":
            raise Unsupported("NumPy draws random numbers in float32 and float64 only")
        return partial(np.random.default_rng(0).random, case.size, np.dtype(case.dtype))

"""Elementwise ops, and the creation of a tensor."""

from __future__ import annotations

from functools import partial
from math import pi, sqrt

import megengine
from megengine import functional
from megengine.functional.inplace import _inplace_add_

from xbench.backends import compose
from xbench.backends.base import Layer, Tensor, Unsupported
from xbench.backends.megengine.core import Core, native
from xbench.ops import elementwise, operator
from xbench.ops.case import Case
from xbench.ops.dtypes import HALVES

ELEMENTWISE: dict[str, Layer] = {
    "add": functional.add,
    "sub": functional.sub,
    "mul": functional.mul,
    "div": functional.div,
    "eq": functional.equal,
    "gt": functional.greater,
    "relu": functional.relu,
    "gelu": functional.gelu,
    **{
        op: getattr(functional, op)
        for op in ("exp", "log", "sin", "cos", "tanh", "sigmoid", "silu")
    },
}
MULTIPLYING = ("mul", "add-alpha", "square", "cube")
POWERS = {"sqrt": 0.5, "square": 2, "cube": 3}


def _truncating_division(x: Tensor, y: Tensor) -> Tensor:
    quotient = functional.abs(x) // functional.abs(y)
    return functional.where(functional.logical_xor(x < 0, y < 0), -quotient, quotient)


class Elementwise(Core):
    def elementwise(self, case: Case) -> Layer:
        dtype = elementwise.compute_dtype(case)
        if case.op == "cast":
            wanted = native(dtype)
            return lambda x: x.astype(wanted)
        if dtype == "int32" and case.op in MULTIPLYING and self.settings.gpu is None:
            raise Unsupported("a MegEngine bug: on a CPU it rounds int32 products to float32")
        if dtype in HALVES and case.backward and case.op in ("div", "sqrt"):
            self.composed(compose.IN_FLOAT32)  # or the gradient would be float32
            return compose.in_float32(self._same_dtype_function(case, "float32"), native(dtype))
        function = self._same_dtype_function(case, dtype)
        dtypes = {case.dtype, case.params.get("other_dtype", case.dtype)}
        promotes = "float32" in dtypes and case.op in ("add", "sub", "mul", "div")
        if dtypes == {dtype} or promotes:
            return function
        self.composed(f"a cast to {dtype} and the op")
        wanted = native(dtype)
        if case.op == "add-inplace":
            return lambda x, y: function(x, y.astype(wanted))
        return lambda x, y: function(x.astype(wanted), y.astype(wanted))

    def _same_dtype_function(self, case: Case, dtype: str) -> Layer:
        def constant(value: float, dtype: str) -> Tensor:
            # A Python number would turn bfloat16 into float32.
            return megengine.Tensor(float(value)).astype(native(dtype))

        if case.op in POWERS:
            if dtype == "float32" or case.op == "sqrt":  # as its own sqrt and square do
                exponent = constant(POWERS[case.op], dtype)
                return lambda x: functional.pow(x, exponent)
            self.composed("multiplications, as its power is exact only in float32")
            return (lambda x: x * x) if case.op == "square" else lambda x: x * x * x
        if case.op == "gelu-tanh":
            self.composed("tanh and arithmetic")
            half, one, a, b = (constant(n, dtype) for n in (0.5, 1, sqrt(2 / pi), 0.044715))
            return lambda x: half * x * (one + functional.tanh(a * x * (one + b * x * x)))
        if case.op == "int-div":
            if dtype == "uint8":
                return functional.floor_div  # type: ignore[no-any-return]
            self.composed("a floor division of magnitudes, and a sign")
            return _truncating_division
        if case.op == "add-scalar":
            scalar = constant(elementwise.SCALAR, dtype)
            return lambda x: functional.add(x, scalar)
        if case.op == "add-alpha":
            self.composed("a multiplication and an addition")
            alpha = constant(elementwise.ALPHA, dtype)
            return lambda x, y: functional.add(x, functional.mul(y, alpha))
        if case.op == "add-inplace":  # `+=` would allocate
            if dtype != "float32":
                raise Unsupported("MegEngine's in-place addition takes only float32")
            one = constant(1, dtype)
            first, second = (spec.shape for spec in operator(case.operator).operands(case))
            if first == second:
                return lambda x, y: _inplace_add_(x, y, one, one)
            self.composed("a broadcast view and an in-place addition")
            return lambda x, y: _inplace_add_(x, functional.broadcast_to(y, first), one, one)
        return ELEMENTWISE[case.op]

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            return partial(megengine.Tensor, no_cache=True)  # small arrays are otherwise cached
        if case.op != "rand":  # `full` would only make a view
            return partial(getattr(functional, case.op), (case.size,), dtype=native(case.dtype))
        if case.dtype != "float32":
            raise Unsupported("MegEngine draws random numbers in float32 only")
        return partial(megengine.random.uniform, size=(case.size,))

"""Normalisation, softmax and reductions."""

from __future__ import annotations

from functools import partial

from megengine import functional

from xbench.backends import compose
from xbench.backends.base import Layer, Tensor, Unsupported
from xbench.backends.megengine.core import Core
from xbench.ops.case import Case
from xbench.ops.dtypes import HALVES
from xbench.ops.norm import EPSILON
from xbench.ops.reduce import reduced_axis


class Reductions(Core):
    """MegEngine sums 16-bit floats in 16 bits, which is far off for a long row."""

    def norm(self, case: Case) -> Layer:
        layer = self._norm(case)
        return self._in_float32(layer, case) if case.dtype in HALVES else layer

    def _norm(self, case: Case) -> Layer:
        if case.op == "rms" or (case.op == "batch" and case.backward):
            self.composed(compose.NORMS[case.op])
            mean = partial(functional.mean, keepdims=True)
            return compose.norm(case, mean, lambda x: functional.pow(x, -0.5))
        shape, last, groups = case.shape, case.shape[-1:], case.params.get("groups")
        layers: dict[str, Layer] = {
            "layer": lambda x, w, b: functional.layer_norm(x, last, True, w, b, EPSILON),
            "group": lambda x, w, b: functional.group_norm(x, groups, True, w, b, EPSILON),
            "batch": lambda x, w, b, mean, variance: functional.batch_norm(
                x, mean, variance, w, b, eps=EPSILON
            ),
        }
        layer = layers[case.op]
        if len(shape) == 4 or (case.op == "layer" and len(shape) > 1):
            return layer
        view = (1, -1) if case.op == "layer" else (*shape[:2], -1, 1)
        self.composed(f"a view with {len(view)} axes, and the op")
        return lambda x, *weights: layer(x.reshape(view), *weights).reshape(shape)

    def softmax(self, case: Case) -> Layer:
        layer = partial(functional.softmax, axis=case.axis % len(case.shape))
        return self._in_float32(layer, case) if case.dtype in HALVES else layer

    def build(self, case: Case) -> Layer:
        step = super().build(case)
        if not (case.backward and (case.operator, case.params.get("op")) == ("reduce", "sum")):
            return step
        self.composed(compose.WRITTEN_GRADIENT)

        def written(*tensors: Tensor) -> Tensor:
            # Only a flattening makes MegEngine write a view out.
            output, gradient = step(*tensors)
            return output, gradient.reshape(-1).reshape(case.shape)

        return written

    def reduce(self, case: Case) -> Layer:
        if (case.op, case.dtype) == ("argmax", "int32"):
            raise Unsupported("MegEngine's argmax compares int32 as float32")
        layer = partial(getattr(functional, case.op), axis=reduced_axis(case))
        sums_halves = case.op in ("sum", "mean") and case.dtype in HALVES
        return self._in_float32(layer, case) if sums_halves else layer

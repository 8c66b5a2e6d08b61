"""Normalisation, softmax and reductions."""

from __future__ import annotations

from functools import partial

import jax
from jax import lax
from jax import numpy as jnp

from xbench.backends import compose
from xbench.backends.base import Layer
from xbench.backends.jax.core import Core
from xbench.ops.case import Case
from xbench.ops.dtypes import HALVES, is_float
from xbench.ops.reduce import reduced_axis


class Reductions(Core):
    def norm(self, case: Case) -> Layer:
        self.composed(compose.NORMS[case.op])
        layer = compose.norm(case, partial(jnp.mean, keepdims=True), lax.rsqrt, self.nhwc)
        return compose.in_float32(layer, case.dtype) if case.dtype in HALVES else layer

    def softmax(self, case: Case) -> Layer:
        return partial(jax.nn.softmax, axis=case.axis)

    def reduce(self, case: Case) -> Layer:
        function = partial(getattr(jnp, case.op), axis=reduced_axis(case))
        widens = case.op == "sum" and not is_float(case.dtype)
        return partial(function, dtype=case.dtype) if widens else function

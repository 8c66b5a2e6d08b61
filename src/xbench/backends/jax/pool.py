"""Pooling."""

from __future__ import annotations

from functools import partial
from math import prod
from typing import Any

import numpy as np
from jax import lax
from jax import numpy as jnp

from xbench.backends import compose
from xbench.backends.base import Layer
from xbench.backends.jax.core import Core
from xbench.ops import pool
from xbench.ops.case import Case
from xbench.ops.dtypes import HALVES, is_float


class Pooling(Core):
    def pool(self, case: Case) -> Layer:
        layer = self._pool(case)
        if pool.is_max(case) or case.dtype not in HALVES:
            return layer
        # A 16-bit running sum drifts; the other frameworks also sum in float32.
        return compose.in_float32(layer, case.dtype)

    def _pool(self, case: Case) -> Layer:
        sliding = pool.sliding(case)
        if sliding is None:
            self.composed(compose.BY_SLICES)
            reduction = jnp.max if pool.is_max(case) else jnp.mean
            return compose.pool_by_slices(
                case,
                lambda x, axis, *span: reduction(
                    x[compose.along(axis, *span)], axis, keepdims=True
                ),
                jnp.concatenate,
                first_axis=1 if self.nhwc else 2,
            )

        def spread(spatial: Any, other: Any) -> tuple[Any, ...]:
            return (other, *spatial, other) if self.nhwc else (other, other, *spatial)

        window = partial(
            lax.reduce_window,
            window_dimensions=spread(sliding.kernel, 1),
            window_strides=spread(sliding.stride, 1),
            padding=spread([(p, p) for p in sliding.padding], (0, 0)),
        )
        if not pool.is_max(case):
            self.composed("a windowed sum and a division")
            return lambda x: window(x, 0.0, lax.add) / prod(sliding.kernel)
        # A NumPy value, since JAX must recognise it to differentiate the maximum.
        least = -np.inf if is_float(case.dtype) else np.iinfo(case.dtype).min
        return lambda x: window(x, np.array(least, x.dtype), lax.max)

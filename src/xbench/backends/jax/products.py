"""Matrix products and attention."""

from __future__ import annotations

from functools import partial

import jax
from jax import numpy as jnp

from xbench.backends import compose
from xbench.backends.base import Layer, Tensor
from xbench.backends.jax.core import Core
from xbench.ops.case import Case


class Products(Core):
    def matmul(self, case: Case) -> Layer:
        return (lambda a, b: a @ b.swapaxes(1, 2)) if case.transpose == "b" else jnp.matmul

    def linear(self, case: Case) -> Layer:
        if not case.bias:
            return lambda x, w: x @ w.T
        self.composed("a product and an addition")
        return lambda x, w, b: x @ w.T + b

    def attention(self, case: Case) -> Layer:
        """The operands' axes are batch, length, heads and head size."""
        if case.dtype == "float64" or not hasattr(jax.nn, "dot_product_attention"):
            self.composed(compose.ATTENTION)  # its own takes the softmax in float32
            return partial(_attend, causal=case.causal)
        attend = partial(jax.nn.dot_product_attention, is_causal=case.causal)
        if case.dtype == "float16" and self.settings.gpu is None:  # which it refuses on a CPU
            self.composed(compose.IN_FLOAT32)
            return compose.in_float32(attend, case.dtype)
        return attend


def _attend(q: Tensor, k: Tensor, v: Tensor, causal: bool) -> Tensor:
    batch, length, _, size = q.shape
    grouped = q.reshape(batch, length, k.shape[2], -1, size)
    scores = jnp.einsum("bqhgd,bkhd->bhgqk", grouped, k) * size**-0.5
    if causal:
        scores = jnp.where(jnp.tri(length, k.shape[1], dtype=bool), scores, -jnp.inf)
    return jnp.einsum("bhgqk,bkhd->bqhgd", jax.nn.softmax(scores), v).reshape(q.shape)

"""Elementwise ops, and the creation of a tensor."""

from __future__ import annotations

from functools import partial

import jax
from jax import numpy as jnp

from xbench.backends.base import Layer, Tensor
from xbench.backends.jax.core import Core
from xbench.ops import elementwise
from xbench.ops.case import Case

ELEMENTWISE: dict[str, Layer] = {
    "add": jnp.add,
    "sub": jnp.subtract,
    "mul": jnp.multiply,
    "div": jnp.divide,
    "eq": jnp.equal,
    "gt": jnp.greater,
    "relu": jax.nn.relu,
    "gelu": partial(jax.nn.gelu, approximate=False),
    "gelu-tanh": partial(jax.nn.gelu, approximate=True),
    **{op: getattr(jnp, op) for op in ("exp", "log", "sin", "cos", "tanh", "sqrt", "square")},
    "sigmoid": jax.nn.sigmoid,
    "silu": jax.nn.silu,
    "cube": lambda x: x**3,
    "int-div": lambda x, y: jax.lax.div(*jnp.broadcast_arrays(x, y)),  # // would round down
    "cast": lambda x: x,
    "add-inplace": jnp.add,
    "add-alpha": lambda x, y: x + elementwise.ALPHA * y,
    "add-scalar": lambda x: x + elementwise.SCALAR,
}


class Elementwise(Core):
    def elementwise(self, case: Case) -> Layer:
        dtype, function = elementwise.compute_dtype(case), ELEMENTWISE[case.op]
        return lambda *operands: function(*(x.astype(dtype) for x in operands))

    def create(self, case: Case) -> Layer:
        if case.op == "from-host":
            return jnp.array  # device_put can alias the host's memory
        if case.op != "rand":
            return jax.jit(partial(getattr(jnp, case.op), case.size, case.dtype))
        key = jax.random.key(0)

        @jax.jit
        def draw(key: Tensor) -> Tensor:
            key, fresh = jax.random.split(key)
            return key, jax.random.uniform(fresh, (case.size,), case.dtype)

        def layer() -> Tensor:
            nonlocal key
            key, values = draw(key)
            return values

        self.composed("a key split and a draw, so that each call gives new numbers")
        return layer

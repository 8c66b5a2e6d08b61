"""Jitted calls on arrays that are on the device, as in JAX's benchmarking guide."""

import jax
from jax import lax
from jax import numpy as jnp
from timing import main

CALLS = {
    "dwconv": lambda x, w: lax.conv_general_dilated(x, w, (1, 1), "SAME", feature_group_count=64),
    "conv2d": lambda x, w: lax.conv(x, w, (1, 1), "SAME"),
    "pool max": lambda x: lax.reduce_window(x, -jnp.inf, lax.max, *[(1, 1, 2, 2)] * 2, "VALID"),
    "matmul": lambda a, b: a[0] @ b[0],
    "linear": lambda x, w: x @ w,
    "attention": jax.nn.dot_product_attention,
    "norm layer": lambda x, w, b: jax.nn.standardize(x, algorithm="stable") * w + b,
    "softmax": jax.nn.softmax,
    "reduce sum": lambda x: x.sum(-1),
    "elementwise add": jnp.add,
    "create ones": lambda: jnp.ones(1 << 20),
}


def make_run(case, data, weights):
    if case["call"] == "attention":
        data = [array.swapaxes(1, 2) for array in data]
    call, arrays = jax.jit(CALLS[case["call"]]), [jnp.array(array) for array in data + weights]
    return lambda: call(*arrays).block_until_ready()


main(make_run)

"""Plain NumPy expressions."""

import numpy as np
from timing import main


def softmax(x):
    powers = np.exp(x - x.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def layer_norm(x, w, b):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred**2).mean(-1, keepdims=True) + 1e-5) * w + b


CALLS = {
    "matmul": lambda a, b: a[0] @ b[0],
    "linear": lambda x, w: x @ w.T,
    "attention": lambda q, k, v: softmax(q / 8 @ k.swapaxes(2, 3)) @ v,
    "norm layer": layer_norm,
    "softmax": softmax,
    "reduce sum": lambda x: x.sum(-1),
    "elementwise add": np.add,
    "create ones": lambda: np.ones(1 << 20, "float32"),
}

main(lambda case, data, weights: lambda: CALLS[case["call"]](*data, *weights))

"""Eager calls, as in torch's benchmark recipe."""

import torch
from timing import THREADS, main
from torch.nn import functional as f

CALLS = {
    "dwconv": lambda x, w: f.conv2d(x, w, padding=w.shape[-1] // 2, groups=64),
    "conv2d": lambda x, w: f.conv2d(x, w, padding=w.shape[-1] // 2),
    "pool max": lambda x: f.max_pool2d(x, 2),
    "matmul": torch.matmul,
    "linear": f.linear,
    "attention": f.scaled_dot_product_attention,
    "norm layer": lambda x, w, b: f.layer_norm(x, (768,), w, b),
    "norm rms": lambda x, w: f.rms_norm(x, (768,), w, 1e-5),
    "norm group": lambda x, w, b: f.group_norm(x, 32, w, b),
    "norm batch": lambda x, w, b, mean, variance: f.batch_norm(x, mean, variance, w, b),
    "softmax": lambda x: x.softmax(-1),
    "reduce sum": lambda x: x.sum(-1),
    "reduce mean": lambda x: x.mean(-1),
    "reduce max": lambda x: x.amax(-1),
    "reduce argmax": lambda x: x.argmax(-1),
    **{
        f"elementwise {op}": getattr(torch, op)
        for op in ("add", "exp", "log", "sin", "cos", "tanh", "sigmoid", "sqrt", "square")
    },
    "elementwise silu": f.silu,
    "elementwise gelu-tanh": lambda x: f.gelu(x, approximate="tanh"),
    "elementwise cube": lambda x: x**3,
    "elementwise int-div": lambda x, y: torch.div(x, y, rounding_mode="trunc"),
    "elementwise cast": torch.Tensor.half,
    "create ones": lambda: torch.ones(1 << 20),
}


def make_run(case, data, weights):
    torch.set_num_threads(THREADS)
    call, tensors = CALLS[case["call"]], [torch.tensor(array) for array in data + weights]
    return lambda: call(*tensors)


main(make_run)

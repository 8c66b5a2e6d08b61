"""Eager calls on MegEngine's multithreaded device, each followed by a full sync."""

import megengine
from megengine import functional as f
from timing import THREADS, main

CALLS = {
    "dwconv": lambda x, w: f.conv2d(x, w, padding=3, groups=64),
    "conv2d": lambda x, w: f.conv2d(x, w, padding=1),
    "pool max": lambda x: f.max_pool2d(x, 2),
    "matmul": f.matmul,
    "linear": f.linear,
    "attention": lambda q, k, v: f.matmul(f.softmax(f.matmul(q / 8, k, transpose_b=True), 3), v),
    "norm layer": lambda x, w, b: f.layer_norm(x, (768,), True, w, b),
    "softmax": lambda x: f.softmax(x, 2),
    "reduce sum": lambda x: x.sum(1),
    "elementwise add": f.add,
    "create ones": lambda: f.ones((1 << 20,)),
}


def make_run(case, data, weights):
    megengine.set_default_device(f"multithread{THREADS}:0" if THREADS > 1 else "cpu0")
    if case["call"] == "dwconv":
        weights = [weights[0][:, None]]
    if case["call"] == "matmul":
        data = [matrix[0] for matrix in data]
    call, tensors = CALLS[case["call"]], [megengine.Tensor(array) for array in data + weights]

    def run():
        call(*tensors)
        megengine._full_sync()

    return run


main(make_run)

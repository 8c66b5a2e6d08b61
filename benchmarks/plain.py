"""Operators as a user writes them by hand, with nothing of xbench in them.

As a program, `plain.py FRAMEWORK` answers requests on standard input, one JSON line each.
"""

import json
import os
import statistics
import sys
import time
import warnings

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # a pool of threads would not survive the fork
warnings.simplefilter("ignore")
THREADS = len(os.sched_getaffinity(0))


class Torch:
    def __init__(self):
        import torch
        import torch.utils.benchmark

        self.torch, self.f = torch, torch.nn.functional
        self.tensor, self.add, self.zeros, self.ones = (
            torch.tensor,
            torch.add,
            torch.zeros,
            torch.ones,
        )

    def matmul(self, a, b):
        return a @ b

    def attention(self, q, k, v):
        return self.f.scaled_dot_product_attention(q, k, v)

    def layer_norm(self, x, weight, bias):
        return self.f.layer_norm(x, weight.shape, weight, bias)

    def start(self):
        self.torch.set_num_threads(THREADS)

    def weight(self, array, groups):
        return self.tensor(array)

    def sync(self):
        pass


class MegEngine:
    def __init__(self):
        import megengine
        import megengine.functional as f

        self.megengine, self.f, self.sync = megengine, f, megengine._full_sync
        self.tensor, self.add, self.zeros, self.ones = megengine.Tensor, f.add, f.zeros, f.ones

    def matmul(self, a, b):
        return self.f.matmul(a, b)

    def attention(self, q, k, v):
        scores = self.f.matmul(q, k, transpose_b=True) * q.shape[-1] ** -0.5
        return self.f.matmul(self.f.softmax(scores, -1), v)

    def layer_norm(self, x, weight, bias):
        return self.f.layer_norm(x, weight.shape, True, weight, bias)

    def start(self):
        self.megengine.set_default_device(f"multithread{THREADS}:0")

    def weight(self, array, groups):
        return self.tensor(array[:, None] if groups > 1 else array)


FRAMEWORKS = {"torch": Torch, "megengine": MegEngine}


def _shape(case):
    return tuple(map(int, case["shape"].split("x")))


# Each gives the function, and the shapes of its operands.
TRANSFORMER = {
    "matmul": lambda own, case: (own.matmul, [(case["size"],) * 2] * 2),
    "linear": lambda own, case: (
        own.f.linear,
        [(case["rows"], case["in_features"]), (case["out_features"], case["in_features"])],
    ),
    "attention": lambda own, case: (
        own.attention,
        [(1, case["heads"], case["length"], case["head_size"])] * 3,
    ),
    "norm": lambda own, case: (own.layer_norm, [_shape(case), *[_shape(case)[-1:]] * 2]),
    "softmax": lambda own, case: (lambda x: own.f.softmax(x, -1), [_shape(case)]),
    "reduce": lambda own, case: (lambda x: x.sum(case["axis"]), [_shape(case)]),
}


def make_run(framework, case):
    import numpy as np

    def random(*shape):
        return np.random.uniform(0.5, 1.5, shape).astype("float32")

    operator, sync, f = case["operator"], framework.sync, framework.f
    if operator in TRANSFORMER:
        function, shapes = TRANSFORMER[operator](framework, case)
        return _synced(function, [framework.tensor(random(*shape)) for shape in shapes], sync)
    if "size" in case:
        x, y = (framework.tensor(random(case["size"])) for _ in range(2))
    else:
        x = framework.tensor(random(1, 64, case["resolution"], case["resolution"]))
        k = case["kernel"]
    if operator in ("dwconv", "conv2d"):
        groups = 64 if operator == "dwconv" else 1
        w = framework.weight(random(64, 64 // groups, k, k) * groups / (64 * k * k), groups)

        def run():
            y = x
            for _ in range(case["depth"]):
                y = f.conv2d(y, w, None, 1, k // 2, 1, groups)
            sync()

        return run
    if operator == "pool" and case["op"] == "avg" and isinstance(framework, MegEngine):
        function, arguments = f.avg_pool2d, (x, k, k, 0, "average")
    elif operator == "pool":
        function, arguments = getattr(f, f"{case['op']}_pool2d"), (x, k, k)
    elif operator == "create":
        function, arguments = getattr(framework, case["op"]), ((case["size"],),)
    elif case["op"] == "add":
        function, arguments = framework.add, (x, y)
    else:
        function, arguments = getattr(f, case["op"]), (x,)

    return _synced(function, arguments, sync)


def _synced(function, arguments, sync):
    def run():
        function(*arguments)
        sync()

    return run


def loop(run, number):
    start = time.perf_counter()
    for _ in range(number):
        run()
    return time.perf_counter() - start


def trimmed_mean(run):
    run()
    return statistics.fmean(sorted(loop(run, 1) for _ in range(10))[1:-1])


def autorange(run, method, limits):
    from torch.utils.benchmark import Timer

    timer = Timer("run()", globals={"run": run}, num_threads=THREADS)
    return getattr(timer, method)(**limits).median


METHODS = {function.__name__: function for function in (loop, trimmed_mean, autorange)}


def serve(framework):
    """A line that holds a case starts a fresh process, which answers until an empty line."""
    requests, replies = os.fdopen(0, "rb", 0), os.fdopen(os.dup(1), "w", 1)
    os.dup2(2, 1)
    while line := requests.readline():
        if os.fork() == 0:
            framework.start()
            run = make_run(framework, json.loads(line))
            while line := requests.readline().strip():
                name, *arguments = json.loads(line)
                print(METHODS[name](run, *arguments), file=replies)
            os._exit(0)
        if os.wait()[1]:
            return
        print(0, file=replies)


if __name__ == "__main__":
    serve(FRAMEWORKS[sys.argv[1]]())

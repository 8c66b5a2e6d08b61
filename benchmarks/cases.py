"""The cases of the benchmark, and the ways in which it runs xbench on them."""

import json
import subprocess
import sys
import tempfile
import time
from math import inf
from pathlib import Path
from typing import NamedTuple

import numpy as np

import xbench

XBENCH = str(Path(sys.executable).with_name("xbench"))
# xbench keeps freed memory for every backend, and says so. Plain scripts are given the same.
KEEP_FREED_MEMORY = {"MALLOC_TRIM_THRESHOLD_": str(1 << 40), "MALLOC_MMAP_MAX_": "0"}


class Row(NamedTuple):
    """One line of the benchmark's table."""

    what: str
    target: str
    measured: str
    met: bool | None = None


def conv(operator, resolution, kernel, depth):
    return {"operator": operator, "resolution": resolution, "kernel": kernel, "depth": depth}


def pool(op, resolution, kernel):
    return {"operator": "pool", "op": op, "resolution": resolution, "kernel": kernel}


def vector(operator, op, size):
    return {"operator": operator, "op": op, "size": size}


# From about a microsecond to about 100 ms, at batch 1 and 64 channels.
CASES = [
    conv("dwconv", 16, 3, 1),
    conv("dwconv", 16, 7, 12),
    conv("dwconv", 32, 7, 12),
    conv("dwconv", 16, 17, 12),
    conv("dwconv", 32, 17, 8),
    conv("conv2d", 14, 1, 1),
    conv("conv2d", 28, 3, 1),
    conv("conv2d", 56, 3, 4),
    pool("max", 16, 2),
    pool("max", 112, 3),
    pool("avg", 56, 2),
    vector("elementwise", "add", 16),
    vector("elementwise", "add", 1 << 16),
    vector("elementwise", "add", 1 << 20),
    vector("elementwise", "relu", 1 << 23),
    vector("elementwise", "gelu", 1 << 18),
    vector("create", "zeros", 2048),
    vector("create", "ones", 1 << 20),
]


MAIN = ["dwconv", "--kernel", "7,17,27"]
MAIN_CASES = [conv("dwconv", size, kernel, 12) for size in (16, 32) for kernel in (7, 17, 27)]
# One case of every family.
MIXED = [
    conv("dwconv", 32, 13, 12),
    conv("conv2d", 28, 3, 1),
    pool("max", 112, 3),
    vector("elementwise", "add", 1 << 20),
    vector("create", "zeros", 2048),
    {"operator": "matmul", "size": 512},
    {"operator": "linear", "rows": 197, "in_features": 768, "out_features": 768},
    {"operator": "attention", "heads": 12, "length": 197, "head_size": 64},
    {"operator": "norm", "op": "layer", "shape": "197x768"},
    {"operator": "softmax", "shape": "12x197x197"},
    {"operator": "reduce", "op": "sum", "shape": "1024x1024", "axis": -1},
]


def error(ratio):
    """The larger time over the smaller, less 1. No answer counts as the worst of all."""
    return inf if ratio is None else max(ratio, 1 / ratio) - 1


def p90(errors):
    return np.quantile(errors, 0.9, method="inverted_cdf")


def suite(folder, cases):
    path = Path(folder, "cases.toml")
    sweeps = ("\n".join(f"{key} = {json.dumps(v)}" for key, v in case.items()) for case in cases)
    path.write_text("".join(f"[[sweep]]\n{sweep}\n" for sweep in sweeps))
    return path


def timed(cases, **options):
    with tempfile.TemporaryDirectory() as folder:
        return xbench.run(suite(folder, cases), device="cpu", **options)


def saved_run(*words):
    """A command's document, even if a cell failed, and its wall time."""
    start, command = time.monotonic(), [XBENCH, *words, "--device", "cpu", "--format", "json"]
    done = subprocess.run(command, capture_output=True, check=False)
    return json.loads(done.stdout), time.monotonic() - start


def wall(*command):
    start = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - start

"""The cases of the benchmark, and the ways in which it runs xbench on them."""

import json
import logging
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import xbench

XBENCH = str(Path(sys.executable).with_name("xbench"))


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


def suite(folder, cases):
    path = Path(folder, "cases.toml")
    sweeps = ("\n".join(f"{key} = {json.dumps(v)}" for key, v in case.items()) for case in cases)
    path.write_text("".join(f"[[sweep]]\n{sweep}\n" for sweep in sweeps))
    return path


def timed(cases, **options):
    """xbench's records, and the wall time of each group of cases."""
    starts, log = [], logging.getLogger("xbench")
    watcher = logging.Handler()
    watcher.emit = lambda record: record.levelno > logging.INFO or starts.append(time.monotonic())
    log.setLevel(logging.INFO)
    log.addHandler(watcher)
    with tempfile.TemporaryDirectory() as folder:
        records = xbench.run(suite(folder, cases), device="cpu", **options)
    log.removeHandler(watcher)
    return records, [after - before for before, after in pairwise([*starts, time.monotonic()])]


def wall(*command):
    start = time.monotonic()
    subprocess.run(command, check=True, capture_output=True)
    return time.monotonic() - start

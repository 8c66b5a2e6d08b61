"""The loop that the scripts in this folder share. They use nothing of xbench.

A script takes a JSON list of cases as its argument, and prints the milliseconds of each.
"""

import json
import os
import statistics
import sys
import time

import numpy as np

THREADS = len(os.sched_getaffinity(0))
SECONDS, BLOCKS = 0.15, 6


def random(*shape):
    return np.random.default_rng(shape).uniform(0.5, 1.5, shape).astype("float32")


def arrays(case):
    """The data and the weights of a case, in torch's shapes."""
    operator, op = case["operator"], case.get("op")
    if operator in ("dwconv", "conv2d", "pool"):
        x, k = random(1, 64, case["resolution"], case["resolution"]), case["kernel"]
        return [x], [] if operator == "pool" else [
            random(64, 1 if operator == "dwconv" else 64, k, k)
        ]
    if operator == "matmul":
        return [random(1, case["size"], case["size"]) for _ in range(2)], []
    if operator == "linear":
        return [random(case["rows"], 768)], [random(768, 768)]
    if operator == "attention":
        return [random(1, 12, case["length"], 64) - 1 for _ in range(3)], []
    if operator == "create":
        return [], []
    shape = [int(length) for length in case["shape"].split("x")]
    if operator == "norm":
        count = {"layer": 2, "rms": 1, "group": 2, "batch": 4}[op]
        return [random(*shape)], [random(shape[1]) for _ in range(count)]
    if op == "int-div":
        return [(9 * random(*shape)).astype("int32") for _ in range(2)], []
    return [random(*shape) for _ in range(2 if op == "add" else 1)], []


def median_seconds(run, seconds):
    times, end = [], time.perf_counter() + seconds
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(make_run):
    """Times each case in a fresh process: the median call of the quietest block."""
    for case in json.loads(sys.argv[1]):
        if os.fork() == 0:
            run = make_run(case, *arrays(case))
            median_seconds(run, SECONDS / 2)
            best = min(median_seconds(run, SECONDS / BLOCKS) for _ in range(BLOCKS))
            print(best * 1e3, flush=True)
            os._exit(0)
        if os.wait()[1]:
            sys.exit(f"failed on {case}")

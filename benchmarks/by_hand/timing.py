"""The loop that the scripts in this folder share. They use nothing of xbench.

A script takes a JSON list of cases and the seconds for each, and prints their milliseconds.
"""

import json
import os
import statistics
import sys
import time
from multiprocessing import get_context

import numpy as np

THREADS = int(os.environ["OMP_NUM_THREADS"])
ROUNDS, SAMPLE_SECONDS = 4, 0.003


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


def sample(run):
    """The median of the calls in a few milliseconds, as xbench's sample is."""
    times, end = [], time.perf_counter() + SAMPLE_SECONDS
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        run()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def main(make_run):
    """A case's time is its fastest sample. Each round gives each case a fresh process."""
    cases, seconds = json.loads(sys.argv[1]), float(sys.argv[2]) / ROUNDS
    context = get_context("fork")
    fastest = context.Array("d", [float("inf")] * len(cases))

    def visit(index, case):
        run = make_run(case, *arrays(case))
        run()  # the first call compiles
        end, samples = time.perf_counter() + seconds, []
        while len(samples) < 3 or time.perf_counter() < end:
            samples.append(sample(run) * 1e3)
        fastest[index] = min(fastest[index], *samples)
        os._exit(0)  # a framework's threads may not end by themselves

    for index, case in list(enumerate(cases)) * ROUNDS:
        process = context.Process(target=visit, args=(index, case))
        process.start()
        process.join()
        if process.exitcode:
            sys.exit(f"failed on {case}")
    print(json.dumps(list(fastest)))

"""The same code against itself, where the true ratio is 1, and against 10% more of itself."""

import multiprocessing
import random
import time
from contextlib import contextmanager
from math import inf
from statistics import fmean, median

import numpy as np
from cases import CASES, Row, conv, timed
from peers import PEERS, Plain

REPEATS = ("torch", "megengine", "torch", "torch", "megengine", "torch")


def _bursts():
    draw = random.Random(0).uniform
    while True:
        until = time.monotonic() + draw(0.1, 1.5)
        while time.monotonic() < until:
            pass
        time.sleep(draw(0.1, 1.5))


@contextmanager
def neighbour(busy):
    """A process that spins and sleeps in turn."""
    process = multiprocessing.get_context("spawn").Process(target=_bursts, daemon=True)
    if busy:
        process.start()
    try:
        yield
    finally:
        if busy:
            process.kill()
            process.join()


def error(ratio):
    """The larger time over the smaller, less 1. No answer counts as the worst of all."""
    return inf if ratio is None else max(ratio, 1 / ratio) - 1


def p90(errors):
    return np.quantile(errors, 0.9, method="inverted_cdf")


def _compare_all(peers):
    """xbench and the peers take turns, a set of cases at a time."""
    found = []
    for seed, framework in enumerate(REPEATS):
        records, walls = timed(CASES, backend=[framework] * 2, seed=seed)
        for record, seconds in zip(records[1::2], walls, strict=True):
            found.append({**record, "method": "xbench", "framework": framework, "wall": seconds})
        with Plain(framework) as plain:
            for case in CASES:
                for method in peers:
                    start = time.monotonic()
                    first, second = (plain.seconds(case, method) for _ in range(2))
                    own = {"ratio": second / first, "wall": time.monotonic() - start}
                    found.append({**case, **own, "method": method, "framework": framework})
    return found


def same_code(busy, raw, peers=PEERS):
    with neighbour(busy):
        found = raw["busy" if busy else "quiet"] = _compare_all(peers)
    label = f"Same code twice, {'busy' if busy else 'quiet'}"
    by_method = {name: [x for x in found if x["method"] == name] for name in ("xbench", *peers)}
    errors = {name: [error(x["ratio"]) for x in own] for name, own in by_method.items()}
    ours, worst = by_method["xbench"], p90(errors["xbench"])
    best_peer = min((p90(errors[name]) for name in peers), default=inf)
    each = ", ".join(
        f"{name} {p90([error(x['ratio']) for x in ours if x['framework'] == name]):.1%}"
        for name in dict.fromkeys(REPEATS)
    )
    called = fmean(x["verdict"] in ("faster", "slower") for x in ours)
    held = fmean(bool(x["ratio"]) and x["ratio_low"] <= 1 <= x["ratio_high"] for x in ours)
    yield Row(f"{label}: p90 error", "≤ 3%", f"{worst:.1%} ({each})", worst <= 0.03)
    share = worst / best_peer
    yield Row(f"{label}: that over the best peer's", "≤ 0.2", f"{share:.2f}", share <= 0.2)
    yield Row(f"{label}: called faster or slower", "≤ 2%", f"{called:.1%}", called <= 0.02)
    yield Row(f"{label}: the interval holds 1", "≥ 90%", f"{held:.1%}", held >= 0.9)
    for name, own in by_method.items():
        figures = f"{median(errors[name]):.1%} / {p90(errors[name]):.1%}"
        seconds = median(x["wall"] for x in own)
        what = f"{label}: {name}, median / p90 error of {len(own)}"
        yield Row(what, "", f"{figures}, in {seconds:.2f} s")


def real_difference(raw):
    shapes = [("dwconv", r, k) for r in (16, 24, 32) for k in (3, 7)] + [("dwconv", 16, 13)]
    shapes += [("conv2d", 14, 1), ("conv2d", 14, 3), ("conv2d", 28, 3)]
    cases = [conv(*shape, [20, 22]) for shape in shapes]
    found = raw["difference"] = []
    for seed, framework in enumerate(REPEATS):
        found += timed(cases, backend=framework, versus="depth", seed=seed)[0][1::2]
    share = fmean(record["verdict"] == "slower" for record in found)
    ratio = median(record["ratio"] for record in found if record["ratio"])
    measured = f"{share:.0%} of {len(found)}; median ratio {ratio:.3f}"
    yield Row("Depth 20 against 22, quiet: found", "≥ 90%", measured, share >= 0.9)

"""Each adapter against a plain script, written as its framework's documentation advises.

The two take turns. Each side's time is its fastest sample over several fresh processes. The
script is given the thread count, and no other tuning. Run nothing else meanwhile.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import click

import xbench
from xbench.envs.pythons import has_here
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment

SCRIPTS = Path(__file__).with_name("by_hand")
SECONDS = 0.3  # of sampling, for each case on each side in a turn
IMAGE, TOKENS = "1x64x56x56", "512x768"

SPATIAL = [
    {"operator": "dwconv", "resolution": 56, "kernel": 7, "depth": 1},
    {"operator": "conv2d", "resolution": 28, "kernel": 3, "depth": 1},
    {"operator": "pool", "op": "max", "resolution": 112, "kernel": 2},
]
FAMILIES = [
    *SPATIAL,
    {"operator": "matmul", "size": 512},
    {"operator": "linear", "rows": 256},
    {"operator": "attention", "length": 128},
    {"operator": "norm", "op": "layer", "shape": TOKENS},
    {"operator": "softmax", "shape": "12x197x197"},
    {"operator": "reduce", "op": "sum", "shape": "1024x1024"},
    {"operator": "elementwise", "op": "add", "shape": "1024x1024"},
    {"operator": "create", "op": "ones", "size": 1 << 20},
]
UNARY = ("exp", "log", "sin", "cos", "tanh", "sigmoid", "silu", "gelu-tanh", "sqrt", "square")
# With those above, these are the transformer operators at their defaults.
DEFAULTS = [
    *({"operator": "matmul", "size": size} for size in (128, 1024)),
    *({"operator": "linear", "rows": rows} for rows in (1, 16)),
    {"operator": "attention", "length": 512},
    {"operator": "norm", "op": "rms", "shape": TOKENS},
    *({"operator": "norm", "op": op, "shape": IMAGE} for op in ("group", "batch")),
    {"operator": "softmax", "shape": "8x32000"},
    *({"operator": "reduce", "op": op, "shape": "1024x1024"} for op in ("mean", "max", "argmax")),
    *(
        {"operator": "elementwise", "op": op, "shape": IMAGE}
        for op in (*UNARY, "cube", "int-div", "cast")
    ),
]
# Results of 1 to 256 MB, on both sides of the size from which glibc maps each one afresh.
MEMORY = [
    {"operator": "elementwise", "op": "add", "shape": f"{256 * megabytes}x1024"}
    for megabytes in (1, 16, 64, 256)
]
FRAMEWORKS = ("torch", "megengine", "jax", "onnxruntime", "openvino")
PARTS = {
    **{name: (name, FAMILIES) for name in FRAMEWORKS},
    "numpy": ("numpy", FAMILIES[len(SPATIAL) :]),
    "torch-defaults": ("torch", DEFAULTS),
    **{f"{name}-memory": (name, MEMORY) for name in (*FRAMEWORKS, "numpy")},
}


def with_xbench(backend, cases):
    sweeps = ("".join(f"{key} = {json.dumps(v)}\n" for key, v in case.items()) for case in cases)
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder, "cases.toml")
        suite.write_text("".join(f"[[sweep]]\n{sweep}" for sweep in sweeps))
        # Its budget also pays for starting processes. A fine precision makes it use all of it.
        budget = {"max_time": f"{1.5 * SECONDS:g}", "precision": "0.01%"}
        records = xbench.run(suite, backend=backend, device="cpu", **budget)
    assert [record["status"] for record in records] == ["ok"] * len(cases), records
    return [record["time_ms"] for record in records], records[0]["threads"]


def by_hand(backend, cases, threads):
    elsewhere = Environment(backend, RECIPES[backend].version).python
    calls = [{**case, "call": f"{case['operator']} {case.get('op', '')}".strip()} for case in cases]
    done = subprocess.run(
        [
            sys.executable if has_here(backend) else elsewhere,
            *("-W", "ignore", SCRIPTS / f"with_{backend}.py", json.dumps(calls), str(SECONDS)),
        ],
        env=os.environ | {"OMP_NUM_THREADS": str(threads)},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def turn(backend, cases):
    """For each case, xbench's milliseconds and the script's."""
    if len(cases) > 1 and cases[0] in MEMORY:  # a large case would leave a small one few rounds
        return [pair for case in cases for pair in turn(backend, [case])]
    ours, threads = with_xbench(backend, cases)  # first, as it builds any environment
    return list(zip(ours, by_hand(backend, cases, threads), strict=True))


def name_of(case):
    return " ".join(map(str, case.values()))


@click.command(help=__doc__)
@click.argument("parts", metavar="[PART]...", nargs=-1, type=click.Choice(list(PARTS)))
@click.option("--only", metavar="WORD", multiple=True, help="Only cases with this in their name.")
@click.option("--turns", default=3, show_default=True, type=click.IntRange(1))
def main(parts, only, turns):
    print(f"{'':48}{'xbench ms':>10}{'script ms':>10}{'ratio':>7}  in each turn")
    for part in parts or PARTS:
        backend, cases = PARTS[part]
        cases = [case for case in cases if not only or {*only} & {*name_of(case).split()}]
        readings = [turn(backend, cases) for _ in range(turns)] if cases else []
        for case, *pairs in zip(cases, *readings, strict=True):
            ours, theirs = map(min, zip(*pairs, strict=True))
            each = " ".join(f"{a / b:.2f}" for a, b in pairs)
            figures = f"{ours:10.4f}{theirs:10.4f}{ours / theirs:7.2f}  {each}"
            print(f"{backend:12}{name_of(case):36}{figures}", flush=True)


if __name__ == "__main__":
    main()

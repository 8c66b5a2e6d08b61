"""Each adapter against a script written as its framework's documentation advises.

As a program, `adapters.py [BACKEND]...` compares only those, and prints every case.
"""

import json
import os
import subprocess
import sys
import tempfile
from math import inf
from pathlib import Path

from cases import KEEP_FREED_MEMORY, Row

import xbench
from xbench.envs.pythons import has_here
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment

SCRIPTS = Path(__file__).with_name("by_hand")
MOST_APART, LEAST_TURNS, MOST_TURNS = 1.15, 2, 5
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
PARTS = {
    **{name: (name, FAMILIES) for name in ("torch", "megengine", "jax", "onnxruntime", "openvino")},
    "numpy": ("numpy", FAMILIES[len(SPATIAL) :]),
    "torch-defaults": ("torch", DEFAULTS),
}


def with_xbench(backend, cases):
    sweeps = ("".join(f"{key} = {json.dumps(v)}\n" for key, v in case.items()) for case in cases)
    with tempfile.TemporaryDirectory() as folder:
        suite = Path(folder, "cases.toml")
        suite.write_text("".join(f"[[sweep]]\n{sweep}" for sweep in sweeps))
        records = xbench.run(suite, backend=backend, device="cpu", max_time=0.5)
    assert [record["status"] for record in records] == ["ok"] * len(cases), records
    return [record["time_ms"] for record in records]


def by_hand(backend, cases):
    elsewhere = Environment(backend, RECIPES[backend].version).python
    calls = [{**case, "call": f"{case['operator']} {case.get('op', '')}".strip()} for case in cases]
    done = subprocess.run(
        [
            sys.executable if has_here(backend) else elsewhere,
            *("-W", "ignore", SCRIPTS / f"with_{backend}.py", json.dumps(calls)),
        ],
        env=os.environ | KEEP_FREED_MEMORY,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr
    return [float(line) for line in done.stdout.split()]


def compare(part):
    """For each case, xbench's milliseconds and the script's.

    The machine's own speed drifts. So the two take turns and each keeps its best, and a case on
    which they are still apart gets further turns.
    """
    backend, cases = PARTS[part]
    named = {" ".join(map(str, case.values())): case for case in cases}
    best = dict.fromkeys(named, (inf, inf))
    for turn in range(MOST_TURNS):
        names = [name for name in named if turn < LEAST_TURNS or are_apart(*best[name])]
        if not names:
            break
        chosen = [named[name] for name in names]
        # xbench goes first, as it builds any environment.
        readings = zip(with_xbench(backend, chosen), by_hand(backend, chosen), strict=True)
        for name, reading in zip(names, readings, strict=True):
            best[name] = tuple(map(min, best[name], reading))
    return best


def are_apart(ours, theirs):
    return max(ours, theirs) > MOST_APART * min(ours, theirs)


def summary(part, readings):
    ratios = {name: ours / theirs for name, (ours, theirs) in readings.items()}
    apart = [f"{name} {r:.2f}×" for name, r in ratios.items() if are_apart(r, 1)]
    span = f"{min(ratios.values()):.2f}-{max(ratios.values()):.2f}× in {len(ratios)} cases"
    what = f"xbench's time over a plain script's: {part}"
    return Row(what, "within 15%", "; ".join([span, *apart]), not apart)


def adapters(raw, parts=PARTS):
    for part in parts:
        readings = raw.setdefault("adapters", {})[part] = compare(part)
        yield summary(part, readings)


if __name__ == "__main__":
    raw, chosen = {}, sys.argv[1:] or list(PARTS)
    for part, row in zip(chosen, adapters(raw, chosen), strict=True):
        for name, (ours, theirs) in raw["adapters"][part].items():
            print(f"{name:36}{ours:9.4f} ms  by hand {theirs:9.4f} ms  {ours / theirs:5.2f}×")
        print(f"{row.what}: {row.measured}", flush=True)

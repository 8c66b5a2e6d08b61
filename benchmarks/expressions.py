"""`xbench expr` against timeit with a sync. They take turns, and timeit gets no tuning.

Run nothing else meanwhile. It takes about three minutes.
"""

import os
import subprocess
import sys
import time
from statistics import median

from adapters import SCRIPTS

import xbench

TURNS = 2
IMPORTS = {
    "numpy": "import numpy as np",
    "torch": "import torch; torch.set_grad_enabled(False); F = torch.nn.functional",
    "jax": "import jax, jax.numpy as jnp",
}
TO_TENSOR = {"numpy": "{}", "torch": "torch.tensor({})", "jax": "jnp.array({})"}
EXPRESSIONS = [
    ("numpy", "x + x", (4096,)),
    ("torch", "x + x", (64,)),
    ("numpy", "x.sum()", (32768,)),
    ("torch", "torch.cat([x, x])", (64, 256)),
    ("jax", "jnp.tanh(x) * x", (256, 256)),
    ("torch", "F.softmax(x, -1)", (512, 512)),
    ("numpy", "np.fft.rfft(x)", (256, 1024)),
    ("torch", "x @ x", (512, 512)),
    ("jax", "jnp.cumsum(x, 0)", (1024, 1024)),
    ("numpy", "np.argsort(x)", (1 << 20,)),
    ("jax", "jnp.sort(x)", (512, 256)),
    ("torch", "x.sort().values", (1 << 20,)),
    ("torch", "x.abs()", (12 << 20,)),
    ("numpy", "x * 2 + 1", (16 << 20,)),
    ("torch", "x * 2 + 1", (16 << 20,)),
    ("jax", "x * 2 + 1", (16 << 20,)),
]


def with_timeit(backend, code, shape, threads):
    values = f"__import__('numpy').random.randn(*{shape}).astype('float32')"
    setup = f"{IMPORTS[backend]}; x = {TO_TENSOR[backend].format(values)}"
    if backend == "jax":
        call = "f(x).block_until_ready()"
        setup, code = f"{setup}; f = jax.jit(lambda x: {code}); {call}", call
    variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
    command = [sys.executable, SCRIPTS / "with_timeit.py", setup, code]
    return float(subprocess.check_output(command, env=variables))


def turn(backend, code, shape):
    [cell] = xbench.run("expr", code, input={"x": shape}, backend=backend, max_time=1)
    return cell["time_ms"], with_timeit(backend, code, shape, cell["threads"])


def wall_seconds(*arguments):
    began = time.monotonic()
    subprocess.check_output([sys.executable, "-m", "xbench", "expr", *arguments])
    return time.monotonic() - began


def main():
    print(f"{'':40}{'xbench ms':>10}{'timeit ms':>10}{'ratio':>7}")
    for backend, code, shape in EXPRESSIONS:
        turns = [turn(backend, code, shape) for _ in range(TURNS)]
        ours, theirs = map(min, zip(*turns, strict=True))
        print(f"{backend:8}{code:32}{ours:10.4g}{theirs:10.4g}{ours / theirs:7.2f}", flush=True)
    [empty] = xbench.run("expr", "", backend="numpy")
    print(f"An empty expression on NumPy: {empty['time_ms'] * 1e3:.2f} µs")
    for targets in ("numpy,jax", "numpy,torch"):
        arguments = ("xp.cumsum(x, 0)", "--input", "x=512x256", "-b", targets)
        walls = [wall_seconds(*arguments) for _ in range(TURNS)]
        print(f"Two columns, {targets}: {median(walls):.1f} s, and at most {max(walls):.1f} s")


if __name__ == "__main__":
    main()

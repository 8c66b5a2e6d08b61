"""Libraries that --with adds, against timeit under the same packages. Run nothing else meanwhile.

Each is checked against NumPy's result, and must keep to the one thread of the heading.
"""

import os
import subprocess
import sys

from adapters import SCRIPTS

import xbench
from xbench.cli.console import Terminal
from xbench.envs.additions import add

THREADS, SHAPE = 1, (512, 1024)  # fewer threads than the libraries would take by themselves
NUMBA = """
import numba
@numba.njit(parallel=True)
def sums(x):
    found = np.empty(len(x), x.dtype)
    for row in numba.prange(len(x)):
        found[row] = np.tanh(x[row]).sum()
    return found
"""
# The packages, the set-up, NumPy's code, and the library's.
LIBRARIES = [
    ("scipy", "from scipy.linalg import blas", "x @ x.T", "blas.sgemm(1, x.T, x.T, trans_a=1)"),
    ("einops", "import einops", "x.sum(1)", "einops.reduce(x, 'a b -> a', 'sum')"),
    ("numba", NUMBA, "np.tanh(x).sum(1)", "sums(x)"),
    (
        "tensorflow-cpu",
        "import tensorflow as tf; t = tf.constant(x)",
        "x @ x.T",
        "tf.matmul(t, t, transpose_b=True)",
    ),
]
# It fails the cell if the code keeps more cores busy than the heading has threads.
ONE_CORE = """
import time
{code}
cpu, wall = time.process_time(), time.perf_counter()
for _ in range(20):
    {code}
assert time.process_time() - cpu < 1.3 * (time.perf_counter() - wall)
"""


def with_timeit(packages, setup, code):
    folder = add(sys.executable, packages.split(","), Terminal(), may_install=True).folder
    names = ("OMP_NUM_THREADS", "NUMBA_NUM_THREADS", "TF_NUM_INTRAOP_THREADS")
    variables = os.environ | dict.fromkeys(names, str(THREADS)) | {"PYTHONPATH": str(folder or "")}
    setup = f"import numpy as np; x = np.random.randn(*{SHAPE}).astype('float32')\n{setup}"
    setup += f"\n{code}"  # timeit repeats its set-up, and a first call compiles
    command = [sys.executable, SCRIPTS / "with_timeit.py", setup, code]
    return float(subprocess.check_output(command, env=variables, stderr=subprocess.DEVNULL))


def main():
    print(f"{'':24}{'xbench ms':>10}{'timeit ms':>10}{'ratio':>7}")
    for packages, setup, reference, code in LIBRARIES:
        checked = [setup, ONE_CORE.format(code=code)]
        given = {"input": {"x": SHAPE}, "backend": "numpy", "threads": THREADS, "with_": packages}
        _, cell = xbench.run("expr", reference, code, setup=checked, **given)
        assert cell["status"] == "ok" and "unchecked" not in cell["note"], cell
        ours, theirs = cell["time_ms"], with_timeit(packages, setup, code)
        print(f"{packages:24}{ours:10.4g}{theirs:10.4g}{ours / theirs:7.2f}", flush=True)


if __name__ == "__main__":
    main()

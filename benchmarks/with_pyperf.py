"""pyperf at its defaults, twice on each of a few torch cases. As a program, one such timing."""

import json
import sys
import tempfile
from pathlib import Path
from statistics import median

import pyperf
from cases import Row, conv, pool, vector, wall
from plain import Torch, make_run

CASES = [conv("dwconv", 32, 7, 12), pool("max", 112, 3), vector("elementwise", "add", 1 << 16)]


def _timing(case):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "pyperf.json")
        seconds = wall(sys.executable, __file__, "--case", json.dumps(case), "-o", path)
        return pyperf.Benchmark.load(str(path)).median(), seconds


def with_pyperf(raw):
    pairs = raw["pyperf"] = [(_timing(case), _timing(case)) for case in CASES]
    errors = ", ".join(f"{max(a / b, b / a) - 1:.1%}" for (a, _), (b, _) in pairs)
    seconds = median(a + b for (_, a), (_, b) in pairs)
    what = f"Same code twice, quiet: pyperf, error of {len(CASES)} torch cases"
    yield Row(what, "", f"{errors}, in {seconds:.0f} s")


if __name__ == "__main__":
    runner = pyperf.Runner(add_cmdline_args=lambda words, args: words.extend(["--case", args.case]))
    runner.argparser.add_argument("--case")
    runner.bench_func("case", make_run(Torch(), json.loads(runner.parse_args().case)))

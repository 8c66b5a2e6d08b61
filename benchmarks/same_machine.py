"""Whether `show` of two runs on one machine calls a target faster or slower than itself."""

import csv
import io
import subprocess
import tempfile
import time
from itertools import combinations
from pathlib import Path

from cases import XBENCH, Row, conv, pool, suite, vector, wall

CASES = [
    conv("dwconv", 32, 7, 12),
    conv("dwconv", 16, 17, 12),
    conv("conv2d", 28, 3, 1),
    pool("max", 56, 3),
    vector("elementwise", "add", 1 << 16),
    vector("elementwise", "gelu", 1 << 18),
]
MOST_RUNS = 8
SECONDS = 110  # no run starts after this


def _verdicts(first, second):
    command = [XBENCH, "show", first, second, "--format", "csv"]
    text = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    rows = csv.DictReader(io.StringIO(text))
    return [row["same_target_verdict"] for row in rows if row["file"] == second.stem]


def same_machine(raw):
    with tempfile.TemporaryDirectory() as folder:
        paths, start = [], time.monotonic()
        while len(paths) < 2 or (len(paths) < MOST_RUNS and time.monotonic() - start < SECONDS):
            paths.append(Path(folder, f"run-{len(paths)}.json"))
            wall(XBENCH, "run", suite(folder, CASES), "--device", "cpu", "--save", paths[-1])
        raw["same_machine"] = {path.stem: path.read_text() for path in paths}
        verdicts = [verdict for pair in combinations(paths, 2) for verdict in _verdicts(*pair)]
    assert all(verdicts), "a cell has no time"
    called = sum(verdict in ("faster", "slower") for verdict in verdicts)
    share = called / len(verdicts)
    yield Row(
        "Two runs on one machine: cells that `show` calls faster or slower",
        "≤ 5%",
        f"{share:.1%} ({called} of {len(verdicts)}, over all pairs of {len(paths)} runs)",
        share <= 0.05,
    )

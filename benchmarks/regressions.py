"""Whether `compare --fail-over 10%` trips on slower code, and only on that."""

import subprocess
import tempfile
from itertools import pairwise
from pathlib import Path

from cases import XBENCH, Row, conv, pool, suite, wall

CASES = [conv("dwconv", 32, 7, 12), pool("max", 56, 3)]
SLOW = f"{Path(__file__).with_name('slower.py')}:label=torch"
PAIRS = 20


def _trips(old, new):
    command = [XBENCH, "compare", old, new, "--fail-over", "10%"]
    code = subprocess.run(command, capture_output=True, check=False).returncode
    assert code in (0, 3)
    return code == 3


def regressions(raw):
    with tempfile.TemporaryDirectory() as folder:

        def saved(name, backend):
            path = Path(folder, f"{name}.json")
            wall(XBENCH, "run", suite(folder, CASES), "-b", backend, "--save", path)
            return path

        same, slow = [saved("first", "torch")], []
        for number in range(PAIRS):
            slow.append(saved(f"slow-{number}", SLOW))
            same.append(saved(f"same-{number}", "torch"))
        raw["regressions"] = {path.stem: path.read_text() for path in same + slow}
        false = sum(_trips(old, new) for old, new in pairwise(same))
        true = sum(map(_trips, same, slow))
    what = "`compare --fail-over 10%` trips"
    yield Row(f"{what} on unchanged code", "≤ 1 of 20", f"{false} of {PAIRS}", false <= 1)
    yield Row(f"{what} on code 30% slower", "≥ 18 of 20", f"{true} of {PAIRS}", true >= 18)

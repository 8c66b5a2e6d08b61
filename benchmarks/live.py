"""The method's figures, from real commands at their default settings. It takes about 13 minutes.

Run nothing else meanwhile. Name a part to run it alone.
"""

import csv
import io
import json
import subprocess
import sys
import time
from contextlib import nullcontext
from math import log
from pathlib import Path
from statistics import geometric_mean, median
from tempfile import TemporaryDirectory

import click
import figures
import neighbours

from xbench.results import files
from xbench.results.document import Interval

HERE = Path(__file__).parent
MAIN = "dwconv --kernel 7,17,27"
DOZEN = "dwconv --kernel 3,5,7 --resolution 16,24,32,40"
GATE = "dwconv --kernel 7 --resolution 32 --fail-over 10% --fail-unclear"


def xbench(command, *more):
    """Its exit code and its rows."""
    words = [sys.executable, "-m", "xbench", *command.split(), *more, "--format", "csv"]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.returncode in (0, 3), done.stderr
    return done.returncode, list(csv.DictReader(io.StringIO(done.stdout)))


def rivals(rows):
    return [row for row in rows if row["verdict"] != "baseline"]


def main_command():
    walls, runs, marked, peers = [], [], [], []
    for _ in range(10):
        with TemporaryDirectory() as folder:
            began = time.monotonic()
            runs.append(xbench(MAIN, "--save", f"{folder}/run.json")[1])
            walls.append(time.monotonic() - began)
            marked.append(not files.read(f"{folder}/run.json").cases[0].saw_full_speed)
        timers = [sys.executable, HERE / "by_hand" / "torch_timers.py", runs[-1][0]["threads"]]
        peers.append(json.loads(subprocess.check_output(timers)))
    fields = ("time_ms", "low_ms", "high_ms")
    times = [[Interval(*(float(row[x]) for x in fields)) for row in run] for run in runs]
    ratios = [[float(row["ratio"]) for row in rivals(run)] for run in runs]
    on_torch = [[float(row["time_ms"]) for row in run if row["target"] == "torch"] for run in runs]
    levels = [geometric_mean(run) for run in figures.values(times)]

    def marks(low, high):
        among = [m for m, x in zip(marked, levels, strict=True) if low <= x / min(levels) <= high]
        return f"{sum(among)} of {len(among)}"

    yield "Wall time: median; longest", f"{median(walls):.1f} s; {max(walls):.1f} s"
    yield "Marked slow: within 15% of the best; 1.5× above", f"{marks(1, 1.15)}; {marks(1.5, 99)}"
    yield "Repeat error of a time", figures.repeat_error(figures.values(times))
    yield "Repeat error of a ratio", figures.repeat_error(ratios)
    yield "A time's interval; it holds", f"{figures.width(times)}; {figures.holds(times)}"
    yield "Cells with a footnote, at most", max(sum(bool(r["note"]) for r in run) for run in runs)
    yield "Repeat error of torch's times: xbench", figures.repeat_error(on_torch)
    for timer in peers[0]:
        yield f"The same: {timer}", figures.repeat_error([peer[timer] for peer in peers])


def same_code():
    for name, company in ("idle", nullcontext()), ("bursty", neighbours.beside(neighbours.bursts)):
        with company:
            rows = [row for _ in range(4) for row in rivals(xbench(f"{DOZEN} -b torch,torch")[1])]
        error = figures.p90([log(float(row["ratio"])) for row in rows])
        different = sum(row["verdict"] in ("faster", "slower") for row in rows)
        yield f"Same code, {name}: error; called different", f"{error}; {different} of {len(rows)}"


def small_change():
    rows = rivals(xbench(f"{DOZEN} -b torch --depth 30,33 --versus depth")[1])
    slower = sum(row["verdict"] == "slower" for row in rows)
    yield "Depth 33 is called slower than 30", f"{slower} of {len(rows)}"


def gate():
    for name, rival in ("unchanged", "torch"), ("30% slower", HERE / "slower.py"):
        codes = [xbench(GATE, "-b", f"torch,{rival}")[0] for _ in range(20)]
        yield f"The gate trips: {name}", f"{codes.count(3)} of {len(codes)}"


PARTS = {"main": main_command, "same": same_code, "small": small_change, "gate": gate}


@click.command(help=__doc__)
@click.argument("parts", metavar="[PART]...", nargs=-1, type=click.Choice(list(PARTS)))
def main(parts):
    for part in parts or PARTS:
        for name, figure in PARTS[part]():
            print(f"| {name} | {figure} |", flush=True)


if __name__ == "__main__":
    main()

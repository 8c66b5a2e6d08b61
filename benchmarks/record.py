"""record.py NAME SECONDS ARGUMENT...: keeps every visit of one long xbench command, for replay.py.

The command must fit in one window. Every case gets the same share of it.
"""

import csv
import gzip
import sys
from pathlib import Path
from unittest.mock import patch

from xbench.cli import main
from xbench.measure.window import Window

RECORDINGS = Path(__file__).parent / "recordings"
COLUMNS = ("seconds", "round", "case", "target", "lost", "mean_ms", "samples_ms")


def record(name, seconds, arguments):
    moments, real_visit, real_run = {}, Window._visit, Window.run

    def visit(window, cell, length):
        samples = real_visit(window, cell, length)
        if samples:
            moments[id(samples.ms)] = (window.spent, samples)
        return samples

    def run(window, _, after_round):
        real_run(window, seconds, after_round)
        rows = []
        for case, cells in enumerate(window._comparisons()):
            for column, cell in enumerate(cells):
                for each in cell.visits:
                    at, _ = moments[id(each.ms)]
                    figures = (each.lost, each.mean_ms)
                    texts = [f"{x:.4g}" for x in figures], " ".join(f"{x:.4g}" for x in each.ms)
                    rows.append((round(at, 3), each.round, case, column, *texts[0], texts[1]))
        with gzip.open(RECORDINGS / f"{name}.csv.gz", "wt", newline="") as file:
            csv.writer(file).writerows([COLUMNS, *sorted(rows)])

    with (
        patch.multiple(Window, _visit=visit, run=run, _unsettled=Window._comparisons),
        patch.object(sys, "argv", ["xbench", *arguments]),
    ):
        main()


if __name__ == "__main__":
    record(sys.argv[1], float(sys.argv[2]), sys.argv[3:])

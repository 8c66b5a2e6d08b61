"""Cuts each recording into runs, and puts them through xbench's own estimator. It takes seconds.

A recording has a row for each visit: when it ended, the share of it that other programs took, and
its samples. In one named `same`, both targets run the same code. record.py makes them.
"""

import csv
import gzip
from collections import Counter, defaultdict
from itertools import groupby
from math import log
from pathlib import Path

import figures

from xbench.analysis import estimator, gate, stats
from xbench.measure.speed import SLOW, slowness

RECORDINGS = Path(__file__).parent / "recordings"
RUN_SECONDS = 10  # of sampling, as in the main command


def read(path):
    with gzip.open(path, "rt") as file:
        return list(csv.DictReader(file))


def runs_of(rows):
    """Of whole rounds."""
    run = []
    for _, round_ in groupby(rows, lambda row: row["round"]):
        run += round_
        if float(run[-1]["seconds"]) - float(run[0]["seconds"]) >= RUN_SECONDS - 0.5:
            yield run
            run = []


def cases_of(run):
    """For each case, the estimates of its two targets."""
    visits = defaultdict(lambda: defaultdict(list))
    for row in run:
        own, samples = (
            visits[row["case"]][row["target"]],
            list(map(float, row["samples_ms"].split())),
        )
        mean_ms, lost = float(row["mean_ms"]), float(row["lost"])
        own.append(estimator.Visit(int(row["round"]), len(own), samples, mean_ms, lost))
    cells = [targets[name] for _, targets in sorted(visits.items()) for name in sorted(targets)]
    found = estimator.with_host_noise(list(map(estimator.estimate, cells)))
    return list(zip(found[::2], found[1::2], strict=True))


def summary(name, rows):
    runs = list(runs_of(rows))
    found = list(map(cases_of, runs))
    times = [[own.time for case in run for own in case] for run in found]
    ratios = [[estimator.ratio(ours, baseline) for baseline, ours in run] for run in found]
    every = [ratio for run in ratios for ratio in run]
    verdicts = Counter(map(stats.verdict, every))
    values = figures.values(times)
    best = dict(enumerate(map(min, zip(*values, strict=True))))
    marked = sum(slowness(dict(enumerate(run)), best) > SLOW for run in values)
    row = {
        "Recording": name,
        "Runs marked as slow": f"{marked} of {len(runs)}",
        "Repeat error of a time": figures.repeat_error(values),
        "Of a ratio": figures.repeat_error(figures.values(ratios)),
        "A time's interval": figures.width(times),
        "It holds a second run": figures.holds(times),
        "A ratio's does": figures.holds(ratios),
        "A ratio's interval": figures.width(ratios),
        "Cells said to stall": sum(own.stalls for run in found for case in run for own in case),
        "Ratios unclear": f"{verdicts['unclear']} of {len(every)}",
        "Same code: error; called different; trips a 10% gate": "",
    }
    if "same" in name:
        error = figures.p90([log(ratio.value) for ratio in every])
        tripped = sum(any(gate.judge(ratio, 0.1)) for ratio in every)
        row[list(row)[-1]] = f"{error}; {verdicts['faster'] + verdicts['slower']}; {tripped}"
    return row


def main():
    paths = sorted(RECORDINGS.iterdir())
    figures.print_table([summary(path.name.split(".")[0], read(path)) for path in paths])


if __name__ == "__main__":
    main()

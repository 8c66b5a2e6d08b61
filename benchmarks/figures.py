"""The figures by which the method is judged, from repeated runs of one command."""

from itertools import combinations, permutations
from math import expm1, log

import numpy as np


def p90(logs):
    return f"{expm1(np.percentile(np.abs(logs), 90)):.1%}" if len(logs) else "-"


def repeat_error(runs):
    """Each run is a list of values, in the same order."""
    return p90([log(x / y) for a, b in combinations(runs, 2) for x, y in zip(a, b, strict=True)])


def width(runs):
    """Each run is a list of intervals."""
    return f"{np.median([each.high / each.low for run in runs for each in run]):.2f}×"


def holds(runs):
    pairs = [pair for a, b in permutations(runs, 2) for pair in zip(a, b, strict=True)]
    return f"{np.mean([x.low <= y.value <= x.high for x, y in pairs]):.0%}"


def values(runs):
    return [[each.value for each in run] for run in runs]


def print_table(rows):
    print("|", " | ".join(rows[0]), "|\n|" + "---|" * len(rows[0]))
    for row in rows:
        print("|", " | ".join(map(str, row.values())), "|")

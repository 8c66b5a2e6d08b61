"""Results with chosen times, for testing what reads them."""

from pathlib import Path

from xbench.results import files, stats
from xbench.results.document import Cell, Document, Interval, Machine, Result, Round, Target


def cell(label, ms, baseline=None):
    if isinstance(ms, str):
        return Cell(label, ms, notes=[f"the reason why it is {ms}"])
    rounds = [Round(4, [ms * factor] * 2) for factor in (0.998, 1, 1.002)]
    made = Cell(label, "ok", stats.time_of(rounds), Interval(1, 1, 1), "baseline", rounds=rounds)
    if baseline:
        made.ratio = baseline.time_ms and stats.quotient(made.time_ms, baseline.time_ms)
        made.verdict = made.ratio and stats.verdict(made.ratio)
    return made


def document(times, labels=("torch", "megengine"), reference=1.0, cpu="Chip", **fields):
    """`times` gives each kernel's time on each target, or a status in place of one."""
    results = []
    for group, (kernel, row) in enumerate(times.items()):
        first = cell(labels[0], row[0])
        others = [cell(label, ms, first) for label, ms in zip(labels[1:], row[1:], strict=True)]
        params = {"batch": 1, "resolution": 16, "kernel": kernel, "dtype": "float32"}
        flops = 1_000_000 * kernel**2
        results.append(Result(group, "dwconv", params, [first, *others], {}, flops, flops, 500_000))
        results[-1].reference_ms = Interval(reference, reference, reference)
    settings = {"device": "cpu", "threads": 2, "layout": "nchw"}
    usual = {
        "xbench": "0.1.0",
        "complete": True,
        "command": ["dwconv", "--kernel", ",".join(map(str, times))],
        "started": "2026-01-01T00:00:00+00:00",
        "machine": Machine(cpu, 2, "Linux"),
        "plan": str(list(times)),
        "planned": len(times),
        "targets": [Target(name, name, "torch", "2.0", "3.11", "2.0", settings) for name in labels],
        "cases": results,
    }
    return Document(**usual | fields)


def saved(name, made):
    Path(name).write_bytes(files.encode(made))
    return name

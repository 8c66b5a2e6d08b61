"""Results with chosen times, for testing what reads them."""

import json
import os
from pathlib import Path

from msgspec.structs import replace
from support import DATA, xbench

from xbench.analysis import stats
from xbench.analysis.join import read_joined
from xbench.report.tables import build_report
from xbench.results import files
from xbench.results.document import (
    Cell,
    Display,
    Document,
    Interval,
    Layer,
    Listing,
    Machine,
    RecordedTarget,
    Result,
    Round,
)
from xbench.results.upgrade import _display as plain_display


def cell(label, ms, baseline=None, spread=0.005):
    if isinstance(ms, str):
        return Cell(label, ms, notes=[f"the reason why it is {ms}"])
    rounds = [Round(4, [ms * factor] * 2) for factor in (1, 1.001, 1.002)]
    time = Interval(ms, ms / (1 + spread), ms * (1 + spread))
    made = Cell(label, "ok", time, Interval(1, 1, 1), "baseline", rounds=rounds)
    if baseline:
        made.ratio = baseline.time_ms and stats.quotient(made.time_ms, baseline.time_ms)
        made.verdict = made.ratio and stats.verdict(made.ratio)
    return made


def document(
    times, labels=("torch", "megengine"), reference=1.0, cpu="Chip", spread=0.005, **fields
):
    """`times` gives each kernel's time on each target, or a status in place of one."""
    results = []
    for group, (kernel, row) in enumerate(times.items()):
        first = cell(labels[0], row[0], None, spread)
        others = [
            cell(label, ms, first, spread) for label, ms in zip(labels[1:], row[1:], strict=True)
        ]
        params = {"batch": 1, "resolution": 16, "kernel": kernel, "dtype": "float32"}
        flops = 1_000_000 * kernel**2
        results.append(Result(group, "dwconv", params, [first, *others], {}, flops, flops, 500_000))
        results[-1].display = Display(
            "convolution",
            "dwconv",
            "",
            list(params),
            bare=["dtype"],
            naming=["kernel"],
            layout_matters=True,
        )
        results[-1].estimator = "fastest"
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
        "targets": [
            RecordedTarget(name, name, "torch", "2.0", "3.11", "2.0", settings) for name in labels
        ],
        "cases": results,
    }
    return Document(**usual | fields)


def changed(made, **fields):
    """With these fields in every case."""
    made.cases = [replace(r, **fields) for r in made.cases]
    return made


def coded(columns, ms=1, setup="", check="baseline", **fields):
    """`columns` gives each label's target and code, as `xbench expr` records them."""
    times = {n: [ms * n * (1 + column) for column in range(len(columns))] for n in (1, 32)}
    made = changed(document(times, list(columns), **fields), flops=0, useful_flops=0, bytes=0)
    for result, n in zip(made.cases, times, strict=True):
        result.operator, result.params = "expr", {"n": n, "dtype": "float32"}
        result.display = Display("code", "expr", "", bare=["dtype"], unit="one run", check=check)
    for target, (name, code) in zip(made.targets, columns.values(), strict=True):
        target.backend, target.name = name, "" if name == target.label else name
        target.params = {"code": code} | ({"setup": setup} if setup else {})
    return made


def model(layers, labels=("torch", "megengine"), listings=None, **fields):
    """`layers` gives each one's listing, name, family, count and time on each target."""
    made = document({n + 1: layer[4] for n, layer in enumerate(layers)}, labels, **fields)
    for result, (listing, name, family, count, _) in zip(made.cases, layers, strict=True):
        result.display = Display(family, family.split()[-1], f"64@56 k{result.params['kernel']}")
        made.layers.append(Layer(name, count, result.group, listing=listing))
    made.listings = listings or [Listing(name) for name in dict.fromkeys(x[0] for x in layers)]
    return made


def swept(times, labels=("torch", "megengine"), **fields):
    """A list of two layers at each kernel. `times` gives the first's; the second takes half."""
    layers = [
        (
            "net",
            name,
            "convolution",
            count,
            [ms if isinstance(ms, str) else ms * scale for ms in row],
        )
        for row in times.values()
        for name, count, scale in (("stage1", 1, 1), ("stage2", 2, 0.5))
    ]
    made = model(layers, labels, **fields)
    for number, kernel in enumerate(kernel for kernel in times for _ in range(2)):
        made.layers[number].variant = f"kernel {kernel}"
        made.layers[number].swept = {"kernel": kernel}
        made.cases[number].params |= {"kernel": kernel, "resolution": 56 >> number % 2}
        made.cases[number].display.shape = f"64@{56 >> number % 2} k{kernel}"
    return made


def suite(words, time, labels=("torch", "megengine"), **fields):
    """A real command's cases, with the times that `time(result, label)` gives."""
    made = document({}, labels, **fields)
    for group, row in enumerate(json.loads(xbench(f"{words} --dry-run --format json").out)):
        params = {name: value for name, value in row.items() if value is not None}
        result = Result(group, params.pop("operator"), params, [], estimator="fastest")
        result.display = plain_display(result)
        for label in labels:
            result.cells.append(cell(label, time(result, label), next(iter(result.cells), None)))
        made.cases.append(result)
    return made


def saved(name, made):
    Path(name).write_bytes(files.encode(made))
    return name


def show(made, options=""):
    return xbench(f"show {saved('results.json', made)} {options}")


def joined(**files_by_name):
    return read_joined(saved(f"{name}.json", made) for name, made in files_by_name.items())


def rows(table):
    return [list(map(str, row)) for row in table.rows + table.totals]


def tables(made):
    """The rows of each of a document's tables, as texts."""
    report = build_report(made)
    return list(map(rows, report.tables + report.closing))


def assert_golden(name, text):
    """To accept a new look, run the tests with UPDATE_GOLDEN=1 and read the diff."""
    path = DATA / "golden" / name
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text, encoding="utf-8")
    assert text == path.read_text(encoding="utf-8")

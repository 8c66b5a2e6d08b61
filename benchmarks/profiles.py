"""`--profile` against its targets, on a U-Net, ResNet-50 and DistilBERT.

`placed` is the share of a runtime's kernel time that has a module, and `layout` the share that
converts layouts and so has none. `repeat` is the most that the share of a part over 10% moved
between runs, in points. `added` is the time spent on profiling and lining up, over the rest of the
command's time. The last two need an idle machine.
"""

import tempfile
import time
from collections import defaultdict
from pathlib import Path
from unittest.mock import patch

import click
from figures import print_table

import xbench
from xbench.measure.scheduler import Scheduler
from xbench.report.tables import build_report
from xbench.results import files

ROOT = Path(__file__).parent.parent
RUNTIMES = ["torch", "onnxruntime", "openvino"]
MODELS = {
    "unet": (f"{ROOT}/examples/unet.py", None),
    "resnet50": (f"{ROOT}/benchmarks/networks.py:resnet50", None),
    "distilbert": ("hf:distilbert/distilbert-base-uncased", {"sequence": 128}),
}
LARGE = 0.1


def one_run(model, dim, threads):
    """Its parts, its cells, and the time that profiling added."""
    real, seconds = Scheduler._profile, []

    def timed(*arguments):
        began = time.monotonic()
        real(*arguments)
        seconds.append(time.monotonic() - began)

    with tempfile.TemporaryDirectory() as folder, patch.object(Scheduler, "_profile", timed):
        path, began = f"{folder}/results.json", time.monotonic()
        options = {"backend": RUNTIMES, "device": "cpu", "threads": threads, "dim": dim}
        parts = xbench.run("model", model, profile=True, save=path, **options)
        build_report(document := files.read(path))
        whole = time.monotonic() - began
    began = time.monotonic()
    build_report(document)
    added = sum(seconds) + 2 * (time.monotonic() - began)  # the records line the parts up too
    return parts, document.cases[0].cells, added / (whole - added)


def kernel_shares(cell):
    """Of those with a module, and of the layout conversions."""
    assert cell.profile and cell.profile.kernels, cell
    kernels = [x for x in cell.profile.kernels if x.kind != "overhead"]
    placed = sum(x.ms for x in kernels if x.calls)
    layout = sum(x.ms for x in kernels if x.kind == "layout")
    return [ms / sum(x.ms for x in kernels) for ms in (placed, layout)]


def repeat_error(runs, runtime):
    shares = defaultdict(lambda: [0.0] * len(runs))
    for number, parts in enumerate(runs):
        for part in (part for part in parts if part["target"] == runtime):
            shares[part["part"]][number] = part["share"]
    return max(max(own) - min(own) for own in shares.values() if max(own) > LARGE)


@click.command(help=__doc__)
@click.argument("names", metavar="[MODEL]...", nargs=-1, type=click.Choice(list(MODELS)))
@click.option("--runs", default=2, show_default=True, type=click.IntRange(1))
@click.option("--threads", default=1, show_default=True, type=click.IntRange(1))
def main(names, runs, threads):
    rows = []
    for name in names or MODELS:
        parts, cells, added = zip(
            *(one_run(*MODELS[name], threads) for _ in range(runs)), strict=True
        )
        for column, runtime in enumerate(RUNTIMES):
            placed, layout = min(kernel_shares(own[column]) for own in cells)
            repeat = f"{100 * repeat_error(parts, runtime):.1f}" if runs > 1 else "-"
            rows.append(
                {
                    "model": name,
                    "runtime": runtime,
                    "placed": f"{placed:.1%}",
                    "layout": f"{layout:.1%}",
                    "repeat": repeat,
                    "added": f"{max(added):.0%}",
                }
            )
    print_table(rows)


if __name__ == "__main__":
    main()

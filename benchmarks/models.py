"""`xbench model` against plain scripts. They take turns, and the scripts get no tuning.

Each side's time is its fastest over the turns. `wall` is how long two whole commands take. Run
nothing else meanwhile. Each part takes a few minutes.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import click
from adapters import SCRIPTS
from huggingface_hub import hf_hub_download

import xbench
from xbench.cli.console import Terminal
from xbench.envs.additions import add
from xbench.envs.pythons import has_here
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment

ROOT = Path(__file__).parent.parent
SECONDS = 3  # for which a script times each target
RUNTIMES = ["onnxruntime", "openvino"]
DISTILBERT = "hf:distilbert/distilbert-base-uncased"
MODELS = {
    "unet": (f"{ROOT}/examples/unet.py:build", ["torch", "torch:compile=on", *RUNTIMES]),
    "large-unet": (f"{ROOT}/benchmarks/networks.py:large_unet", ["torch", *RUNTIMES]),
    "distilbert": (DISTILBERT, ["torch", *RUNTIMES]),
    "resnet50": (f"{ROOT}/benchmarks/networks.py:resnet50", ["torch", *RUNTIMES]),
    "vit-b": (f"{ROOT}/benchmarks/networks.py:vit_b", ["torch", *RUNTIMES]),
}


def script(target, model, last, threads=1):
    python = sys.executable
    if target in RUNTIMES and not has_here(target):
        python = Environment(target, RECIPES[target].version).python
    command = [python, "-W", "ignore", SCRIPTS / "whole_model.py", target, model, str(last)]
    variables = os.environ | {"OMP_NUM_THREADS": str(threads)}
    if model == DISTILBERT:  # the transformers that xbench has added
        variables["PYTHONPATH"] = str(add(python, ["transformers"], Terminal(), True).folder or "")
    done = subprocess.run(command, env=variables, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def turn(model, exported, targets, options):
    """For each target, xbench's milliseconds and the script's."""
    cells = xbench.run("model", model, backend=targets, device="cpu", **options)
    assert [cell["status"] for cell in cells] == ["ok"] * len(targets), cells
    files = [exported if target in RUNTIMES else model for target in targets]
    return [
        (cell["time_ms"], float(script(target, file, SECONDS, cell["threads"])))
        for cell, target, file in zip(cells, targets, files, strict=True)
    ]


def compare(part, turns, model, exported, targets, **options):
    readings = [turn(model, exported, targets, options) for _ in range(turns)]
    for target, *pairs in zip(targets, *readings, strict=True):
        ours, theirs = map(min, zip(*pairs, strict=True))
        each = " ".join(f"{a / b:.2f}" for a, b in pairs)
        figures = f"{ours:10.4g}{theirs:10.4g}{ours / theirs:7.2f}  {each}"
        print(f"{part:10}{target:18}{figures}", flush=True)


@click.command(help=__doc__)
@click.argument(
    "parts", metavar="[PART]...", nargs=-1, type=click.Choice([*MODELS, "minilm", "wall"])
)
@click.option("--turns", default=2, show_default=True, type=click.IntRange(1))
def main(parts, turns):
    print(f"{'':28}{'xbench ms':>10}{'script ms':>10}{'ratio':>7}  in each turn")
    for part in parts or (*MODELS, "minilm", "wall"):
        if part == "minilm":
            file = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model_quantized.onnx")
            compare(part, turns, file, file, RUNTIMES, dim={"sequence_length": 128})
        elif part == "wall":
            for model, targets in (MODELS["resnet50"], MODELS["distilbert"]):
                began = time.monotonic()
                command = [sys.executable, "-m", "xbench", "model", model, "-b", ",".join(targets)]
                subprocess.check_output(command)
                print(f"{model} on {len(targets)} runtimes: {time.monotonic() - began:.0f} s")
        else:
            model, targets = MODELS[part]
            with tempfile.TemporaryDirectory() as folder:
                script("export", model, exported := f"{folder}/model.onnx")
                compare(part, turns, model, exported, targets)


if __name__ == "__main__":
    main()

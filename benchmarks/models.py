"""How much of a real model xbench times, and how near its total is to the model's own time.

The models come from transformers, which is installed into a temporary folder unless Python
finds it already. This file is also the model file that xbench is given.
"""

import os
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from statistics import median

# Each one's function below, and the layout in which its convolutions run.
MODELS = {
    "ResNet-50": ("resnet", "nchw"),
    "ConvNeXt-T": ("convnext", "nhwc"),
    "ViT-B/16": ("vit", "nchw"),
    "GPT-2": ("gpt2", "nchw"),
}
TRANSFORMERS = "transformers==5.27.1"
SECONDS = 8  # of forward passes, before xbench's run and again after it


def _classifier(family):
    import torch
    import transformers

    config = getattr(transformers, f"{family}Config")(num_labels=1000)
    model = getattr(transformers, f"{family}ForImageClassification")(config)
    return model, {"pixel_values": torch.randn(1, 3, 224, 224)}


def resnet():
    return _classifier("ResNet")


def convnext():
    return _classifier("ConvNext")


def vit():
    return _classifier("ViT")


def gpt2():
    import torch
    from transformers import GPT2Config, GPT2LMHeadModel

    return GPT2LMHeadModel(GPT2Config()), {"input_ids": torch.randint(50_000, (1, 128))}


def time_alone(function):
    """Prints the milliseconds of each forward pass, as a user's script would time them."""
    import torch

    model, inputs = globals()[function]()
    model.eval()
    with torch.inference_mode():
        model(**inputs)
        until = time.perf_counter() + SECONDS
        while (start := time.perf_counter()) < until:
            model(**inputs)
            print(1e3 * (time.perf_counter() - start))


def measured(function, layout, packages):
    from cases import KEEP_FREED_MEMORY

    import xbench
    from xbench.measure.machine import default_threads
    from xbench.results import files

    threads = default_threads()
    path = os.pathsep.join(filter(None, [packages, os.environ.get("PYTHONPATH")]))
    variables = os.environ | {"PYTHONPATH": path, "OMP_NUM_THREADS": str(threads)}

    def alone(allocator=KEEP_FREED_MEMORY):
        command = [sys.executable, __file__, function]
        printed = subprocess.check_output(command, env=variables | allocator)
        return [float(line) for line in printed.split()]

    with tempfile.TemporaryDirectory() as folder:
        saved, before = f"{folder}/results.json", alone()
        options = {"device": "cpu", "threads": threads, "layout": layout, "save": saved}
        backend = f"torch:env.PYTHONPATH={path}" if packages else "torch"
        records = xbench.run(f"{__file__}:{function}", backend=backend, **options)
        [listing] = files.read(saved).listings
    totals = {
        column: sum(record[column] * record["count"] for record in records)
        for column in ("time_ms", "typical_ms")
        if all(record[column] for record in records)
    }
    return {"covered": listing.covered, "passes": before + alone(), "plain": alone({}), **totals}


def models(raw, chosen=MODELS):
    from cases import Row

    with tempfile.TemporaryDirectory() as folder:
        packages = "" if find_spec("transformers") else folder
        if packages:
            install = ["uv", "pip", "install", "--quiet", "--target", folder, TRANSFORMERS]
            subprocess.run([sys.executable, "-m", *install, "--python", sys.executable], check=True)
        for name in chosen:
            function, layout = MODELS[name]
            found = raw[f"model {name}"] = measured(function, layout, packages)
            yield from (Row(f"{name}: {what}", *rest) for what, *rest in _rows(found, layout))


def _rows(found, layout):
    yield "share of its time covered", "≥ 95%", f"{found['covered']:.1%}", found["covered"] >= 0.95
    what = f"torch's total over the model's own time, {layout}"
    if "time_ms" not in found:
        yield what, "0.75× to 1.25×", "a layer has no time", False
        return
    # xbench's times leave out the machine's slow spells. Few passes are wholly free of one.
    total, own = found["time_ms"], min(found["passes"])
    shown = f"{total / own:.2f}× ({total:.0f} ms, {own:.0f} ms)"
    yield what, "0.75× to 1.25×", shown, abs(total / own - 1) <= 0.25
    typical, plain = found["typical_ms"] / median(found["passes"]), total / min(found["plain"])
    what = "the same with slow spells on both sides; and against malloc's defaults"
    yield what, "", f"{typical:.2f}×; {plain:.2f}×"


if __name__ == "__main__":
    time_alone(sys.argv[1])

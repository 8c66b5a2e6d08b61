"""whole_model.py TARGET MODEL SECONDS: the milliseconds of the fastest pass.

MODEL is FILE.py:NAME or hf:NAME for torch, and an ONNX file for the others.
`whole_model.py export FILE.py:NAME PATH` writes that file.
"""

import os
import runpy
import sys
from time import perf_counter

import numpy as np
from timing import THREADS

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None


def built(name):
    if name.startswith("hf:"):
        import torch
        from transformers import AutoModel

        tokens = (torch.from_numpy(example(x, None)) for x in ("input_ids", "attention_mask"))
        return AutoModel.from_pretrained(name.removeprefix("hf:")).eval(), tuple(tokens)
    path, function = name.rsplit(":", 1)
    model, inputs = runpy.run_path(path)[function]()
    return model.eval(), inputs


def example(name, shape):
    """A fixed shape is an image's. Otherwise it is one sentence of 128 tokens."""
    if shape:
        return np.random.randn(*shape).astype("float32")
    ranges = {"input_ids": (0, 30522), "attention_mask": (1, 2), "token_type_ids": (0, 1)}
    return np.random.randint(*ranges[name], (1, 128), "int64")


def on_torch(name, compiled=False):
    import torch

    model, inputs = built(name)
    model = torch.compile(model) if compiled else model
    return torch.inference_mode()(lambda: model(*inputs))


def on_onnxruntime(path):
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(path, options)
    feed = {x.name: example(x.name, "float" in x.type and x.shape) for x in session.get_inputs()}
    return lambda: session.run(None, feed)


def on_openvino(path):
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    feed = {
        x.any_name: example(x.any_name, x.element_type.is_real() and tuple(x.shape))
        for x in model.inputs
    }
    model.reshape({name: array.shape for name, array in feed.items()})
    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": THREADS,
        "ENABLE_HYPER_THREADING": True,
    }
    compiled = core.compile_model(model, "CPU", properties)
    return lambda: compiled(feed)


def fastest_ms(run, seconds):
    run()  # the first call compiles
    times, end = [], perf_counter() + seconds
    while len(times) < 5 or perf_counter() < end:
        start = perf_counter()
        run()
        times.append(perf_counter() - start)
    return min(times) * 1e3


RUNTIMES = {
    "torch": on_torch,
    "torch:compile=on": lambda name: on_torch(name, compiled=True),
    "onnxruntime": on_onnxruntime,
    "openvino": on_openvino,
}

target, model, last = sys.argv[1:]
if target == "export":
    import torch

    torch.onnx.export(*built(model), last, verbose=False)
else:
    print(fastest_ms(RUNTIMES[target](model), float(last)))

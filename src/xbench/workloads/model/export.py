"""Build a user's model beside torch, save its values for the workers, and export it to ONNX."""

import copy
import gc
import json
import shlex
import sys
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch

from xbench.importers.torch.model import answer
from xbench.worker.timer import timed
from xbench.workloads.model.state import tensors_in
from xbench.workloads.model.torch import TorchModel, arrays_in, dtype_of


class Flattened(torch.nn.Module):
    """From tensors to tensors, so that the exporter need not know the user's containers."""

    def __init__(self, model: TorchModel) -> None:
        super().__init__()
        self.training, self.call = False, model.built.call
        self.bound = partial(_with_tensors, (model.built.args, model.built.kwargs), model.inputs)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        args, kwargs = self.bound(tensors)
        if not (outputs := tensors_in(self.call(*args, **kwargs))):
            raise ValueError("the model returns no tensor")
        return tuple(outputs)


def _with_tensors(arguments: Any, old: list[torch.Tensor], new: tuple[torch.Tensor, ...]) -> Any:
    return copy.deepcopy(arguments, dict(zip(map(id, old), new, strict=True)))


def export(model: TorchModel, stem: str) -> dict[str, Any]:
    """The fields of its Prepared."""
    if not model.inputs:
        return {"refusal": "the model has no input tensor, so a runtime would fold it away"}
    arrays: dict[str, Any] = {f"input_{n}": x for n, (x, _) in enumerate(arrays_in(model.inputs))}
    np.savez(f"{stem}.npz", **arrays)
    inputs = [(name, x.shape, x.dtype.name) for name, x in arrays.items()]
    known = {"inputs": inputs, "values": f"{stem}.npz", "dtypes": model.dtypes()}
    call = Flattened(model), tuple(model.inputs), f"{stem}.onnx"
    try:
        with torch.no_grad():
            ns, _ = timed(lambda: torch.onnx.export(*call, input_names=list(arrays), verbose=False))
    except Exception as error:
        return known | {"refusal": _reason(error)}
    return known | {"onnx": f"{stem}.onnx", "export_ms": ns / 1e6}


def _reason(error: BaseException) -> str:
    while error.__cause__:  # the outer errors only say which step failed
        error = error.__cause__
    if missing := [name for name in ("onnx", "onnxscript") if not find_spec(name)]:
        install = shlex.join([sys.executable, "-m", "pip", "install", *missing])
        return f"the export to ONNX needs {' and '.join(missing)}; run: {install}"
    headline = next(iter(str(error).strip().splitlines()), "")[:400]
    return f"torch {torch.__version__} could not export it: {type(error).__name__}: {headline}"


def _facts(model: TorchModel, request: dict[str, Any]) -> dict[str, Any]:
    first_row = copy.copy(model.built)
    return {
        "axes": model.built.axes(),
        "notices": first_row.resize(request["batch"], request["dims"]),
        "bytes": sum(x.numel() * x.element_size() for x in model.tensors()),
        "inputs": [
            (name, x.shape, dtype_of(x))
            for name, value in first_row.inputs().items()
            for x in tensors_in(value)
        ],
    }


def main(request: dict[str, Any]) -> dict[str, Any]:
    """Each finding goes to a file at once, so that a crash of the exporter costs only an export."""

    def build() -> TorchModel:
        model = TorchModel(request["path"], request["function"])
        if request["shared"]:
            model.share_values(request["shared"])
        return model

    model = build()
    Path(request["facts"]).write_text(json.dumps(_facts(model, request)))
    if not set(request["dims"]) <= set(model.built.axes()):
        return {}
    for number, (stem, case) in enumerate(request["exports"].items()):
        if number:  # fitting cuts the inputs and rounds the weights
            del model
            gc.collect()  # the exporter leaves the weights in reference cycles
            model = build()
        model.fit(case)
        Path(f"{stem}.json").write_text(json.dumps(export(model, stem)))
    return {}


if __name__ == "__main__":
    answer(main)

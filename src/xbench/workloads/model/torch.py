"""A user's model in torch, made ready in the same way by every worker and by the exporter."""

import os
import random
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
import torch

from xbench.backends.base import Unsupported
from xbench.importers.torch.model import Model, load
from xbench.ops.values import Array
from xbench.worker.timer import Run
from xbench.workloads.model.state import Snapshot, is_dense, reachable, tensors_in

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


class TorchModel:
    def __init__(self, path: str, function: str) -> None:
        random.seed(0)
        np.random.seed(0)
        threads = torch.get_num_threads()
        self.built = load(path, function)
        torch.set_num_threads(threads)  # the file may have set its own
        self.notes: list[str] = []
        if any(map(torch.nn.parameter.is_lazy, tensors_in(self.built.call))):
            args, kwargs = self.built.fresh_arguments()
            self.built.set_training(False)
            self.built.call(*args, **kwargs)  # a lazy module has no weights before its first call

    @property
    def inputs(self) -> list[torch.Tensor]:
        return list(dict.fromkeys(tensors_in(self.built.inputs())))

    @property
    def _held(self) -> dict[str, Any]:
        return {"input": self.built.inputs(), "model": self.built.call}

    def tensors(self) -> dict[torch.Tensor, str]:
        """Its inputs and weights, each with a path that leads to it."""
        return {value: path for path, value in reachable(self._held).items() if is_dense(value)}

    def dtypes(self) -> list[str]:
        return sorted({dtype_of(x) for x in self.tensors() if x.is_floating_point()})

    def share_values(self, file: str) -> int:
        """The first process saves its tensors, and the others take them: seeds do not reach every
        generator, and releases initialise differently. Returns how many the file lacks.
        """
        own = {f"{path} {list(x.shape)}": x for x, path in self.tensors().items()}
        if not os.path.exists(file):
            values: dict[str, Any] = {key: as_array(x) for key, x in own.items()}
            np.savez(file, **values)
            return 0
        with np.load(file, allow_pickle=False) as saved:
            for key in own.keys() & saved.keys():
                with suppress(RuntimeError):  # a broadcast view cannot be written to
                    own[key].data.copy_(torch.from_numpy(saved[key]))
            return len(own.keys() - saved.keys())

    def fit(self, case: Mapping[str, Any], device: str = "cpu", nhwc: bool = False) -> None:
        """Gives it the case's sizes, dtype and mode, and the target's device and layout."""
        self.built.resize(case["batch"], dict(case["dims"]))
        for module in reversed(reachable(self.built.call).values()):  # a parent has the last word
            if isinstance(module, torch.nn.Module):
                Model(module, (), {}).set_training(case["pass"] == "backward")
        if (dtype := case["dtype"]) and (others := sorted(set(self.dtypes()) - {dtype})):
            self.notes.append(
                f"its weights, buffers and inputs were cast from {' and '.join(others)} to "
                f"{dtype}, without autocast"
            )
        if nhwc and not any(x.dim() in CHANNELS_LAST for x in self.tensors()):
            self.notes.append("no input or weight is an image, so layout=nhwc changes nothing")
        self.built.module.to(device)  # which also repacks the weights of a recurrent layer
        for x in self.tensors():
            cast = getattr(torch, dtype) if dtype and x.is_floating_point() else x.dtype
            order = CHANNELS_LAST.get(x.dim()) if nhwc else None
            x.data = x.data.to(device, cast, memory_format=order or torch.preserve_format)

    def forward(self, call: Callable[..., Any]) -> Run:
        args, kwargs = self.built.args, self.built.kwargs

        def run() -> Any:
            with torch.inference_mode():
                return call(*args, **kwargs)

        return run

    def training_step(self, call: Callable[..., Any]) -> Run:
        """It computes the gradients of the weights or, if there are none, of the inputs."""
        args, kwargs = self.built.args, self.built.kwargs
        leaves = [x for x in self.tensors() if x.requires_grad and x.is_leaf]
        leaves = leaves or [x.requires_grad_() for x in self.inputs if x.is_floating_point()]
        upstream: list[torch.Tensor] = []

        def run() -> Any:
            for leaf in leaves:
                leaf.grad = None  # as an optimiser's zero_grad() does
            with torch.enable_grad():
                result = call(*args, **kwargs)
            if not (outputs := [y for y in tensors_in(result) if y.requires_grad]):
                raise Unsupported("no output has a gradient, so there is no backward pass")
            if not upstream:  # not all ones, which a softmax or a norm would turn into zeros
                upstream.extend(map(torch.randn_like, outputs))
            torch.autograd.backward(outputs, upstream)
            return result

        return run

    def changes_by(self, run: Run) -> dict[str, Callable[[], object]]:
        """Calls it twice. Returns the path of each thing that a call changes, and how to undo it.

        What only the first call changes in the model is a cache or a lazy set-up, and stays.
        """
        start = Snapshot(self._held)
        run()
        warm = Snapshot(self._held)
        run()
        lasting = [f"{path}/" for path, _ in warm.changes()]
        return {
            path: undo
            for path, undo in start.changes()
            if path.startswith("/input/") or any(x.startswith(f"{path}/") for x in lasting)
        }


def dtype_of(tensor: torch.Tensor) -> str:
    return str(tensor.dtype).removeprefix("torch.")


def as_array(tensor: torch.Tensor) -> Array:
    """It may share the tensor's memory. The floats that NumPy lacks are widened."""
    x = tensor.dequantize() if tensor.is_quantized else tensor.to_dense()
    numpy_lacks_it = x.dtype == torch.bfloat16 or (x.is_floating_point() and x.element_size() == 1)
    array: Array = (x.float() if numpy_lacks_it else x).numpy(force=True)
    return array


def arrays_in(value: Any) -> list[tuple[Array, str]]:
    """A copy of each tensor, with its dtype. A complex number is a pair, as in an export."""
    found = [x.resolve_conj() for x in tensors_in(value)]
    found = [torch.view_as_real(x) if x.is_complex() else x for x in found]
    return [(as_array(x).copy(), dtype_of(x)) for x in found]

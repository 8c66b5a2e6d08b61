"""A user's torch model with its arguments. Every worker, and the exporter, fits it alike."""

import copy
import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np
import torch

from xbench.protocol.inputs import Input
from xbench.protocol.work import ModelRow
from xbench.workloads.base import Misuse
from xbench.workloads.model.tensors import as_array, dtype_of, is_dense, reachable
from xbench.workloads.nested import KeyPath, dotted, drained

CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


@dataclass
class Model:
    call: Callable[..., Any]  # a module or a plain function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    named_axes: tuple[str, ...] = ()  # that its builder has set already, such as "sequence"
    remark: str = ""  # on what a pass of it is

    @property
    def module(self) -> torch.nn.Module:
        """For a plain function, an empty one."""
        return self.call if isinstance(self.call, torch.nn.Module) else torch.nn.Module()

    def modules(self) -> list[torch.nn.Module]:
        """Those that a plain function calls too. Parents come first."""
        return [x.value for x in reachable(self.call) if isinstance(x.value, torch.nn.Module)]

    def inputs(self) -> dict[str, Any]:
        """Each argument by its name in the signature, or else as input0, input1 and so on."""
        names: list[str] = []
        with suppress(ValueError):  # a built-in function may have no signature
            declared = inspect.signature(getattr(self.call, "forward", self.call)).parameters
            names = [name for name, x in declared.items() if x.kind <= x.POSITIONAL_OR_KEYWORD]
        names += [f"input{at}" for at in range(len(names), len(self.args))]
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    def held(self) -> dict[str, Any]:
        return {"input": self.inputs(), "model": self.call}

    def input_tensors(self) -> dict[torch.Tensor, KeyPath]:
        """Each with the first path that leads to it."""
        found: dict[torch.Tensor, KeyPath] = {}
        for path, value, _ in reachable(self.inputs()):
            if isinstance(value, torch.Tensor):
                found.setdefault(value, path)
        return found

    def described_inputs(self) -> list[Input]:
        tensors = self.input_tensors().items()
        return [Input(dotted(path), tuple(x.shape), dtype_of(x)) for x, path in tensors]

    def tensors(self) -> dict[torch.Tensor, KeyPath]:
        """Its dense inputs and weights."""
        return {value: path for path, value, _ in reachable(self.held()) if is_dense(value)}

    def dtypes(self) -> list[str]:
        return sorted({dtype_of(x) for x in self.tensors() if x.is_floating_point()})

    def axes(self) -> list[str]:
        """The names that --dim takes."""
        names = (name for x, path in self.input_tensors().items() for name in _axes(x, path))
        return list(dict.fromkeys([*self.named_axes, *(name for name, _ in names)]))

    def bytes_at(self, row: ModelRow) -> int:
        """Of its weights and inputs, once it is resized."""
        shapes = self._new_shapes(row)
        return sum(prod(shapes.get(x, x.shape)) * x.element_size() for x in self.tensors())

    def _new_shapes(self, row: ModelRow) -> dict[torch.Tensor, list[int]]:
        """The batch is axis 0 of the first input, and of each other that is as long there."""
        tensors, dims = self.input_tensors(), dict(row.dims)
        shapes = {x: list(x.shape) for x in tensors if x.dim()}
        if row.batch:
            if not shapes:
                raise Misuse("--batch needs an input that is a tensor")
            own_batch = len(next(iter(shapes)))
            for shape in shapes.values():
                shape[0] = row.batch if shape[0] == own_batch else shape[0]
        for x, shape in shapes.items():
            for name, axis in _axes(x, tensors[x]):
                shape[axis] = dims.get(name, shape[axis])
        return {x: shape for x, shape in shapes.items() if shape != list(x.shape)}

    def warnings(self, row: ModelRow) -> list[str]:
        """What a reader must know to understand the row. Call this before `resize`."""
        return list(filter(None, [self.remark, self._batch_warning(row)]))

    def _batch_warning(self, row: ModelRow) -> str | None:
        """What --batch will do, where that may not be what the user means."""
        inputs = {dotted(path): x for x, path in self.input_tensors().items() if x.dim()}
        lengths = [len(x) for x in inputs.values()]
        if not row.batch or set(lengths) <= {1}:
            return None
        resized = [name for name, x in inputs.items() if len(x) == lengths[0]]
        return (
            f"--batch sets axis 0 of {', '.join(resized)}, which was {lengths[0]}. If the batch is "
            f"on another axis, name that instead, as in --dim {resized[0]}:1=N."
        )

    def resize(self, row: ModelRow) -> None:
        """Repeats or cuts the example inputs, in whatever holds them."""
        shapes = self._new_shapes(row)
        for path, value, _ in reachable(self.inputs()) if shapes else ():
            if isinstance(value, torch.Tensor):
                is_stuck = value in shapes and not (is_dense(value) and value.numel())
            else:
                is_stuck = bool(row.batch and getattr(value, "ndim", 0))  # such as NumPy's array
            if is_stuck:
                raise Misuse(
                    f"--batch and --dim cannot resize {dotted(path)}, which is no dense torch "
                    "tensor with values. Let build() take the size, and sweep it with --let"
                )
        for x, shape in shapes.items():
            data = x.data
            for axis, (own, size) in enumerate(zip(x.shape, shape, strict=True)):
                if size != own:
                    data = data[(slice(None),) * axis + (torch.arange(size) % own,)]
            x.data = data

    def set_training(self, training: bool) -> None:
        for module in reversed(self.modules()):  # a parent has the last word
            try:
                module.train(training)
            except NotImplementedError:  # an exported program keeps the mode of its export
                module.training = training

    def fit(self, row: ModelRow, device: str = "cpu", nhwc: bool = False) -> list[str]:
        """Gives it the row's sizes, dtype and mode, and the target's device and layout.

        Returns the footnotes on that.
        """
        self.resize(row)
        self.set_training(row.backward)
        notes = []
        if row.dtype and (others := sorted(set(self.dtypes()) - {row.dtype})):
            notes.append(
                f"its weights, buffers and inputs were cast from {' and '.join(others)} to "
                f"{row.dtype}, without autocast"
            )
        if nhwc and not any(x.dim() in CHANNELS_LAST for x in self.tensors()):
            notes.append("no input or weight is an image, so layout=nhwc changes nothing")
        self.module.to(device)
        for x in self.tensors():
            dtype = getattr(torch, row.dtype) if row.dtype and x.is_floating_point() else x.dtype
            order = CHANNELS_LAST.get(x.dim()) if nhwc else None
            x.data = x.data.to(device, dtype, memory_format=order or torch.preserve_format)
        for module in self.modules():  # cuDNN needs an RNN's weights in one block, or copies them
            if isinstance(module, torch.nn.RNNBase):
                module.flatten_parameters()
        return notes

    def share_values(self, file: str) -> int:
        """The first process saves its tensors, and the others take them: seeds do not reach every
        generator, and releases initialise differently. Returns how many the file lacks.
        """
        own = {f"{dotted(path)} {list(x.shape)}": x for x, path in self.tensors().items()}
        if not os.path.exists(file):
            values: dict[str, Any] = {key: as_array(x) for key, x in own.items()}
            np.savez(file, **values)
            return 0
        with np.load(file, allow_pickle=False) as saved:
            for key in own.keys() & saved.keys():
                with suppress(RuntimeError):  # a broadcast view cannot be written to
                    own[key].data.copy_(torch.from_numpy(saved[key]))
            return len(own.keys() - saved.keys())

    def copied_arguments(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """For one call, as the model may change its arguments: a key-value cache grows."""
        copies = {id(x): x.detach().clone() for x in self.input_tensors()}
        try:
            return copy.deepcopy((self.args, self.kwargs), copies)
        except (TypeError, RuntimeError):  # such as an open file
            return self.args, self.kwargs

    def call_on_copies(self) -> Any:
        args, kwargs = self.copied_arguments()
        return drained(self.call(*args, **kwargs))


def _axes(tensor: torch.Tensor, path: KeyPath) -> Iterator[tuple[str, int]]:
    """b.past.0:1 is axis 1 of that tensor, and b:1 is axis 1 of every tensor in the argument b."""
    for length in range(1, len(path) + 1):
        yield from ((f"{dotted(path[:length])}:{axis}", axis) for axis in range(tensor.dim()))

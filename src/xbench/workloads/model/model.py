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
        """Every module, with those that a plain function calls. Parents come first."""
        return [x.value for x in reachable(self.call) if isinstance(x.value, torch.nn.Module)]

    def inputs(self) -> dict[str, Any]:
        """Each argument by its name in the signature, or else as input0, input1 and so on."""
        names: list[str] = []
        with suppress(ValueError):  # a built-in function may have no signature
            declared = inspect.signature(getattr(self.call, "forward", self.call)).parameters
            names = [name for name, x in declared.items() if x.kind <= x.POSITIONAL_OR_KEYWORD]
        names += [f"input{n}" for n in range(len(names), len(self.args))]
        return dict(zip(names, self.args, strict=False)) | self.kwargs

    def state(self) -> dict[str, Any]:
        """All that a call can read or change."""
        return {"input": self.inputs(), "model": self.call}

    def input_tensors(self) -> dict[torch.Tensor, KeyPath]:
        """Each tensor among its arguments, with the first path that leads to it."""
        paths: dict[torch.Tensor, KeyPath] = {}
        for path, value, _ in reachable(self.inputs()):
            if isinstance(value, torch.Tensor):
                paths.setdefault(value, path)
        return paths

    def described_inputs(self) -> list[Input]:
        tensors = self.input_tensors().items()
        return [Input(dotted(path), tuple(x.shape), dtype_of(x)) for x, path in tensors]

    def tensors(self) -> dict[torch.Tensor, KeyPath]:
        """Its dense inputs and weights."""
        return {value: path for path, value, _ in reachable(self.state()) if is_dense(value)}

    def dtypes(self) -> list[str]:
        return sorted({dtype_of(x) for x in self.tensors() if x.is_floating_point()})

    def axes(self) -> list[str]:
        """The names that --dim takes."""
        names = list(self.named_axes)
        for x, path in self.input_tensors().items():
            names += [name for name, _ in _axes(x, path)]
        return list(dict.fromkeys(names))

    def bytes_at(self, row: ModelRow) -> int:
        """The size of its weights and inputs, once it is resized."""
        shapes = self._new_shapes(row)
        return sum(prod(shapes.get(x, x.shape)) * x.element_size() for x in self.tensors())

    def _new_shapes(self, row: ModelRow) -> dict[torch.Tensor, list[int]]:
        """The batch is axis 0 of the first input, and of each other that is as long there."""
        paths = self.input_tensors()
        shapes = {x: list(x.shape) for x in paths if x.dim()}
        if row.batch:
            if not shapes:
                raise Misuse("--batch needs an input that is a tensor")
            example_batch = len(next(iter(shapes)))
            for shape in shapes.values():
                if shape[0] == example_batch:
                    shape[0] = row.batch
        dims = dict(row.dims)
        for x, shape in shapes.items():
            for name, axis in _axes(x, paths[x]):
                shape[axis] = dims.get(name, shape[axis])
        return {x: shape for x, shape in shapes.items() if shape != list(x.shape)}

    def warnings(self, row: ModelRow) -> list[str]:
        """What a reader must know to understand the row. Call this before `fit`."""
        warnings = [self.remark] if self.remark else []
        lengths = {dotted(path): len(x) for x, path in self.input_tensors().items() if x.dim()}
        if row.batch and any(length != 1 for length in lengths.values()):
            example_batch = next(iter(lengths.values()))
            resized = [name for name, length in lengths.items() if length == example_batch]
            warnings.append(
                f"--batch sets axis 0 of {', '.join(resized)}, which was {example_batch}. If the "
                f"batch is on another axis, name that instead, as in --dim {resized[0]}:1=N."
            )
        return warnings

    def _resize(self, row: ModelRow) -> None:
        """Repeats or cuts the example inputs, in whatever holds them."""
        if not (shapes := self._new_shapes(row)):
            return
        for path, value, _ in reachable(self.inputs()):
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
            for axis, (old, new) in enumerate(zip(x.shape, shape, strict=True)):
                if new != old:
                    data = data[(slice(None),) * axis + (torch.arange(new) % old,)]
            x.data = data

    def set_mode(self, *, training: bool) -> None:
        for module in reversed(self.modules()):  # a parent has the last word
            try:
                module.train(training)
            except NotImplementedError:  # an exported program keeps the mode of its export
                module.training = training

    def fit(self, row: ModelRow, device: str = "cpu", *, nhwc: bool = False) -> list[str]:
        """Gives it the row's sizes, dtype and mode, and the target's device and layout.

        Returns the footnotes on that.
        """
        self._resize(row)
        self.set_mode(training=row.backward)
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

    def share_values(self, file: str) -> list[torch.Tensor]:
        """The first process saves its tensors, and the others take them: seeds do not reach every
        generator, and releases initialise differently. Returns the tensors that the file lacks.
        """
        tensors = {f"{dotted(path)} {list(x.shape)}": x for x, path in self.tensors().items()}
        if not os.path.exists(file):
            values: dict[str, Any] = {key: as_array(x) for key, x in tensors.items()}
            np.savez(file, **values)
            return []
        with np.load(file, allow_pickle=False) as saved:
            for key in tensors.keys() & saved.keys():
                with suppress(RuntimeError):  # a broadcast view cannot be written to
                    tensors[key].data.copy_(torch.from_numpy(saved[key]))
            return [x for key, x in tensors.items() if key not in saved]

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
        for axis in range(tensor.dim()):
            yield f"{dotted(path[:length])}:{axis}", axis

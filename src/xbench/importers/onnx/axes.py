"""The axes of an ONNX model's inputs, and the sizes that --batch and --dim give them."""

import re
import shlex
from collections.abc import Mapping

import onnx

from xbench.errors import UsageError
from xbench.ops.case import by
from xbench.plan.sweeps import Shape

BATCH_NAME = re.compile(r"batch[_ ]?(size|dim)?", re.I)


class InputAxes:
    """The inputs of a graph that are data. Each axis is a size, or the name that --dim takes."""

    def __init__(self, graph: onnx.GraphProto, model_name: str) -> None:
        self._model_name = model_name
        weights = {tensor.name for tensor in graph.initializer}
        self.by_input = {
            value.name: _axes(value)
            for value in graph.input
            if value.name not in weights and value.type.tensor_type.HasField("shape")
        }
        every = [axis for axes in self.by_input.values() for axis in axes]
        self.free = list(dict.fromkeys(axis for axis in every if isinstance(axis, str)))
        self._leading = {name: axes[0] for name, axes in self.by_input.items() if axes}
        called_batch = [axis for axis in self.free if BATCH_NAME.fullmatch(axis)]
        # Where no axis is called so, the batch is any that only comes first. A first axis with no
        # name is the batch in either case.
        self.batch = list(called_batch)
        later = {axis for axes in self.by_input.values() for axis in axes[1:]}
        for name, axis in self._leading.items():
            only_comes_first = isinstance(axis, str) and axis not in later
            if only_comes_first and (not called_batch or axis == _unnamed(name, 0)):
                self.batch.append(str(axis))
        first = next(iter(self._leading.values()), 1)
        self.fixed_batch = first if isinstance(first, int) and not called_batch else None

    def sizes(self, batch: int | None, dims: Mapping[str, int]) -> dict[str, int]:
        """The size of each free axis, by its name."""
        sizes = dict.fromkeys(self.batch, batch or self.fixed_batch or 1) | dict(dims)
        if unset := [name for name in self.free if name not in sizes]:
            options = " ".join(f"--dim {shlex.quote(name)}=N" for name in unset)
            raise UsageError(
                f"{self._model_name}: an input has an axis of no fixed size. Set it with {options}"
            )
        return {name: sizes[name] for name in self.free}

    def shapes(self, batch: int | None, dims: Mapping[str, int]) -> dict[str, Shape]:
        """Each input's shape. `batch` replaces a fixed batch too, which a runtime would refuse."""
        sizes = self.sizes(batch, dims)
        shapes = {}
        for name, axes in self.by_input.items():
            shape = [axis if isinstance(axis, int) else sizes[axis] for axis in axes]
            if batch and axes and axes[0] == self.fixed_batch:
                shape[0] = batch
            shapes[name] = tuple(shape)
        return shapes

    def notices(self, batch: int | None, dims: Mapping[str, int]) -> list[str]:
        """What was assumed about the batch."""
        if batch and self.fixed_batch and self._leading:
            name = next(iter(self._leading))
            return [
                f"--batch sets axis 0 of {name} ({by(self.shapes(None, dims)[name])}). If the "
                "batch is on another axis, export the model with that axis dynamic."
            ]
        unset = [name for name in self.batch if name not in dims]
        if batch or self.fixed_batch or not unset:
            return []
        return [f"The batch ({unset[0]}) is dynamic, and is taken as 1; set it with --batch."]


def _axes(value: onnx.ValueInfoProto) -> list[int | str]:
    axes: list[int | str] = []
    for position, dim in enumerate(value.type.tensor_type.shape.dim):
        if dim.dim_value > 0:
            axes.append(int(dim.dim_value))
        elif re.fullmatch(r"[^,=?]+", str(dim.dim_param)):  # a name that --dim can take
            axes.append(str(dim.dim_param))
        else:
            axes.append(_unnamed(value.name, position))
    return axes


def _unnamed(tensor: str, position: int) -> str:
    return f"{tensor}:{position}"

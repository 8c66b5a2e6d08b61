"""Open an ONNX model, and fix the shapes of its inputs from --batch and --dim."""

import os
import re
import shlex
from collections.abc import Mapping
from math import prod

import onnx

from xbench.errors import UsageError
from xbench.ops.case import by

MOST_BYTES = 2**31  # protobuf's own limit
SMALL = 64  # elements; a larger constant is a weight, and never a shape
BATCH_NAME = re.compile(r"batch[_ ]?(size|dim)?", re.I)


def load(path: str, name: str) -> onnx.ModelProto:
    """The graph without the values of its weights. No external file is read."""
    try:
        if os.path.getsize(path) > MOST_BYTES:
            raise UsageError(
                f"{name} is over 2 GB, which no ONNX model is. Larger weights go in external files"
            )
        model = onnx.load(path, format="protobuf", load_external_data=False)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"cannot read {name}: {error.strerror}") from None
    except MemoryError:
        raise UsageError(f"cannot read {name}: it does not fit in memory") from None
    except Exception:  # protobuf's errors depend on which of its implementations is installed
        model = onnx.ModelProto()
    if not model.HasField("graph"):
        raise UsageError(f"{name} is not a valid ONNX model; export it again")
    for tensor in model.graph.initializer:
        if prod(tensor.dims) > SMALL:
            tensor.ClearField("raw_data")
    return model


class InputAxes:
    """The inputs of a graph that are data. Each axis is a size, or the name that --dim takes."""

    def __init__(self, graph: onnx.GraphProto, model_name: str) -> None:
        self._model_name = model_name
        weights = {tensor.name for tensor in graph.initializer}
        self.axes = {
            value.name: [_axis(value.name, *x) for x in enumerate(value.type.tensor_type.shape.dim)]
            for value in graph.input
            if value.name not in weights and value.type.tensor_type.HasField("shape")
        }
        every = [axis for axes in self.axes.values() for axis in axes]
        self.free = list(dict.fromkeys(axis for axis in every if isinstance(axis, str)))
        self._leading = {name: axes[0] for name, axes in self.axes.items() if axes}
        # The batch is the axis that is called so. Failing that, it is any that only comes first.
        self.batch = [name for name in self.free if BATCH_NAME.fullmatch(name)]
        later = {axis for axes in self.axes.values() for axis in axes[1:]}
        self.batch += [
            axis
            for name, axis in self._leading.items()
            if isinstance(axis, str)
            and axis not in later
            and (not self.batch or axis == f"{name}:0")
        ]
        first = next(iter(self._leading.values()), 1)
        is_named = any(map(BATCH_NAME.fullmatch, self.batch))
        self.fixed_batch = first if isinstance(first, int) and not is_named else None

    def sizes(self, batch: int | None, dims: Mapping[str, int]) -> dict[str, int]:
        """The size of each free axis, by its name."""
        sizes = dict.fromkeys(self.batch, batch or self.fixed_batch or 1) | dict(dims)
        if unset := [name for name in self.free if name not in sizes]:
            options = " ".join(f"--dim {shlex.quote(name)}=N" for name in unset)
            raise UsageError(
                f"{self._model_name}: an input has an axis of no fixed size. Set it with {options}"
            )
        return {name: sizes[name] for name in self.free}

    def shapes(self, batch: int | None, dims: Mapping[str, int]) -> dict[str, tuple[int, ...]]:
        """Each input's shape. `batch` replaces a fixed batch too, which a runtime would refuse."""
        sizes, shapes = self.sizes(batch, dims), {}
        for name, axes in self.axes.items():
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


def _axis(tensor: str, position: int, dim: onnx.TensorShapeProto.Dimension) -> int | str:
    if dim.dim_value > 0:
        return int(dim.dim_value)
    can_be_typed = re.fullmatch(r"[^,=?]+", str(dim.dim_param))
    return str(dim.dim_param) if can_be_typed else f"{tensor}:{position}"

"""An ONNX file that a runtime will run whole, and the inputs that it is to be fed."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from math import prod

from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from xbench.errors import UsageError
from xbench.importers.onnx.axes import InputAxes
from xbench.importers.onnx.file import checked_external_files, every, load
from xbench.ops.case import by
from xbench.ops.dtypes import EVERY_DTYPE, is_float
from xbench.plan.inputs import parse_inputs
from xbench.plan.sweeps import Shape
from xbench.protocol.inputs import DRAWN_AS, Input

QUANTISED = re.compile(r"[Qq]uant|^Q[A-Z]|Integer|NBits|Bnb4")
LENGTH = re.compile(r"(?<![a-z])(seq)?len(s|gths?)?$", re.I)
# So few floats are likely to steer the work, as a speed does, and a random one may leave none.
MOST_CONTROLS = 8
KEEP_VALUES = ("Cast", "DequantizeLinear", "Identity", "Flatten", "Reshape", "Squeeze", "Unsqueeze")
# For free axes that are left unset. Some text encoders have no more than 64 positions.
USUAL_SIZES = dict.fromkeys(("sequence_length", "sequence", "seq_length", "seq_len", "seq"), 64)
USUAL_SIZES |= {"height": 224, "width": 224, "num_channels": 3, "channels": 3}


class OnnxFile:
    def __init__(self, path: str, name: str) -> None:
        model = load(path, name)
        self.name = name
        self.path = path
        self.axes = InputAxes(model.graph, name)
        self.files = [path, *checked_external_files(model, path, name)]
        self.bytes = sum(map(os.path.getsize, self.files))
        tensors = list(every(TensorProto, model))
        nodes = list(every(NodeProto, model))
        weights = {tensor.name: tuple(tensor.dims) for tensor in tensors if tensor.name}
        fed = [value for value in model.graph.input if value.name not in weights]
        self.input_dtypes = {value.name: self._dtype(value) for value in fed}
        stored = {_dtype_name(tensor.data_type) for tensor in tensors if prod(tensor.dims) > 1}
        self.dtypes = sorted(filter(is_float, stored | set(self.input_dtypes.values())))
        if any(QUANTISED.search(str(node.op_type)) for node in nodes):
            self.dtypes.append("int8")
        self.table_rows = _table_rows(nodes, weights)
        self.notices: list[str] = []  # on what `feeds` has assumed
        self._non_batch = [axis for axis in self.axes.free if axis not in self.axes.batch]

    def _dtype(self, value: ValueInfoProto) -> str:
        dtype = _dtype_name(value.type.tensor_type.elem_type)
        if dtype not in (*EVERY_DTYPE, *DRAWN_AS) or dtype == "bfloat16":
            kind = dtype or str(value.type.WhichOneof("value")).removesuffix("_type")
            raise UsageError(f"{self.name}: xbench cannot feed its input {value.name}, a {kind}")
        return dtype

    def feeds(
        self, batch: int | None, dims: Mapping[str, int], texts: Sequence[str]
    ) -> list[Input]:
        """`texts` are the --input options. --batch and --dim win over the shapes in them."""
        drawn = {name: DRAWN_AS.get(dtype, dtype) for name, dtype in self.input_dtypes.items()}
        typed = parse_inputs(texts, {"batch": batch or 1, **dims}, drawn)
        given = {tensor.name: self._with_every_axis(tensor) for tensor in typed}
        sizes: dict[str, int] = {}
        for name, tensor in given.items():
            sizes |= self._free_sizes(tensor, drawn[name])
        if batch:
            self._check_batch(batch)
            sizes = {axis: size for axis, size in sizes.items() if axis not in self.axes.batch}
        sizes |= dims
        self._add_usual_sizes(sizes)
        shapes = {name: tensor.shape for name, tensor in given.items()}
        shapes |= self.axes.shapes(batch, sizes)
        feeds = []
        for name, dtype in self.input_dtypes.items():
            if name not in shapes:
                raise UsageError(
                    f"{self.name} gives no shape for an input. Set it with --input {name}=SHAPE"
                )
            feed = Input(name, shapes[name], dtype)
            if name in given:
                feed = replace(feed, bounds=given[name].bounds, literal=given[name].literal)
            feeds.append(replace(feed, bounds=feed.bounds or self._bounds(feed, sizes)))
        return feeds

    def _with_every_axis(self, given: Input) -> Input:
        """Values need no brackets for the leading axes, which have a length of 1."""
        missing = len(self.axes.by_input.get(given.name, ())) - len(given.shape)
        return replace(given, shape=(1,) * missing + given.shape) if given.literal else given

    def _free_sizes(self, given: Input, dtype: str) -> dict[str, int]:
        """The sizes that an --input gives the free axes. Its other axes must be the model's."""
        axes = self.axes.by_input.get(given.name, given.shape) or [1]
        pairs = list(zip(axes, given.shape, strict=False))
        fits = all(isinstance(axis, str) or axis == size for axis, size in pairs)
        if given.dtype != dtype or len(axes) != len(given.shape) or not fits:
            raise UsageError(
                f"--input {given.name}={by(given.shape)}:{given.dtype}: "
                f"{self.name} takes {'x'.join(map(str, axes))}:{dtype}"
            )
        return {axis: size for axis, size in pairs if isinstance(axis, str)}

    def _check_batch(self, batch: int) -> None:
        only_batch = self.axes.fixed_batch or (None if self.axes.batch else 1)
        if only_batch and batch != only_batch:
            raise UsageError(
                f"--batch {batch}: {self.name} has no free batch axis, and runs as it stands. "
                "Export it with a dynamic batch, or at this one"
            )

    def _add_usual_sizes(self, sizes: dict[str, int]) -> None:
        if not all(axis in USUAL_SIZES for axis in self._non_batch):
            return  # another axis, such as a cache's length, may have to fit them
        for axis in self._non_batch:
            if axis not in sizes:
                sizes[axis] = USUAL_SIZES[axis]
                self.notices.append(
                    f"{axis} is taken as {sizes[axis]}; set it with --dim {axis}=N."
                )

    def _bounds(self, feed: Input, sizes: Mapping[str, int]) -> tuple[int, int] | None:
        """Tokens span their table. 1 is valid as a mask, a count, another index or a scale."""
        is_vector = len(feed.shape) < 2
        if is_float(feed.dtype):
            if prod(feed.shape) <= (MOST_CONTROLS if is_vector else 1):
                return 1, 1
        elif is_vector and LENGTH.search(feed.name) and not feed.literal:
            length = self._length(feed, sizes)
            return length, length
        is_mask = "mask" in feed.name.lower()
        if feed.name in self.table_rows and feed.dtype in ("int32", "int64") and not is_mask:
            return 0, self.table_rows[feed.name] - 1
        return (1, 1) if is_mask or feed.dtype in ("bool", "int32", "int64", *DRAWN_AS) else None

    def _length(self, feed: Input, sizes: Mapping[str, int]) -> int:
        """A model skips what lies past a length, so it should span its sequence."""
        if len(self._non_batch) == 1:
            return sizes[self._non_batch[0]]
        option = f"--input {feed.name}={by(feed.shape) or 1}:N..N"
        self.notices.append(
            f"{feed.name} is taken as 1, which may skip work; set it with {option}."
        )
        return 1


def share_vocabulary(files: list[OnnxFile]) -> None:
    """Has the files draw the same tokens, from the shortest of their tables."""
    for name in {name for file in files for name in file.table_rows}:
        least = min(file.table_rows[name] for file in files if name in file.table_rows)
        for file in files:
            file.table_rows[name] = least


def _table_rows(nodes: list[NodeProto], weights: Mapping[str, Shape]) -> dict[str, int]:
    """For each tensor that indexes an embedding table, the rows of the shortest."""
    origin: dict[str, str] = {}  # the tensor whose values each cast or view holds
    rows: dict[str, int] = {}
    for node in nodes:
        read = [origin.get(name, name) for name in node.input]
        if node.op_type in KEEP_VALUES and read and node.output:
            origin[node.output[0]] = read[0]
        elif node.op_type == "Gather" and len(read) > 1 and weights.get(read[0]):
            table, indices = weights[read[0]], read[1]
            is_on_another_axis = any(attribute.i for attribute in node.attribute)
            count = min(table) if is_on_another_axis else table[0]
            rows[indices] = max(1, min(count, rows.get(indices, count)))
    return rows


def _dtype_name(element_type: int) -> str:
    known = element_type in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_np_dtype(element_type).name if known else ""

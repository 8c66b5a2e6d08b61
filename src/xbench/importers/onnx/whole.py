"""An ONNX file that a runtime will load as it stands: is that safe, and what is it to be fed?"""

import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from onnx import NodeProto, TensorProto, helper

from xbench.errors import UsageError
from xbench.importers.onnx.axes import InputAxes, load
from xbench.ops.case import by
from xbench.ops.dtypes import EVERY_DTYPE, is_float
from xbench.plan.inputs import parse_inputs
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
        self.name, self.path, self.axes = name, path, InputAxes(model.graph, name)
        parts = list(_messages(model))
        tensors = [part for part in parts if isinstance(part, TensorProto)]
        nodes = [part for part in parts if isinstance(part, NodeProto)]
        self.files = [path, *sorted(set(map(self._beside, _locations(tensors))))]
        self.bytes = sum(map(os.path.getsize, self.files))
        weights = {x.name: tuple(x.dims) for x in tensors if x.name}
        fed = [value for value in model.graph.input if value.name not in weights]
        self.input_dtypes = {value.name: self._dtype(value) for value in fed}
        held = {_dtype_name(x.data_type) for x in tensors if prod(x.dims) > 1}
        self.dtypes = sorted(filter(is_float, held | set(self.input_dtypes.values())))
        if any(QUANTISED.search(str(node.op_type)) for node in nodes):
            self.dtypes.append("int8")
        self.table_rows = _table_rows(nodes, weights)
        # Any other axis, such as a cache's length, may have to fit these.
        self._free = free = [axis for axis in self.axes.free if axis not in self.axes.batch]
        self._usual = {x: USUAL_SIZES[x] for x in free} if set(free) <= set(USUAL_SIZES) else {}
        self.notices: list[str] = []  # on what `feeds` has assumed

    def _beside(self, location: str) -> str:
        """A model that is a link, as in Hugging Face's cache, has both folders for its own."""
        folder = os.path.dirname(self.path)
        homes = os.path.realpath(folder), os.path.dirname(os.path.realpath(self.path))
        plain = isinstance(location, str) and not re.search(r"^/|(^|/)\.\.(/|$)|[\\\0]", location)
        file = os.path.realpath(os.path.join(folder, location)) if plain else ""
        if not any(file.startswith(os.path.join(home, "")) for home in homes):
            raise UsageError(
                f"{self.name} keeps weights in {location!r}, which leads out of its own folder. "
                "xbench reads no such file; save the model with its data beside it"
            )
        if not os.path.isfile(file):
            raise UsageError(f"{self.name} keeps weights in {location!r}, which is not beside it")
        return file

    def _dtype(self, value: Any) -> str:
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
        given = {x.name: self._with_every_axis(x) for x in typed}
        sizes = {axis: n for x in given.values() for axis, n in self._free_sizes(x, drawn[x.name])}
        sizes = {axis: n for axis, n in sizes.items() if not (batch and axis in self.axes.batch)}
        only_batch = self.axes.fixed_batch or (None if self.axes.batch else 1)
        if batch and only_batch and batch != only_batch:
            raise UsageError(
                f"--batch {batch}: {self.name} has no free batch axis, and runs as it stands. "
                "Export it with a dynamic batch, or at this one"
            )
        shapes = {name: x.shape for name, x in given.items()}
        sizes |= dims
        usual = {axis: n for axis, n in self._usual.items() if axis not in sizes}
        self.notices += [f"{x} is taken as {n}; set it with --dim {x}=N." for x, n in usual.items()]
        sizes |= usual
        shapes |= self.axes.shapes(batch, sizes)
        if unknown := [name for name in drawn if name not in shapes]:
            raise UsageError(
                f"{self.name} gives no shape for an input. Set it with --input {unknown[0]}=SHAPE"
            )
        ranges = {name: x.bounds for name, x in given.items()}
        chosen = {name for name, x in given.items() if x.bounds or x.literal}
        for name in filter(LENGTH.search, drawn):
            if name not in chosen and not is_float(drawn[name]) and len(shapes[name]) < 2:
                ranges[name] = self._length(name, shapes[name], sizes)
        return [
            Input(
                name,
                shapes[name],
                dtype,
                ranges.get(name) or self._range(name, shapes[name], dtype),
                given[name].literal if name in given else (),
            )
            for name, dtype in self.input_dtypes.items()
        ]

    def _with_every_axis(self, given: Input) -> Input:
        """Values need no brackets for the leading axes, which have a length of 1."""
        missing = len(self.axes.axes.get(given.name, ())) - len(given.shape)
        return replace(given, shape=(1,) * missing + given.shape) if given.literal else given

    def _free_sizes(self, given: Input, dtype: str) -> Iterator[tuple[str, int]]:
        axes = self.axes.axes.get(given.name, given.shape) or [1]
        pairs = list(zip(axes, given.shape, strict=False))
        fits = len(axes) == len(given.shape) and all(isinstance(a, str) or a == n for a, n in pairs)
        if given.dtype != dtype or not fits:
            typed, wanted = f"{by(given.shape)}:{given.dtype}", "x".join(map(str, axes))
            raise UsageError(f"--input {given.name}={typed}: {self.name} takes {wanted}:{dtype}")
        return ((axis, n) for axis, n in pairs if isinstance(axis, str))

    def _length(
        self, name: str, shape: tuple[int, ...], sizes: Mapping[str, int]
    ) -> tuple[int, int]:
        """A model skips what lies past a length, so it should span its sequence."""
        if len(self._free) == 1:
            return sizes[self._free[0]], sizes[self._free[0]]
        option = f"--input {name}={by(shape) or 1}:N..N"
        self.notices.append(f"{name} is taken as 1, which may skip work; set it with {option}.")
        return 1, 1

    def _range(self, name: str, shape: tuple[int, ...], dtype: str) -> tuple[int, int] | None:
        """Tokens span their table. 1 is valid as a mask, a count, another index or a scale."""
        if is_float(dtype) and prod(shape) <= (MOST_CONTROLS if len(shape) < 2 else 1):
            return 1, 1
        is_mask = "mask" in name.lower()
        if name in self.table_rows and dtype in ("int32", "int64") and not is_mask:
            return 0, self.table_rows[name] - 1
        return (1, 1) if is_mask or dtype in ("bool", "int32", "int64", *DRAWN_AS) else None


def share_vocabulary(files: list[OnnxFile]) -> None:
    """Has the files draw the same tokens, from the shortest of their tables."""
    for name in {name for file in files for name in file.table_rows}:
        least = min(file.table_rows[name] for file in files if name in file.table_rows)
        for file in files:
            file.table_rows[name] = least


def external_files(path: str, name: str) -> list[str]:
    """Those in which it says that it keeps weights. They need not exist."""
    tensors = [part for part in _messages(load(path, name)) if isinstance(part, TensorProto)]
    return [os.path.join(os.path.dirname(path), str(x)) for x in _locations(tensors)]


def _locations(tensors: list[TensorProto]) -> set[str]:
    return {entry.value for x in tensors for entry in x.external_data if entry.key == "location"}


def _table_rows(nodes: list[NodeProto], weights: Mapping[str, tuple[int, ...]]) -> dict[str, int]:
    """For each tensor that indexes an embedding table, the rows of the shortest."""
    origin: dict[str, str] = {}
    rows: dict[str, int] = {}
    for node in nodes:
        read = [origin.get(name, name) for name in node.input]
        if node.op_type in KEEP_VALUES and read and node.output:
            origin[node.output[0]] = read[0]
        elif node.op_type == "Gather" and read[1:] and (table := weights.get(read[0])):
            count = min(table) if any(axis.i for axis in node.attribute) else table[0]
            rows[read[1]] = max(1, min(count, rows.get(read[1], count)))
    return rows


def _messages(message: Any) -> Iterator[Any]:
    """Itself and all within it: a tensor may lie in an attribute, a subgraph or a function."""
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for part in [value] if hasattr(value, "ListFields") else value:
                yield from _messages(part)


def _dtype_name(element_type: int) -> str:
    known = element_type in helper.get_all_tensor_dtypes()
    return helper.tensor_dtype_to_np_dtype(element_type).name if known else ""

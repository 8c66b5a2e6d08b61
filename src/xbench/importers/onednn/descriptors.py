"""One descriptor: mb1ic4oc8ih10kh3ph1 for a convolution or a pool, 8x16:16x32 for a product."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from math import prod

from xbench.importers.layer_work import LayerWork, LeftOut, convolution, linear, matmul, pool
from xbench.ops.dtypes import ALIASES
from xbench.plan.sliding import Axis
from xbench.plan.sweeps import Shape

KEY = r"(?:g|mb|ic|oc|[ioksdp][dhw]|[mnk])"
FIELD = re.compile(rf"({KEY})(-?[0-9]{{1,12}})_*", re.I)
DIMS = r"[0-9]{1,12}(?:x[0-9]{1,12})+"
PRODUCT = re.compile(rf"({DIMS}):({DIMS})(?::{DIMS})?_*")
DESCRIPTOR = re.compile(rf"(?:{KEY}[0-9]+_*){{3}}|ic[0-9]+_*oc[0-9]|{DIMS}:[0-9]+x", re.I)
DRIVERS = {"conv": "convolution", "pool": "pooling", "matmul": "matmul", "ip": "inner product"}
FLOATS = ("f64", "f32", "f16", "bf16")
COUNTING_PADDING = ("avg_p", "avg_include_padding")
POOLING_ALGORITHMS = ("max", "avg", "avg_np", "avg_exclude_padding", *COUNTING_PADDING)


class Malformed(ValueError):
    """A descriptor that oneDNN would refuse too. `offset` is where in it the fault lies."""

    def __init__(self, reason: str, offset: int = 0) -> None:
        super().__init__(reason)
        self.offset = offset


@dataclass(frozen=True)
class Descriptor:
    fields: dict[str, int]
    operands: tuple[Shape, ...]  # a product's
    rest: str  # what follows, such as a name

    @classmethod
    def parse(cls, text: str) -> Descriptor:
        if product := PRODUCT.match(text):
            shapes = tuple(tuple(map(int, dims.split("x"))) for dims in product.groups())
            return cls({}, shapes, text[product.end() :])
        fields: dict[str, int] = {}
        position = 0
        while match := FIELD.match(text, position):
            key = match[1].lower()
            if key == "n" and ("n" in fields or "ic" in fields):  # a name that is a number
                break
            fields[key] = int(match[2])
            position = match.end()
        return cls(fields, (), text[position:])

    def driver(self) -> str:
        """The benchdnn driver that takes such a descriptor."""
        if self.operands or "m" in self.fields:
            return "matmul"
        if set(self.fields) <= {"mb", "ic", "oc"}:
            return "ip"
        return "conv" if {"oc", "g"} & set(self.fields) else "pool"

    def work(self, driver: str, algorithm: str, *, bias: bool, transposed: bool) -> LayerWork:
        """`algorithm` is for a pool, and `transposed` for a matmul's second operand."""
        if driver == "matmul":
            return self._product(bias=bias, transposed=transposed)
        if driver == "pool":
            return self._pool(algorithm)
        channels, outputs = self._needed("ic", "oc")
        if driver == "ip":
            features = channels * prod(fields.get("i", 1) for fields in self._fields_by_axis())
            return linear((self._batch, features), outputs, bias=bias)
        sizes = {"channels": channels, "out_channels": outputs, "groups": self.fields.get("g", 1)}
        return convolution(self._axes(), batch=self._batch, bias=bias, **sizes)

    @property
    def _batch(self) -> int:
        return self.fields.get("mb", 2)

    def _pool(self, algorithm: str) -> LayerWork:
        [channels] = self._needed("ic")
        axes = self._axes()
        name = algorithm.removeprefix("pooling_")
        if name not in POOLING_ALGORITHMS:
            raise LeftOut(algorithm)
        op = "max" if name == "max" else "avg"
        counts = name in COUNTING_PADDING
        return pool(axes, op, counts_padding=counts, batch=self._batch, channels=channels)

    def _product(self, *, bias: bool, transposed: bool) -> LayerWork:
        if self.operands:
            first, second = self.operands
        else:  # the form before oneDNN 2.0
            m, n, k = self._needed("m", "n", "k")
            batch = self.fields.get("mb", 1)
            first, second = (batch, m, k), (batch, k, n)
        if first[-1] != second[-2] or len(first) != len(second):
            raise Malformed("the two shapes do not multiply; write MxK:KxN")
        if 0 in first + second:
            raise LeftOut("empty")
        work = matmul(first, second, transposed=transposed)
        if bias and work.given["batch"] > 1:
            raise LeftOut("batched, with a bias")
        return linear(first, second[-1], bias=True) if bias else work

    def _needed(self, *keys: str) -> list[int]:
        """The values of these fields, once every field has been checked."""
        for key in keys:
            if key not in self.fields:
                raise Malformed(f"'{key}' is missing")
        for key, value in self.fields.items():
            if value == 0 and key in ("mb", "ic", "oc", "m", "n", "k", "id", "ih", "iw"):
                raise LeftOut("empty")
            least = 0 if key[0] in "do" else 1  # a dilation or an output may be 0
            if value < least and key[0] != "p":  # a padding may be negative
                raise Malformed(f"'{key}{value}' is too small")
        return [self.fields[key] for key in keys]

    def _fields_by_axis(self) -> list[dict[str, int]]:
        """A depth alone describes a cube, a height alone a square, and a width alone a line."""
        by_axis: dict[str, dict[str, int]] = defaultdict(dict)
        for key, value in self.fields.items():
            by_axis[key[1:]][key[0]] = value  # 'kh' is the k of the axis h
        depth, height, width = by_axis["d"], by_axis["h"], by_axis["w"]
        if "i" in depth and not (height or width):
            return [depth] * 3
        is_flat = depth.get("i", 1) == depth.get("k", 1) == 1
        plane = [height, width or height] if height else [width]
        return plane if is_flat else [depth, *plane]

    def _axes(self) -> list[Axis]:
        axes = self._fields_by_axis()
        return list(map(_axis, axes, "dhw"[-len(axes) :]))


def _axis(fields: dict[str, int], letter: str) -> Axis:
    for key in "ik":
        if key not in fields:
            raise Malformed(f"'{key}{letter}' is missing")
    dilation = fields.get("d", 0) + 1  # oneDNN counts a kernel's gaps
    output = fields.get("o")
    padding = fields.get("p", None if output else 0)
    axis = Axis.inferred(fields["i"], fields["k"], fields.get("s", 1), dilation, padding, output)
    if axis.output < 1:
        raise Malformed(f"'k{letter}{axis.kernel}' is larger than the padded input")
    return axis


def one_dtype(names: list[str]) -> str:
    """The dtype of a problem whose tensors have these types."""
    if not set(names) <= set(FLOATS):
        raise LeftOut("quantised")
    if len(set(names)) > 1:
        raise LeftOut("of mixed dtypes")
    return ALIASES[names[0]]

"""One descriptor: mb1ic4oc8ih10kh3ph1 for a convolution or a pool, 8x16:16x32 for a product."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass
from math import prod

from xbench.importers import torch_calls
from xbench.importers.collector import LayerWork, LeftOut
from xbench.ops.dtypes import ALIASES
from xbench.plan.overrides import Shape

KEY = r"(?:g|mb|ic|oc|[ioksdp][dhw]|[mnk])"
FIELD = re.compile(rf"({KEY})(-?[0-9]{{1,12}})_*", re.I)
DIMS = r"[0-9]{1,12}(?:x[0-9]{1,12})+"
PRODUCT = re.compile(rf"({DIMS}):({DIMS})(?::{DIMS})?_*")
DESCRIPTOR = re.compile(rf"(?:{KEY}[0-9]+_*){{3}}|ic[0-9]+_*oc[0-9]|{DIMS}:[0-9]+x", re.I)
DRIVERS = {"conv": "convolution", "pool": "pooling", "matmul": "matmul", "ip": "inner product"}
FLOATS = ("f64", "f32", "f16", "bf16")
POOLS = {
    "max": ("max", True),
    **dict.fromkeys(("avg_p", "avg_include_padding"), ("avg", True)),
    **dict.fromkeys(("avg_np", "avg_exclude_padding", "avg"), ("avg", False)),
}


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
        at = 0
        while match := FIELD.match(text, at):
            key = match[1].lower()
            if key == "n" and ("n" in fields or "ic" in fields):  # a name that is a number
                break
            fields[key], at = int(match[2]), match.end()
        return cls(fields, (), text[at:])

    def driver(self) -> str:
        """The benchdnn driver that takes such a descriptor."""
        if self.operands or "m" in self.fields:
            return "matmul"
        if set(self.fields) <= {"mb", "ic", "oc"}:
            return "ip"
        return "conv" if {"oc", "g"} & set(self.fields) else "pool"

    def read(self, driver: str, bias: bool, algorithm: str, transposed: bool) -> LayerWork:
        batch = self.fields.get("mb", 2)
        if driver == "matmul":
            return self._product(bias, transposed)
        if driver == "pool":
            [channels], window = self._needed("ic"), self._window()
            if (name := algorithm.removeprefix("pooling_")) not in POOLS:
                raise LeftOut(algorithm)
            return torch_calls.pool(window, *POOLS[name], batch=batch, channels=channels)
        channels, outputs = self._needed("ic", "oc")
        if driver == "ip":
            features = channels * prod(axis.get("i", 1) for axis in self._axes())
            return torch_calls.linear((batch, features), outputs, bias)
        sizes = {"channels": channels, "out_channels": outputs, "groups": self.fields.get("g", 1)}
        return torch_calls.convolution(self._window(), batch=batch, bias=bias, **sizes)

    def _product(self, bias: bool, transposed: bool) -> LayerWork:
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
        found = torch_calls.matmul(first, second, transposed)
        if bias and found.given["batch"] > 1:
            raise LeftOut("batched, with a bias")
        return torch_calls.linear(first, second[-1], bias) if bias else found

    def _needed(self, *keys: str) -> list[int]:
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

    def _axes(self) -> list[dict[str, int]]:
        """A depth alone describes a cube, a height alone a square, and a width alone a line."""
        by_axis: dict[str, dict[str, int]] = defaultdict(dict)
        for key, value in self.fields.items():
            by_axis[key[1:]][key[0]] = value  # 'kh' is the k of the axis h
        depth, height, width = by_axis["d"], by_axis["h"], by_axis["w"]
        if "i" in depth and not (height or width):
            return [depth] * 3
        flat = depth.get("i", 1) == depth.get("k", 1) == 1
        plane = [height, width or height] if height else [width]
        return plane if flat else [depth, *plane]

    def _window(self) -> list[torch_calls.Axis]:
        axes = self._axes()
        return list(map(_axis, axes, "dhw"[-len(axes) :]))


def _axis(fields: dict[str, int], letter: str) -> torch_calls.Axis:
    for key in "ik":
        if key not in fields:
            raise Malformed(f"'{key}{letter}' is missing")
    dilation, output = fields.get("d", 0) + 1, fields.get("o")  # oneDNN counts a kernel's gaps
    before = fields.get("p", None if output else 0)
    axis = torch_calls.axis(fields["i"], fields["k"], fields.get("s", 1), dilation, before, output)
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

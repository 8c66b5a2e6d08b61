"""Elementwise ops on one or two operands, with broadcasting and mixed dtypes."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import zip_longest
from math import erf, isqrt, sqrt
from typing import Any

import numpy as np
from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.base import Operator
from xbench.ops.case import DEPTH, DTYPE, Case, Impossible, Param, Spec, by, per_axis
from xbench.ops.dtypes import DTYPES, EPSILON, HALVES, is_float, promote
from xbench.ops.values import Array, Positions

ALPHA = 3  # add-alpha is x + ALPHA * y
SCALAR = 1  # add-scalar is x + SCALAR

DEFINITIONS: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "eq": np.equal,
    "gt": np.greater,
    "relu": lambda x: np.maximum(x, 0),
    "gelu": lambda x: x * (1 + np.vectorize(erf)(x / sqrt(2))) / 2,
    "add-inplace": np.add,
    "add-alpha": lambda x, y: x + ALPHA * y,
    "add-scalar": lambda x: x + SCALAR,
}
UNARY = ("relu", "gelu", "add-scalar")
COMPARISONS = ("eq", "gt")

# gelu halves a small value, and float16 has 14 halvings below 1 before it turns subnormal.
GELU_CHAIN = 8

# The three ways to give the operands' shapes. The first applies when none is given.
SHAPE_FORMS = (("batch", "channels", "resolution"), ("size", "broadcast"), ("shape", "other_shape"))


def compute_dtype(case: Case) -> str:
    """The type that both operands are brought to."""
    dtype = promote(case.dtype, case.params.get("other_dtype", case.dtype))
    return "float32" if case.op == "div" and not is_float(dtype) else dtype


def _shapes(case: Case) -> tuple[tuple[int, ...], tuple[int, ...]]:
    if "shape" in case.params:
        return case.shape, case.params.get("other_shape", case.shape)
    if "size" not in case.params:
        image = (case.batch, case.channels, *case.resolution)
        return image, image
    side = isqrt(case.size)
    return {
        "none": ((case.size,), (case.size,)),
        "row": ((1, side), (side, side)),
        "column": ((side, side), (side, 1)),
        "outer": ((1, side), (side, 1)),
    }[case.broadcast]


def _broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    pairs = list(zip_longest(reversed(first), reversed(second), fillvalue=1))
    if any(a != b and 1 not in (a, b) for a, b in pairs):
        raise Impossible(f"--shape {by(first)} does not broadcast with --other-shape {by(second)}")
    return tuple(max(pair) for pair in reversed(pairs))


class Elementwise(Operator):
    params = (
        Param("op", "word", "add,mul,relu,gelu", "The function.", tuple(DEFINITIONS)),
        Param("batch", "count", "1", "Images in each operand.", cuda_default="64"),
        Param("channels", "count", "64", "Channels of each operand."),
        Param("resolution", "size", "56", "Height and width of each operand."),
        Param(
            "broadcast",
            "word",
            "none",
            "With --size: (1,M) with (M,M), (M,M) with (M,1), or (1,M) with (M,1).",
            ("none", "row", "column", "outer"),
        ),
        Param("size", "count", "1M", "Elements in the output, in place of an image's shape."),
        Param("shape", "shape", None, "Any shape for the first operand, such as 8x1x512."),
        Param("other_shape", "shape", "shape", "Shape of the second operand.", ("shape",)),
        DEPTH,
        DTYPE,
        Param("other_dtype", "dtype", "dtype", "Type of the second operand.", (*DTYPES, "dtype")),
    )
    examples = ("--op add,gelu --size 1K..1M:x32", "--op add --size 4M --broadcast row,outer")
    bandwidth_bound = True

    def unused(self, given: set[str]) -> set[str]:
        forms = [form for form in SHAPE_FORMS if given & set(form)] or [SHAPE_FORMS[0]]
        if len(forms) > 1:
            first, second = (min(given & set(form)).replace("_", "-") for form in forms[:2])
            raise Impossible(f"--{first} and --{second} both set the operands' shapes; keep one")
        if "other_shape" in given and "shape" not in given:
            raise Impossible("--other-shape needs --shape")
        return {name for form in SHAPE_FORMS if form != forms[0] for name in form}

    def resolve(self, chosen: dict[str, Any]) -> Case:
        params, implied = dict(chosen), {}
        if "resolution" in params:
            params["resolution"] = per_axis("resolution", params["resolution"], 2)
        for own, other in (("dtype", "other_dtype"), ("shape", "other_shape")):
            if params["op"] in UNARY:
                params.pop(other, None)
            elif params.get(other) == own:
                implied[other], params[other] = f"= {own}", params[own]
        if params["op"] in UNARY and params.get("broadcast", "none") != "none":
            raise Impossible(
                f"--op {params['op']} has one operand, so --broadcast {params['broadcast']} "
                "does not apply"
            )
        case = Case(self.name, params, implied)
        first, result = self.operands(case)[0], self.result(case)
        if self.in_place(case) and (first.shape, first.dtype) != (result.shape, result.dtype):
            raise Impossible(
                f"--op add-inplace cannot store a {by(result.shape)} {result.dtype} result in a "
                f"{by(first.shape)} {first.dtype} operand"
            )
        return case

    def forward_operands(self, case: Case) -> list[Spec]:
        first, second = _shapes(case)
        others = [] if case.op in UNARY else [Spec("other", second, case.other_dtype)]
        return [Spec("input", first, case.dtype), *others]

    def result(self, case: Case) -> Spec:
        dtype = "bool" if case.op in COMPARISONS else compute_dtype(case)
        return Spec("output", _broadcast(*_shapes(case)), dtype)

    def flops(self, case: Case) -> int:
        return self.result(case).size * (2 if case.op == "add-alpha" else 1)

    def undefined(self, case: Case) -> str | None:
        if case.op == "gelu" and not is_float(case.dtype):
            return "gelu is defined on floats"
        return None

    def chain(self, case: Case) -> int:
        layers = super().chain(case)
        return min(layers, GELU_CHAIN) if case.op == "gelu" else layers

    def in_place(self, case: Case) -> bool:
        return bool(case.op == "add-inplace")

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        # Repeated sums need no care: a float stops growing once the addend rounds away.
        arrays = super().inputs(case, rng)
        layers = self.chain(case)
        if case.op in ("mul", "div") and layers > 1:
            factor = self.operands(case)[1]
            near_one = values.random(factor, rng, 2 ** (-1 / layers), 2 ** (1 / layers))
            arrays[1] = near_one if is_float(factor.dtype) else np.ones_like(near_one)
        return arrays

    def probes(self, case: Case, rng: RandomState) -> Iterator[list[Array]]:
        specs = self.operands(case)
        if case.op in COMPARISONS:  # random floats are never equal
            yield [values.repeated(rng.randint(1, 4, min(s.size, values.BLOCK)), s) for s in specs]
        elif case.op == "relu" and case.dtype in ("int32", "int64"):
            yield [values.random(specs[0], rng) - 5]
        else:
            yield from super().probes(case, rng)

    def reference(
        self, case: Case, inputs: list[Array], output: str, at: Positions
    ) -> tuple[Array, Array]:
        result = self.result(case)
        operands = [np.broadcast_to(x, result.shape)[at].astype(np.float64) for x in inputs]
        expected = DEFINITIONS[case.op](*operands).astype(np.float64)
        if not is_float(result.dtype):
            return expected, np.zeros_like(expected)
        size = np.abs(expected)
        if case.op not in ("mul", "div"):  # sums cancel, and their error does not
            size = size + sum(np.abs(x) for x in operands)
        # Libraries approximate erf to a few units of float32's last place.
        roundings = 16 if case.op == "gelu" and result.dtype not in HALVES else 2
        return expected, roundings * EPSILON[result.dtype] * size

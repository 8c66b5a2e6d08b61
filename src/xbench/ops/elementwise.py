"""Elementwise ops on one or two operands, with broadcasting and mixed dtypes."""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import replace
from math import erf, isqrt, prod, sqrt
from typing import Any

import numpy as np
from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.base import Operator
from xbench.ops.case import (
    BATCH,
    CHANNELS,
    DEPTH,
    DTYPE,
    PASS,
    RESOLUTION,
    SHAPE,
    Case,
    Impossible,
    Param,
    Spec,
    by,
    op_param,
    per_axis,
)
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
    "gelu-tanh": lambda x: x * (1 + np.tanh(sqrt(2 / np.pi) * (x + 0.044715 * x**3))) / 2,
    "exp": np.exp,
    "log": np.log,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "sigmoid": lambda x: 1 / (1 + np.exp(-x)),
    "silu": lambda x: x / (1 + np.exp(-x)),
    "sqrt": np.sqrt,
    "square": np.square,
    "cube": lambda x: x * x * x,
    "int-div": lambda x, y: np.trunc(x / y),
    "cast": lambda x: x,
}
OPS = tuple(DEFINITIONS)
FLOAT_ONLY = ("gelu", "gelu-tanh", "exp", "log", "sin", "cos", "tanh", "sigmoid", "silu", "sqrt")
UNARY = ("relu", "add-scalar", "square", "cube", "cast", *FLOAT_ONLY)
COMPARISONS = ("eq", "gt")

# gelu halves a small value, and float16 has 14 halvings below 1 before it turns subnormal.
GELU_CHAIN = 8

# The three ways to give the operands' shapes. The first applies when none is given.
SHAPE_FORMS = (("batch", "channels", "resolution"), ("size", "broadcast"), ("shape", "other_shape"))


def compute_dtype(case: Case) -> str:
    """The type that both operands are brought to."""
    if case.op == "cast":
        return str(case.other_dtype)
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
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        if prod(first) * prod(second) > sys.maxsize:
            raise Impossible(f"a shape of {by(max(first, second))} is too large") from None
        raise Impossible(
            f"--shape {by(first)} does not broadcast with --other-shape {by(second)}"
        ) from None


def _cast_target(source: str, target: str) -> str:
    if target == source:
        raise Impossible(f"--op cast from {source} to {target} does nothing; change --other-dtype")
    return target if target != "dtype" else "float16" if source == "float32" else "float32"


def _spec(name: str, shape: tuple[int, ...], dtype: str) -> Spec:
    return Spec(name, shape, dtype, image=len(shape) > 2, differentiable=is_float(dtype))


class Elementwise(Operator):
    params = (
        op_param("add,mul,relu,gelu", "The function.", OPS),
        replace(BATCH, help="Images in each operand."),
        replace(CHANNELS, help="Channels of each operand."),
        replace(RESOLUTION, help="Height and width of each operand."),
        Param(
            "broadcast",
            "word",
            "none",
            "With --size: (1,M) with (M,M), (M,M) with (M,1), or (1,M) with (M,1).",
            ("none", "row", "column", "outer"),
            neutral="none",
        ),
        Param(
            "size",
            "count",
            "1M",
            "Elements in the output, in place of an image's shape.",
            short=" {}",
            shrinks="extent",
            binary=True,
        ),
        replace(SHAPE, help="Any shape for the first operand, such as 8x1x512."),
        Param(
            "other_shape",
            "shape",
            "shape",
            "Shape of the second operand.",
            ("shape",),
            neutral="= shape",
            short=" with {}",
        ),
        DEPTH,
        replace(
            DTYPE,
            default="auto",
            words=(*DTYPES, "auto"),
            help="Element type; auto is float32, or int32 for int-div.",
        ),
        Param(
            "other_dtype",
            "dtype",
            "dtype",
            "Type of the second operand, or of a cast's result (by default float16, or float32).",
            (*DTYPES, "dtype"),
            neutral="= dtype",
        ),
        PASS,
    )
    examples = ("--op add,gelu --size 1K..1M:x32", "--op add --size 4M --broadcast row,outer")
    family = "elementwise"
    bandwidth_bound = True
    optional = (PASS.name,)

    def layer_name(self, case: Case) -> str:
        return str(case.op)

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
        if params["dtype"] == "auto":
            params["dtype"] = "int32" if params["op"] == "int-div" else "float32"
        for own, other in (("dtype", "other_dtype"), ("shape", "other_shape")):
            if (params["op"], own) == ("cast", "dtype"):
                params[other] = _cast_target(params[own], params[other])
            elif params["op"] in UNARY:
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
        others = [] if case.op in UNARY else [_spec("other", second, case.other_dtype)]
        return [_spec("input", first, case.dtype), *others]

    def result(self, case: Case) -> Spec:
        dtype = "bool" if case.op in COMPARISONS else compute_dtype(case)
        return _spec("output", _broadcast(*_shapes(case)), dtype)

    def flops(self, case: Case) -> int:
        each = 2 if case.op in ("add-alpha", "cube") else 1
        return self.result(case).size * each * (len(self.outputs(case)) if case.backward else 1)

    def undefined(self, case: Case) -> str | None:
        if case.op in FLOAT_ONLY and not is_float(case.dtype):
            return f"{case.op} is defined on floats"
        if case.op == "int-div" and is_float(compute_dtype(case)):
            return "int-div is defined on integers"
        if case.backward and self.in_place(case):
            return "an in-place op overwrites the operand that would get the gradient"
        if case.backward and not is_float(self.result(case).dtype):
            return f"the result of {case.op} is no float, so it has no gradient"
        return super().undefined(case)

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

"""Elementwise ops on one or two operands, with broadcasting and mixed dtypes."""

import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import isqrt, log, log2, prod
from typing import Any

import numpy as np
from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.base import Operator
from xbench.ops.case import BATCH, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec, by, flag
from xbench.ops.dtypes import DTYPES, HALVES, is_float, promote, reach
from xbench.ops.functions import FUNCTIONS, UNARY
from xbench.ops.params import CHANNELS, RESOLUTION, SHAPE, op_param
from xbench.ops.reference import Region, Regions, Sized, exactly, summed
from xbench.ops.values import BLOCK, Array, Probes

OPS = tuple(FUNCTIONS)
COMPARISONS = ("eq", "gt")
UNDER_ONE = 1 - 2.0**-30  # a truncated value can be off by all but a whole step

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
    if target != "dtype":
        return target
    return "float16" if source == "float32" else "float32"


def _spec(case: Case, name: str, shape: tuple[int, ...], dtype: str) -> Spec:
    """A layout applies only if both operands are images, of four axes or of five."""
    first, second = _shapes(case)
    image = len(first) == len(second) and len(first) in (4, 5)
    return Spec(name, shape, dtype, image=image, differentiable=is_float(dtype))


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

    def unused(self, given: set[str]) -> set[str]:
        forms = [form for form in SHAPE_FORMS if given & set(form)] or [SHAPE_FORMS[0]]
        if len(forms) > 1:
            first, second = (flag(min(given & set(form))) for form in forms[:2])
            raise Impossible(f"{first} and {second} both set the operands' shapes; keep one")
        if "other_shape" in given and "shape" not in given:
            raise Impossible("--other-shape needs --shape")
        return {name for form in SHAPE_FORMS if form != forms[0] for name in form}

    def resolve(self, chosen: dict[str, Any]) -> Case:
        params = dict(chosen)
        if params["dtype"] == "auto":
            params["dtype"] = "int32" if params["op"] == "int-div" else "float32"
        if params["op"] == "cast":
            params["other_dtype"] = _cast_target(params["dtype"], params["other_dtype"])
        elif params["op"] in UNARY:
            del params["other_dtype"]
        if params["op"] in UNARY:
            params.pop("other_shape", None)
        case = super().resolve(params)
        broadcast = params.get("broadcast", "none")
        if case.op in UNARY and broadcast != "none":
            raise Impossible(
                f"--op {case.op} has one operand, so --broadcast {broadcast} does not apply"
            )
        first = self.operands(case)[0]
        result = self.result(case)
        if self.in_place(case) and (first.shape, first.dtype) != (result.shape, result.dtype):
            raise Impossible(
                f"--op add-inplace cannot store a {by(result.shape)} {result.dtype} result in a "
                f"{by(first.shape)} {first.dtype} operand"
            )
        return case

    def forward_operands(self, case: Case) -> list[Spec]:
        first, second = _shapes(case)
        operands = [_spec(case, "input", first, case.dtype)]
        if case.op not in UNARY:
            operands.append(_spec(case, "other", second, case.other_dtype))
        return operands

    def result(self, case: Case) -> Spec:
        dtype = "bool" if case.op in COMPARISONS else compute_dtype(case)
        return _spec(case, "output", _broadcast(*_shapes(case)), dtype)

    def flops(self, case: Case) -> int:
        per_element = 2 if case.op in ("add-alpha", "cube") else 1
        return self.result(case).size * per_element * len(self.outputs(case))

    def undefined(self, case: Case) -> str | None:
        if FUNCTIONS[case.op].approximated and not is_float(case.dtype):
            return f"{case.op} is defined on floats"
        if case.op == "int-div" and is_float(compute_dtype(case)):
            return "int-div is defined on integers"
        if case.backward and self.in_place(case):
            return "an in-place op overwrites the operand that would get the gradient"
        if case.backward and not is_float(self.result(case).dtype):
            return f"the result of {case.op} is no float, so it has no gradient"
        return super().undefined(case)

    def chain(self, case: Case) -> int:
        return int(min(super().chain(case), FUNCTIONS[case.op].chain))

    def in_place(self, case: Case) -> bool:
        return bool(case.op == "add-inplace")

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        # Repeated sums need no care: a float stops growing once the addend rounds away.
        arrays = super().inputs(case, rng)
        layers = self.chain(case)
        if case.op in ("mul", "div") and layers > 1:
            arrays[1] = values.near_one(self.operands(case)[1], rng, layers)
        return self._in_domain(case, arrays)

    def probes(self, case: Case, rng: RandomState) -> Probes:
        specs = self.forward_operands(case)
        function = FUNCTIONS[case.op]
        if case.op in COMPARISONS:
            if case.dtype == case.other_dtype:
                yield [values.tied(spec, rng) for spec in specs]
            for other in (1, 2):  # so that every element is true once, and false once
                yield [values.constant(specs[0], 2), values.constant(specs[1], other)]
            return
        result = self.result(case)
        bits = reach(result.dtype)
        if result.dtype != "uint8":  # which wraps, whereas signed overflow has no right answer
            if len(specs) > 1:
                bits -= 2  # room for a sum's carry
            bits //= function.degree + 1 if case.backward else function.degree
        if case.op == "exp" and case.backward:  # an output that overflows spoils its gradient
            bits = min(bits, int(log2(reach(result.dtype) * log(2))))
        zeros = not (case.backward or function.positive or case.op in ("div", "int-div"))
        arrays = [values.wide(spec, rng, min(bits, function.bits), zeros=zeros) for spec in specs]
        yield self._in_domain(case, arrays)
        if len(specs) == 1 and case.dtype != "uint8" and not function.positive:
            # With both signs, every element is once on the side where a relu is not 0.
            yield self._in_domain(case, [-arrays[0]])

    def _in_domain(self, case: Case, arrays: list[Array]) -> list[Array]:
        if FUNCTIONS[case.op].positive or (case.op, compute_dtype(case)) == ("cast", "uint8"):
            np.abs(arrays[0], out=arrays[0])
        return arrays

    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        function = FUNCTIONS[case.op]
        shape = self.result(case).shape
        # Libraries approximate a function to a few units in float32's last place.
        roundings = 2.0
        if function.approximated:
            roundings = 4.0 if output.dtype in HALVES else 16.0
        if output.name != "output":
            evaluate = partial(function.gradient, 0 if output.name == "input gradient" else 1)
            roundings = 4.0 if output.dtype in HALVES else 2 * roundings
            regions = _by_chunks(evaluate, inputs, shape, roundings)
            return regions if output.size == prod(shape) else _unbroadcast(regions, shape, output)
        operands = inputs[: len(self.forward_operands(case))]
        if case.op == "cast":  # to either neighbour, with a footnote unless that is the nearer one
            regions = _by_chunks(_cast, operands, shape, UNDER_ONE)
            return (replace(region, notable=0.51) for region in regions)
        return _by_chunks(function.output, operands, shape, roundings)


def _cast(x: Array) -> Sized:
    """The size is the power of two below, so that one rounding is one step of the dtype."""
    fraction, exponent = np.frexp(x)
    return x, np.ldexp(np.where(fraction == 0, 0, 0.5), exponent)


def _by_chunks(
    evaluate: Callable[..., Sized], arrays: list[Array], shape: tuple[int, ...], roundings: float
) -> Regions:
    """Inputs repeat a block of values, so one chunk's answer usually serves for the next."""
    operands = [np.broadcast_to(array, shape) for array in arrays]
    evaluated: list[Array] = []
    start = 0
    for buffers in np.nditer(operands, ["external_loop", "buffered"], order="C", buffersize=BLOCK):
        if len(operands) == 1:  # nditer then gives no tuple
            chunks = [np.array(buffers)]
        else:
            chunks = [np.array(buffer) for buffer in buffers]
        if not (evaluated and all(map(np.array_equal, chunks, evaluated))):
            evaluated = chunks
            expected, size = evaluate(*map(exactly, chunks))
        stop = start + len(chunks[0])
        yield Region((prod(shape),), (slice(start, stop),), expected, size, roundings)
        start = stop


def _unbroadcast(regions: Regions, shape: tuple[int, ...], output: Spec) -> Regions:
    """An element that was used many times collects the gradient of each use."""
    owners = np.broadcast_to(np.arange(output.size).reshape(output.shape), shape)
    total, squares = np.zeros(output.size), np.zeros(output.size)
    for region in regions:
        owner = owners.flat[region.index[0]]
        np.add.at(total, owner, region.expected)
        np.add.at(squares, owner, np.square(region.size))
    sums = summed(total, squares, prod(shape) // output.size, output.dtype)
    yield replace(sums, roundings=region.roundings)

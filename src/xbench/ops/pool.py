"""Pooling in one, two and three dimensions. Every op is a reduction over windows."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product
from math import log, prod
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
    KERNEL,
    PADDING,
    PASS,
    RESOLUTION,
    STRIDE,
    Case,
    Impossible,
    Param,
    Spec,
    op_param,
    per_axis,
)
from xbench.ops.dtypes import SMALLEST_NORMAL, is_float
from xbench.ops.values import Array, Positions, gather, rows

OPS = ("max", "avg", "adaptive-max", "adaptive-avg", "fractional-max")

# Fractional pooling draws this number at random. Fixing it gives every target the same windows;
# it is far from simple fractions, so that float32 and float64 round the windows alike.
FRACTIONAL_SAMPLE = 0.381966


@dataclass(frozen=True)
class Sliding:
    """Windows of one size at even steps: what a framework's plain pooling can do."""

    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: tuple[int, ...]


def is_max(case: Case) -> bool:
    return bool(case.op.endswith("max"))


def output_size(case: Case) -> tuple[int, ...]:
    if "output_size" in case.params:
        return tuple(case.output_size)
    axes = zip(case.resolution, case.padding, case.kernel, case.stride, strict=True)
    return tuple((n + 2 * p - k) // s + 1 for n, p, k, s in axes)


def windows(case: Case, axis: int) -> tuple[Array, Array]:
    """Where each output's window starts and stops along one axis. Padding lies outside."""
    length, count = case.resolution[axis], output_size(case)[axis]
    index = np.arange(count)
    if case.op.startswith("adaptive"):
        return index * length // count, -(-(index + 1) * length // count)
    kernel = case.kernel[axis]
    if case.op == "fractional-max":
        step = (length - kernel) / max(count - 1, 1)
        starts = ((index + FRACTIONAL_SAMPLE) * step).astype(int) - int(FRACTIONAL_SAMPLE * step)
        starts[-1] = length - kernel
    else:
        starts = index * case.stride[axis] - case.padding[axis]
    return starts, starts + kernel


def sliding(case: Case) -> Sliding | None:
    """The plain pooling that has exactly this case's windows, if there is one."""
    if "stride" in case.params:
        return Sliding(case.kernel, case.stride, case.padding)
    kernel, stride = [], []
    for axis in range(case.dims):
        starts, stops = windows(case, axis)
        widths, steps = set((stops - starts).tolist()), set(np.diff(starts).tolist())
        if starts[0] != 0 or len(widths) > 1 or len(steps) > 1 or 0 in steps:
            return None
        kernel.append(widths.pop())
        stride.append(steps.pop() if steps else kernel[-1])
    return Sliding(tuple(kernel), tuple(stride), (0,) * case.dims)


class Pool(Operator):
    params = (
        op_param("max,avg", "The kind of pooling.", OPS),
        Param("dims", "count", "auto", "Spatial axes, 1 to 3; auto follows the sizes.", ("auto",)),
        BATCH,
        CHANNELS,
        replace(RESOLUTION, help="Spatial size of the input."),
        replace(KERNEL, default="2,3", help="Size of a window; adaptive ops have none."),
        replace(STRIDE, default="kernel", words=("kernel",)),
        replace(PADDING, default="0", help="Padding on each side, or same."),
        Param(
            "output_size",
            "size",
            "7",
            "Spatial size of an adaptive or fractional output.",
            short=" o{}",
        ),
        DEPTH,
        DTYPE,
        PASS,
    )
    examples = ("--op max,avg --kernel 3 --stride 2", "--op adaptive-max --dims 3 --resolution 16")
    family = "pooling"

    def layer_name(self, case: Case) -> str:
        return f"{case.op} pool"

    def resolve(self, chosen: dict[str, Any]) -> Case:
        family = chosen["op"].split("-")[0]
        irrelevant = {
            "adaptive": ("kernel", "stride", "padding"),
            "fractional": ("stride", "padding"),
        }.get(family, ("output_size",))
        params = {name: value for name, value in chosen.items() if name not in irrelevant}
        implied = {}
        if params.get("stride") == "kernel":
            implied["stride"], params["stride"] = "= kernel", params["kernel"]
        if params.get("padding") == "same":
            if any(k % 2 == 0 for k in params["kernel"]):
                raise Impossible(
                    f"--padding same needs an odd --kernel, not {KERNEL.written(params['kernel'])}"
                )
            implied["padding"], params["padding"] = "same", tuple(k // 2 for k in params["kernel"])
        sizes = {name: value for name, value in params.items() if isinstance(value, tuple)}
        if params["dims"] == "auto":
            params["dims"] = 3 if max(map(len, sizes.values())) > 2 else 2
        if params["dims"] > 3:
            raise Impossible(f"--dims {params['dims']} is not 1, 2 or 3")
        params |= {name: per_axis(name, size, params["dims"]) for name, size in sizes.items()}
        case = Case(self.name, params, implied)
        self._validate(case)
        return case

    def _validate(self, case: Case) -> None:
        def named(*names: str) -> str:
            flags = (f"--{n.replace('_', '-')} {KERNEL.written(case.params[n])}" for n in names)
            return " with ".join(flags)

        if case.op == "fractional-max":
            if case.dims == 1:
                raise Impossible("--op fractional-max exists for --dims 2 and 3, not --dims 1")
            axes = zip(case.resolution, case.kernel, case.output_size, strict=True)
            if any(k + o - 1 > n for n, k, o in axes):
                raise Impossible(
                    f"{named('kernel', 'output_size')} does not fit {named('resolution')}"
                )
        elif "padding" in case.params:
            if any(2 * p > k for p, k in zip(case.padding, case.kernel, strict=True)):
                raise Impossible(f"{named('padding')} is over half of {named('kernel')}")
            if min(output_size(case)) < 1:
                raise Impossible(
                    f"{named('kernel')} is larger than {named('resolution', 'padding')}; "
                    "use a smaller kernel"
                )

    def forward_operands(self, case: Case) -> list[Spec]:
        return [
            Spec("input", (case.batch, case.channels, *case.resolution), case.dtype, image=True)
        ]

    def result(self, case: Case) -> Spec:
        shape = (case.batch, case.channels, *output_size(case))
        return Spec("output", shape, case.dtype, image=True)

    def flops(self, case: Case) -> int:
        return self._visits(case, clip=False)

    def useful_flops(self, case: Case) -> int:
        return self._visits(case, clip=True)

    def _visits(self, case: Case, clip: bool) -> int:
        total: int = case.batch * case.channels * (2 if case.backward else 1)
        for axis, length in enumerate(case.resolution):
            starts, stops = np.clip(windows(case, axis), 0, length) if clip else windows(case, axis)
            total *= int((stops - starts).sum())
        return total

    def terms(self, case: Case, output: str) -> int:
        spans = [windows(case, axis) for axis in range(case.dims)]
        window = prod(int((stops - starts).max()) for starts, stops in spans)
        overlap = prod(_most_overlap(*span) for span in spans)
        return window if output == "output" else window * overlap

    def undefined(self, case: Case) -> str | None:
        if not is_max(case) and not is_float(case.dtype):
            return "an average of integers is not an integer"
        return super().undefined(case)

    def chain(self, case: Case) -> int:
        layers = super().chain(case)
        if layers == 1 or case.op != "avg" or not any(case.padding):
            return layers
        # Each padded average leaks into the zeros around it, most of all at a corner.
        axes = zip(case.resolution, case.kernel, case.padding, strict=True)
        kept = prod(min(n, k - p) / k for n, k, p in axes)
        room = log(SMALLEST_NORMAL.get(case.dtype, 1.0)) / 2
        return max(1, min(layers, int(room / log(kept))))

    def probes(self, case: Case, rng: RandomState) -> Iterator[list[Array]]:
        yield from super().probes(case, rng)
        if is_max(case):
            # A wrong window often holds the right random maximum. On a rising ramp the maximum
            # gives away where the window ends, and on a falling one where it starts.
            image, *others = self.operands(case)
            for rising in (True, False):
                yield [_ramp(image, rising), *(values.random(spec, rng) for spec in others)]

    def reference(
        self, case: Case, inputs: list[Array], output: str, at: Positions
    ) -> tuple[Array, Array]:
        if output != "output":
            return _gradient(case, inputs[0], inputs[1], at)
        pixels, inside, area = _window_at(case, inputs[0], at)
        if is_max(case):
            return np.where(inside, pixels, -np.inf).max(axis=1), np.zeros(len(pixels))
        return values.sum_of(pixels / area[:, None], case.dtype)


def _ramp(spec: Spec, rising: bool) -> Array:
    steps = reduce(np.add.outer, [np.arange(length) for length in spec.shape[2:]])
    if is_float(spec.dtype):
        # Successive bfloat16 numbers, which every float type holds exactly. Falling ones are
        # negative, which also exposes padding with zeros.
        octave, fraction = np.divmod(steps % 2560, 128)
        plane = (1 + fraction / 128) * 2.0 ** (octave - 10) * (1 if rising else -1)
    else:
        plane = steps % 251 if rising else 250 - steps % 251
    return values.repeated(plane.ravel(), spec)


def _window_at(case: Case, image: Array, at: Positions) -> tuple[Array, Array, Array]:
    """For each output: its window's pixels, which of them exist, and its area with padding."""
    column = (-1,) + (1,) * case.dims
    indices, area = [], np.ones(len(at[0]))
    for axis, output in enumerate(at[2:]):
        starts, stops = (edge[output] for edge in windows(case, axis))
        area *= stops - starts
        along = [1] * (case.dims + 1)
        along[axis + 1] = -1
        index = starts.reshape(column) + np.arange((stops - starts).max()).reshape(along)
        indices.append(np.where(index < stops.reshape(column), index, -1))
    pixels, inside = gather(image, at[0].reshape(column), at[1].reshape(column), *indices)
    return rows(pixels), rows(inside), area


def _most_overlap(starts: Array, stops: Array) -> int:
    return int((np.searchsorted(starts, stops) - np.arange(len(starts))).max())


def _gradient(case: Case, image: Array, upstream: Array, at: Positions) -> tuple[Array, Array]:
    """Each pixel collects from every window that holds it."""
    readers = []  # for each axis, the k-th output whose window holds the pixel, or -1
    for axis, pixel in enumerate(at[2:]):
        starts, stops = windows(case, axis)
        first = np.searchsorted(stops, pixel, side="right")
        count = np.searchsorted(starts, pixel, side="right") - first
        readers.append([np.where(k < count, first + k, -1) for k in range(max(count.max(), 1))])
    terms, doubt = [], np.zeros(len(at[0]))
    for outputs in product(*readers):
        flow, _ = gather(upstream, *at[:2], *outputs)
        pixels, inside, area = _window_at(case, image, (*at[:2], *outputs))
        if is_max(case):
            pixels = np.where(inside, pixels, -np.inf)
            largest = pixels.max(axis=1)
            flow = flow * (image[at] == largest)
            # Frameworks share a tie differently: one pixel gets the gradient, or all do.
            doubt += np.abs(flow) * ((pixels == largest[:, None]).sum(axis=1) > 1)
        terms.append(flow if is_max(case) else flow / area)
    total, allowed = values.sum_of(np.stack(terms, axis=1), case.dtype)
    return total, allowed + doubt

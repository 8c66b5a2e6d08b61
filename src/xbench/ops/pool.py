"""Pooling in one, two and three dimensions. Every op is a reduction over windows."""

from dataclasses import replace
from functools import reduce
from math import log, prod
from typing import Any, NamedTuple

import numpy as np
from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.base import Operator
from xbench.ops.case import BATCH, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec
from xbench.ops.dtypes import SMALLEST_NORMAL, is_float, reach
from xbench.ops.params import CHANNELS, KERNEL, PADDING, RESOLUTION, STRIDE, as_options, op_param
from xbench.ops.reference import Region, Regions, are_signs, exactly, nonzero_share, slices, summed
from xbench.ops.values import Array, Probes

OPS = ("max", "avg", "adaptive-max", "adaptive-avg", "fractional-max")

# Fractional pooling draws this number at random. Fixing it gives every target the same windows;
# it is far from simple fractions, so that float32 and float64 round the windows alike.
FRACTIONAL_SAMPLE = 0.381966

Spans = list[tuple[Array, Array]]  # along each axis, where each window starts and stops


class Sliding(NamedTuple):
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


def windows(case: Case) -> Spans:
    """Padding lies outside the input, so a window may start below 0."""
    spans = []
    for axis, (length, count) in enumerate(zip(case.resolution, output_size(case), strict=True)):
        index = np.arange(count)
        if case.op.startswith("adaptive"):
            spans.append((index * length // count, -(-(index + 1) * length // count)))
            continue
        if case.op == "fractional-max":
            step = (length - case.kernel[axis]) / max(count - 1, 1)
            first = int(FRACTIONAL_SAMPLE * step)
            starts = ((index + FRACTIONAL_SAMPLE) * step).astype(int) - first
            starts[-1] = length - case.kernel[axis]
        else:
            starts = index * case.stride[axis] - case.padding[axis]
        spans.append((starts, starts + case.kernel[axis]))
    return spans


def sliding(case: Case) -> Sliding | None:
    """The plain pooling that has exactly this case's windows, if there is one."""
    if "stride" in case.params:
        return Sliding(case.kernel, case.stride, case.padding)
    kernel, stride = [], []
    for starts, stops in windows(case):
        widths = set((stops - starts).tolist())
        steps = set(np.diff(starts).tolist())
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
    title = "{} pool"

    def resolve(self, chosen: dict[str, Any]) -> Case:
        if chosen["op"].startswith("adaptive"):
            irrelevant = ["kernel", "stride", "padding"]
        elif chosen["op"] == "fractional-max":
            irrelevant = ["stride", "padding"]
        else:
            irrelevant = ["output_size"]
        params = {name: value for name, value in chosen.items() if name not in irrelevant}
        if params["dims"] == "auto":
            longest = max(len(size) for size in params.values() if isinstance(size, tuple))
            params["dims"] = 3 if longest > 2 else 2
        if params["dims"] > 3:
            raise Impossible(f"--dims {params['dims']} is not 1, 2 or 3")
        case = super().resolve(params)
        if params.get("padding") == "same":
            if any(k % 2 == 0 for k in case.kernel):
                kernel = KERNEL.written(case.kernel)
                raise Impossible(f"--padding same needs an odd --kernel, not {kernel}")
            case.implied["padding"] = "same"
            case.params["padding"] = tuple(k // 2 for k in case.kernel)
        _check_fit(case)
        return case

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
        for span, length in zip(windows(case), case.resolution, strict=True):
            starts, stops = np.clip(span, 0, length) if clip else span
            total *= int((stops - starts).sum())
        return total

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

    def probes(self, case: Case, rng: RandomState) -> Probes:
        image, *upstream = self.operands(case)
        if is_max(case):
            yield [values.tied(image, rng)]
            # A wrong window often holds the right random maximum. On a rising ramp the maximum
            # gives away where the window ends, and on a falling one where it starts.
            yield [_ramp(image, rising=True)]
            yield [_ramp(image, rising=False)]
            return
        spans = windows(case)
        area = prod(int((stops - starts).max()) for starts, stops in spans)
        share = nonzero_share(area, case.dtype, mean=True)
        planes = (case.batch * case.channels, prod(case.resolution), 1)
        readers = (
            area * prod(output_size(case)) / prod(case.resolution)
        )  # windows that hold each pixel
        flows = [values.signs(spec, rng, 8 / readers) for spec in upstream]
        yield [values.signs(image, rng, share, planes), *flows]
        large = 2.0 ** (reach(case.dtype) * 0.3)
        yield [values.scaled(spec, rng, large) for spec in (image, *upstream)]

    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        spans = windows(case)
        image, *upstream = (array.reshape(-1, *array.shape[2:]) for array in inputs)
        area = reduce(np.multiply.outer, [stops - starts for starts, stops in spans])
        for chunk in slices(len(image), max(image[0].size, area.size)):
            planes = exactly(image[chunk])
            if is_max(case) and output.name == "output":
                region = Region((), (), _by_window(np.maximum, planes, spans))
            elif is_max(case):
                region = _max_gradient(planes, exactly(upstream[0][chunk]), spans)
            elif output.name == "output":
                total, squares = (_by_window(np.add, x, spans) for x in (planes, np.square(planes)))
                region = summed(
                    total, squares, area.max(), case.dtype, signs=are_signs(planes), divisor=area
                )
            else:
                flow = exactly(upstream[0][chunk]) / area
                readers = _readers(spans, planes.shape[1:])
                total, squares = (_by_window(np.add, x, readers) for x in (flow, np.square(flow)))
                terms = _by_window(np.add, (flow != 0).astype(float), readers)
                region = summed(total, squares, terms, case.dtype)
            yield replace(region, view=(len(image), *output.shape[2:]), index=(chunk,))


def _check_fit(case: Case) -> None:
    if case.op == "fractional-max":
        if case.dims == 1:
            raise Impossible("--op fractional-max exists for --dims 2 and 3, not --dims 1")
        axes = zip(case.resolution, case.kernel, case.output_size, strict=True)
        if any(k + o - 1 > n for n, k, o in axes):
            wanted = as_options(case, "kernel", "output_size")
            raise Impossible(f"{wanted} does not fit {as_options(case, 'resolution')}")
    elif "padding" in case.params:
        if any(2 * p > k for p, k in zip(case.padding, case.kernel, strict=True)):
            raise Impossible(
                f"{as_options(case, 'padding')} is over half of {as_options(case, 'kernel')}"
            )
        if min(output_size(case)) < 1:
            image = as_options(case, "resolution", "padding")
            raise Impossible(
                f"{as_options(case, 'kernel')} is larger than {image}; use a smaller kernel"
            )


def _ramp(spec: Spec, *, rising: bool) -> Array:
    """Values at the top of the dtype's range or, if falling, at the bottom: below any padding."""
    steps = reduce(np.add.outer, [np.arange(length) for length in spec.shape[2:]])
    if is_float(spec.dtype):
        # Successive bfloat16 numbers, which every float type holds exactly.
        octave, fraction = np.divmod(steps % 2560, 128)
        sizes = (1 + fraction / 128) * 2.0 ** (octave - octave.max() + reach(spec.dtype))
        plane = sizes if rising else -sizes
    else:
        limits = np.iinfo(spec.dtype)
        below = 250 - steps % 251
        plane = limits.max - below if rising else limits.min + below
    return values.repeated(plane.ravel(), spec)


def _by_window(function: np.ufunc, planes: Array, spans: Spans) -> Array:
    """Each window's reduction, without its padding. An empty window gives 0."""
    for axis, span in enumerate(spans, 1):
        starts, stops = np.clip(span, 0, planes.shape[axis])
        lines = np.moveaxis(planes, axis, 0)
        lines = np.concatenate([lines, lines[:1]])  # reduceat takes no index past the end
        result = function.reduceat(lines, np.ravel([starts, stops], "F"))[::2]
        result[starts >= stops] = 0
        planes = np.moveaxis(result, 0, axis)
    return planes


def _readers(spans: Spans, lengths: tuple[int, ...]) -> Spans:
    """The windows that hold a pixel are neighbours, so they too form a window."""
    return [
        (stops.searchsorted(pixels, "right"), starts.searchsorted(pixels, "right"))
        for (starts, stops), pixels in zip(spans, map(np.arange, lengths), strict=True)
    ]


def _max_gradient(planes: Array, flow: Array, spans: Spans) -> Region:
    # Complex numbers are ordered by their real part first, so the imaginary carries an index.
    index = 1j * np.arange(planes.size).reshape(planes.shape)
    first = _by_window(np.maximum, planes - index, spans)
    last = _by_window(np.maximum, planes + index, spans)
    tied = -first.imag != last.imag
    winners = last.imag[~tied].astype(int)
    flows = flow[~tied]
    total = np.bincount(winners, flows, planes.size).reshape(planes.shape)
    size = np.bincount(winners, np.abs(flows), planes.size).reshape(planes.shape)
    # Frameworks share a tie differently: one pixel gets the gradient, or all do.
    readers = _readers(spans, planes.shape[1:])
    could_tie = planes >= _by_window(np.minimum, np.where(tied, last.real, np.inf), readers)
    doubt = _by_window(np.add, np.abs(flow) * tied, readers) * could_tie
    terms = prod(int((stops - starts).max()) for starts, stops in readers)
    return Region(planes.shape, (), total, size + doubt, terms=terms, slack=doubt)

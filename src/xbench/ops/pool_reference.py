"""Pooling and its gradient in full. A box of a window is reduced one axis at a time."""

from __future__ import annotations

from collections.abc import Iterator
from functools import reduce
from math import prod
from typing import Any

import numpy as np

from xbench.ops.case import Spec
from xbench.ops.reference import Part, are_signs, exactly, slices, summed
from xbench.ops.values import Array

Spans = list[tuple[Array, Array]]  # along each axis, where each window starts and stops


def parts(spans: Spans, is_max: bool, inputs: list[Array], output: Spec) -> Iterator[Part]:
    image, *upstream = (array.reshape(-1, *array.shape[2:]) for array in inputs)
    area = reduce(np.multiply.outer, [stops - starts for starts, stops in spans])
    for some in slices(len(image), max(image[0].size, area.size)):
        planes = exactly(image[some])
        if output.name != "output":
            flow = exactly(upstream[0][some])
            fields = (
                _max_gradient(planes, flow, spans)
                if is_max
                else _spread(flow / area, _readers(spans, planes.shape[1:]))
            )
        elif is_max:
            fields = {"expected": _over(np.maximum, planes, spans)}
        else:
            total, squares = (_over(np.add, x, spans) for x in (planes, np.square(planes)))
            fields = summed(total, squares, int(area.max()), output.dtype, are_signs(planes), area)
        yield Part((len(image), *output.shape[2:]), (some,), **fields)


def _over(function: np.ufunc, planes: Array, spans: Spans) -> Array:
    """Each window's reduction, without its padding. An empty window gives 0."""
    for axis, span in enumerate(spans, 1):
        starts, stops = np.clip(span, 0, planes.shape[axis])
        lines = np.moveaxis(planes, axis, 0)
        if len(starts) <= (stops - starts).max():  # take the shorter loop
            windows = zip(starts, stops, strict=True)
            empty = np.zeros_like(lines[0])
            result = np.stack([function.reduce(lines[a:b]) if a < b else empty for a, b in windows])
        else:
            lines = np.ascontiguousarray(lines)
            result = np.zeros((len(starts), *lines.shape[1:]), lines.dtype)
            result[starts < stops] = lines[starts[starts < stops]]
            for offset in range(1, (stops - starts).max()):
                wider = np.flatnonzero(starts + offset < stops)
                result[wider] = function(result[wider], lines[starts[wider] + offset])
        planes = np.moveaxis(result, 0, axis)
    return planes


def _readers(spans: Spans, lengths: tuple[int, ...]) -> Spans:
    """The windows that hold a pixel are neighbours, so they too form a window."""
    return [
        (
            np.searchsorted(stops, np.arange(n), "right"),
            np.searchsorted(starts, np.arange(n), "right"),
        )
        for (starts, stops), n in zip(spans, lengths, strict=True)
    ]


def _spread(flow: Array, readers: Spans) -> dict[str, Any]:
    total, squares, terms = (_over(np.add, x, readers) for x in (flow, flow**2, 1.0 * (flow != 0)))
    return {"expected": total, "size": np.maximum(np.sqrt(squares), np.abs(total)), "terms": terms}


def _max_gradient(planes: Array, flow: Array, spans: Spans) -> dict[str, Any]:
    # Complex numbers are ordered by their real part first, so the other can carry an index.
    index = 1j * np.arange(planes.size).reshape(planes.shape)
    first, last = (_over(np.maximum, planes + each, spans) for each in (-index, index))
    tied = -first.imag != last.imag
    winners, flows = last.imag[~tied].astype(int), flow[~tied]
    total, size = (
        np.bincount(winners, x, planes.size).reshape(planes.shape) for x in (flows, np.abs(flows))
    )
    # Frameworks share a tie differently: one pixel gets the gradient, or all do.
    readers = _readers(spans, planes.shape[1:])
    could_tie = planes >= _over(np.minimum, np.where(tied, last.real, np.inf), readers)
    doubt = _over(np.add, np.abs(flow) * tied, readers) * could_tie
    terms = prod(int((stops - starts).max()) for starts, stops in readers)
    return {"expected": total, "size": size + doubt, "terms": terms, "slack": doubt}

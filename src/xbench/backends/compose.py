"""Pooling over uneven windows, for frameworks whose own pooling has only even ones."""

from collections.abc import Callable

from xbench.backends.base import Tensor
from xbench.ops import pool
from xbench.ops.case import Case

BY_SLICES = "a slice and a reduction for each window along each axis"


def pool_by_slices(
    case: Case,
    reduce: Callable[[Tensor, int, int, int], Tensor],
    concatenate: Callable[[list[Tensor], int], Tensor],
    first_axis: int = 2,
) -> Callable[[Tensor], Tensor]:
    """A box's maximum or mean can be taken one axis at a time.

    `reduce(x, axis, start, stop)` reduces that slice and keeps the axis.
    """
    spans = [
        list(zip(*(edges.tolist() for edges in pool.windows(case, axis)), strict=True))
        for axis in range(case.dims)
    ]

    def layer(x: Tensor) -> Tensor:
        for axis, windows in enumerate(spans, first_axis):
            x = concatenate([reduce(x, axis, start, stop) for start, stop in windows], axis)
        return x

    return layer


def along(axis: int, start: int, stop: int) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop))

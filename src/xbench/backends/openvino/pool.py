"""Pooling."""

from __future__ import annotations

from functools import partial

from xbench.backends import compose
from xbench.backends.base import Layer
from xbench.backends.openvino.core import Core, Node, constant, nodes
from xbench.ops import pool
from xbench.ops.case import Case


class Pooling(Core):
    def pool(self, case: Case) -> Layer:
        sliding, is_max = pool.sliding(case), pool.is_max(case)
        if sliding is not None:
            stride, sides = sliding.stride, (sliding.padding, sliding.padding)
            if is_max:
                window = (stride, [1] * case.dims, *sides, sliding.kernel)
                return self._layer(case, lambda x: nodes.max_pool(x, *window).output(0))
            return self._layer(
                case, lambda x: nodes.avg_pool(x, stride, *sides, sliding.kernel, exclude_pad=False)
            )
        if case.op != "fractional-max":
            with_indices = partial(nodes.adaptive_max_pool, index_element_type="i32")
            adaptive = with_indices if is_max else nodes.adaptive_avg_pool
            size = constant(case.output_size, "int32")
            return self._layer(case, lambda x: adaptive(x, size).output(0))

        def reduce(x: Node, axis: int, start: int, stop: int) -> Node:
            window = nodes.slice(x, *(constant([n]) for n in (start, stop, 1, axis)))
            return nodes.reduce_max(window, constant([axis]), keep_dims=True)

        self.composed(compose.BY_SLICES)
        return self._layer(case, compose.pool_by_slices(case, reduce, nodes.concat))

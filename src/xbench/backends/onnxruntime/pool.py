"""Pooling."""

from __future__ import annotations

from xbench.backends import compose
from xbench.backends.base import Layer
from xbench.backends.onnxruntime.core import Core
from xbench.backends.onnxruntime.graph import Graph
from xbench.ops import pool
from xbench.ops.case import Case


class Pooling(Core):
    def pool(self, case: Case) -> Layer:
        sliding, graph = pool.sliding(case), Graph.of(case)
        if sliding is not None:
            output = graph.add(
                "MaxPool" if pool.is_max(case) else "AveragePool",
                "input",
                kernel_shape=sliding.kernel,
                strides=sliding.stride,
                pads=sliding.padding * 2,
                count_include_pad=None if pool.is_max(case) else 1,
            )
            return self._layer(case, graph, output)

        def reduce(x: str, axis: int, start: int, stop: int) -> str:
            window = graph.add("Slice", x, *(graph.constant([n]) for n in (start, stop, axis)))
            op = "ReduceMax" if pool.is_max(case) else "ReduceMean"
            return graph.reduce(op, window, [axis])

        self.composed(compose.BY_SLICES)
        by_slices = compose.pool_by_slices(
            case, reduce, lambda parts, axis: graph.add("Concat", *parts, axis=axis)
        )
        return self._layer(case, graph, by_slices("input"))

"""Convolution."""

from __future__ import annotations

from xbench.backends.base import Layer
from xbench.backends.onnxruntime.core import Core
from xbench.backends.onnxruntime.graph import Graph
from xbench.ops import conv
from xbench.ops.case import Case


class Convolution(Core):
    def conv2d(self, case: Case) -> Layer:
        shape, graph = conv.geometry(case), Graph.of(case)
        output = graph.add(
            "Conv",
            *graph.names,
            kernel_shape=case.kernel,
            strides=case.stride,
            pads=shape.before + shape.after,
            dilations=case.dilation,
            group=shape.groups,
        )
        return self._layer(case, graph, output)

"""Convolution."""

from __future__ import annotations

from xbench.backends.base import Layer
from xbench.backends.openvino.core import Core, Node, nodes, reshape
from xbench.ops import conv
from xbench.ops.case import Case


class Convolution(Core):
    def conv2d(self, case: Case) -> Layer:
        shape = conv.geometry(case)
        window = (case.stride, shape.before, shape.after, case.dilation)

        def define(x: Node, weight: Node, bias: Node = None) -> Node:
            if shape.groups == 1:
                y = nodes.convolution(x, weight, *window)
            else:
                grouped = reshape(weight, (shape.groups, -1, *list(weight.shape)[1:]))
                y = nodes.group_convolution(x, grouped, *window)
            return y if bias is None else nodes.add(y, reshape(bias, (1, -1, 1, 1)))

        return self._layer(case, define)

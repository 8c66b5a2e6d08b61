"""Normalisation, softmax and reductions."""

from __future__ import annotations

from xbench.backends import compose
from xbench.backends.base import Layer
from xbench.backends.openvino.core import Core, Define, Node, constant, nodes, reshape
from xbench.ops.case import Case
from xbench.ops.norm import EPSILON
from xbench.ops.reduce import reduced_axis


class Reductions(Core):
    def norm(self, case: Case) -> Layer:
        def layer_norm(x: Node, weight: Node, bias: Node) -> Node:
            x = nodes.mvn(x, constant([-1]), True, EPSILON, "inside_sqrt")
            return nodes.add(nodes.multiply(x, weight), bias)

        def rms_norm(x: Node, weight: Node) -> Node:
            two, minus_one, epsilon = (constant(n, case.dtype) for n in (2, -1, EPSILON))
            mean = nodes.reduce_mean(nodes.power(x, two), constant([-1]), keep_dims=True)
            scale = nodes.power(nodes.sqrt(nodes.add(mean, epsilon)), minus_one)
            return nodes.multiply(weight, nodes.multiply(x, scale))

        def group_norm(x: Node, weight: Node, bias: Node) -> Node:
            x = x if len(case.shape) > 2 else reshape(x, (*case.shape, 1))
            y = nodes.group_normalization(x, weight, bias, case.groups, EPSILON)
            return y if len(case.shape) > 2 else reshape(y, case.shape)

        def batch_norm(x: Node, *weights: Node) -> Node:
            return nodes.batch_norm_inference(x, *weights, EPSILON)

        if case.op in ("layer", "rms"):
            self.composed(f"{compose.NORMS[case.op]}, which OpenVINO fuses where it can")
        norms: dict[str, Define] = {"layer": layer_norm, "rms": rms_norm, "group": group_norm}
        return self._layer(case, norms.get(case.op, batch_norm))

    def softmax(self, case: Case) -> Layer:
        return self._layer(case, lambda x: nodes.softmax(x, case.axis))

    def reduce(self, case: Case) -> Layer:
        axis = reduced_axis(case)

        def argmax(x: Node) -> Node:
            x = reshape(x, (-1,)) if axis is None else x
            top = nodes.topk(x, constant(1), axis or 0, "max", "value", "i32", stable=True)
            return nodes.squeeze(top.output(1), constant([axis or 0]))

        if case.op == "argmax":
            return self._layer(case, argmax)
        axes = constant(list(range(len(case.shape))) if axis is None else [axis])
        return self._layer(case, lambda x: getattr(nodes, f"reduce_{case.op}")(x, axes))

"""Normalisation, softmax and reductions."""

from __future__ import annotations

import numpy as np

from xbench.backends import compose
from xbench.backends.base import Layer, Unsupported
from xbench.backends.onnxruntime.core import Core
from xbench.backends.onnxruntime.graph import Graph, has
from xbench.ops.case import Case
from xbench.ops.norm import EPSILON
from xbench.ops.reduce import reduced_axis

NORMS = {"layer": "LayerNormalization", "rms": "RMSNormalization", "batch": "BatchNormalization"}


class Reductions(Core):
    def norm(self, case: Case) -> Layer:
        graph = Graph.of(case)
        # A node's epsilon, and the statistics of most, are float32 whatever the tensors are.
        if case.dtype == "float64" or (case.op in ("layer", "rms") and not has(NORMS[case.op])):
            self.composed(compose.NORMS[case.op])
            output = _by_definition(case, graph)
        elif case.op == "group":
            self.composed("an instance norm, a scale and a shift, as torch exports it")
            output = _by_instance_norm(case, graph)
        else:
            output = graph.add(NORMS[case.op], *graph.names, epsilon=EPSILON)
        return self._layer(case, graph, output)

    def softmax(self, case: Case) -> Layer:
        graph = Graph.of(case)
        return self._layer(case, graph, graph.add("Softmax", "input", axis=case.axis))

    def reduce(self, case: Case) -> Layer:
        graph, axis = Graph.of(case), reduced_axis(case)
        if (case.op, case.dtype) == ("sum", "int64"):
            raise Unsupported("ONNX Runtime sums int64 in float64, which loses digits")
        if case.op == "argmax":
            x = graph.reshape("input", (-1,)) if axis is None else "input"
            output = graph.add("ArgMax", x, axis=axis or 0, keepdims=0)
        else:
            axes = list(range(len(case.shape))) if axis is None else [axis]
            output = graph.reduce(f"Reduce{case.op.title()}", "input", axes, keep=False)
        return self._layer(case, graph, output)


def _by_instance_norm(case: Case, graph: Graph) -> str:
    x, *weights = graph.names
    weight, bias = (graph.reshape(each, compose.weight_shape(case)) for each in weights)
    neutral = (graph.constant(np.full(case.groups, value), case.dtype) for value in (1, 0))
    grouped = graph.reshape(x, (case.shape[0], case.groups, -1))
    x = graph.add("InstanceNormalization", grouped, *neutral, epsilon=EPSILON)
    return graph.add("Add", graph.add("Mul", graph.reshape(x, case.shape), weight), bias)


def _by_definition(case: Case, graph: Graph) -> str:
    dtype = "float64" if case.dtype == "float64" else "float32"
    x, *weights = (name if dtype == case.dtype else graph.cast(name, dtype) for name in graph.names)
    weight, *others = (graph.reshape(each, compose.weight_shape(case)) for each in weights)
    if case.op == "group":
        x = graph.reshape(x, (case.shape[0], case.groups, -1))
    if case.op != "rms":
        mean = others[1] if case.op == "batch" else graph.reduce("ReduceMean", x, [-1])
        x = graph.add("Sub", x, mean)
    if case.op == "batch":
        variance = others[2]
    else:
        variance = graph.reduce("ReduceMean", graph.add("Mul", x, x), [-1])
    deviation = graph.add("Sqrt", graph.add("Add", variance, graph.constant(EPSILON, dtype)))
    x = graph.add("Mul", graph.reshape(graph.add("Div", x, deviation), case.shape), weight)
    x = graph.add("Add", x, others[0]) if others else x
    return x if dtype == case.dtype else graph.cast(x, case.dtype)

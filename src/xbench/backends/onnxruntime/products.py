"""Matrix products and attention."""

from __future__ import annotations

from xbench.backends import compose
from xbench.backends.base import Layer
from xbench.backends.onnxruntime.core import Core
from xbench.backends.onnxruntime.graph import Graph, has
from xbench.ops.case import Case
from xbench.ops.dtypes import is_float

TRANSPOSED = "a transpose and a product, which ONNX Runtime fuses where it can"


class Products(Core):
    def matmul(self, case: Case) -> Layer:
        graph = Graph.of(case)
        a, b = graph.names
        if case.transpose == "b":
            self.composed(TRANSPOSED)
            b = graph.add("Transpose", b, perm=[0, 2, 1])
        return self._layer(case, graph, graph.add("MatMul", a, b))

    def linear(self, case: Case) -> Layer:
        graph = Graph.of(case)
        if is_float(case.dtype):
            return self._layer(case, graph, graph.add("Gemm", *graph.names, transB=1))
        self.composed(TRANSPOSED)
        x, weight, *bias = graph.names
        y = graph.add("MatMul", x, graph.add("Transpose", weight))
        return self._layer(case, graph, graph.add("Add", y, *bias) if bias else y)

    def attention(self, case: Case) -> Layer:
        graph = Graph.of(case)
        if has("Attention", cuda=self.settings.gpu is not None) and case.dtype != "float64":
            output = graph.add("Attention", *graph.names, is_causal=int(case.causal))
            return self._layer(case, graph, output)
        self.composed(compose.ATTENTION)
        (q, k, v), (folded, unfolded) = graph.names, compose.folded_heads(case)
        q = graph.add(
            "Mul", graph.reshape(q, folded), graph.constant(case.head_size**-0.5, case.dtype)
        )
        scores = graph.add("MatMul", q, graph.add("Transpose", k, perm=[0, 1, 3, 2]))
        if case.causal:
            mask = graph.constant(compose.causal_mask(case, case.dtype), case.dtype)
            scores = graph.add("Add", scores, mask)
        output = graph.add("MatMul", graph.add("Softmax", scores, axis=-1), v)
        return self._layer(case, graph, graph.reshape(output, unfolded))

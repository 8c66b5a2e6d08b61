"""Matrix products and attention."""

from __future__ import annotations

from xbench.backends.base import Layer
from xbench.backends.openvino.core import Core, Node, constant, nodes, reshape
from xbench.ops.case import Case


class Products(Core):
    def matmul(self, case: Case) -> Layer:
        return self._layer(case, lambda a, b: nodes.matmul(a, b, False, case.transpose == "b"))

    def linear(self, case: Case) -> Layer:
        def define(x: Node, weight: Node, bias: Node = None) -> Node:
            y = nodes.matmul(x, weight, False, True)
            return y if bias is None else nodes.add(y, bias)

        return self._layer(case, define)

    def attention(self, case: Case) -> Layer:
        share, rest = case.heads // case.kv_heads, (case.kv_length, case.head_size)

        def repeat(x: Node) -> Node:
            x = nodes.unsqueeze(x, constant(2))
            x = nodes.broadcast(x, constant([case.batch, case.kv_heads, share, *rest]))
            return reshape(x, (case.batch, case.heads, *rest))

        def define(q: Node, k: Node, v: Node) -> Node:
            k, v = (k, v) if share == 1 else (repeat(k), repeat(v))
            return nodes.scaled_dot_product_attention(q, k, v, causal=case.causal)

        if share > 1:
            self.composed("a repeat of the keys and values, and attention")
        return self._layer(case, define)

"""Matrix products and attention."""

from __future__ import annotations

from functools import partial

import torch
from torch.nn import functional

from xbench.backends.base import Layer
from xbench.backends.torch.core import Core
from xbench.ops.case import Case


class Products(Core):
    def matmul(self, case: Case) -> Layer:
        return (lambda a, b: torch.matmul(a, b.mT)) if case.transpose == "b" else torch.matmul

    def linear(self, case: Case) -> Layer:
        return functional.linear

    def attention(self, case: Case) -> Layer:
        attend = partial(functional.scaled_dot_product_attention, is_causal=case.causal)
        share = case.heads // case.kv_heads
        if share == 1:
            return attend
        if torch.__version__ >= "2.5":  # it compares as a version, not as text
            return partial(attend, enable_gqa=True)
        self.composed("a repeat of the keys and values, and attention")
        return lambda q, k, v: attend(q, *(x.repeat_interleave(share, 1) for x in (k, v)))

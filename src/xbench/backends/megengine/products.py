"""Matrix products and attention."""

from __future__ import annotations

from functools import partial

import megengine
import numpy as np
from megengine import functional

from xbench.backends import compose
from xbench.backends.base import Layer, Tensor, Unsupported
from xbench.backends.megengine.core import Core
from xbench.ops.case import Case
from xbench.ops.dtypes import HALVES


def _compute_mode(case: Case) -> str:
    if case.dtype not in ("float32", "float16"):
        raise Unsupported(f"MegEngine has no {case.dtype} matrix product")
    return "float32" if case.dtype == "float16" else "default"  # or it would sum in 16 bits


class Products(Core):
    def matmul(self, case: Case) -> Layer:
        mode = _compute_mode(case)
        return partial(functional.matmul, transpose_b=case.transpose == "b", compute_mode=mode)

    def linear(self, case: Case) -> Layer:
        return partial(functional.linear, compute_mode=_compute_mode(case))

    def attention(self, case: Case) -> Layer:
        self.composed(compose.ATTENTION)
        folded, _ = compose.folded_heads(case)
        scale = megengine.Tensor(case.head_size**-0.5, dtype="float32")
        mask = megengine.Tensor(compose.causal_mask(case, np.float32)) if case.causal else None

        def layer(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            scores = functional.matmul(q.reshape(folded) * scale, k, transpose_b=True)
            weights = functional.softmax(scores if mask is None else scores + mask, 3)
            return functional.matmul(weights, v).reshape(q.shape)

        return self._in_float32(layer, case) if case.dtype in HALVES else layer

"""Pooling."""

from __future__ import annotations

from functools import partial

import torch
from torch.nn import functional

from xbench.backends.base import Layer, Unsupported
from xbench.backends.torch.core import Core
from xbench.ops import pool
from xbench.ops.case import Case
from xbench.ops.dtypes import HALVES


class Pooling(Core):
    def pool(self, case: Case) -> Layer:
        function = getattr(functional, f"{case.op.replace('-', '_')}_pool{case.dims}d")
        if case.op in ("max", "avg"):
            kernel, stride, padding = case.kernel, case.stride, case.padding
            return lambda x: function(x, kernel, stride, padding)
        size = case.output_size
        if case.op != "fractional-max":
            return lambda x: function(x, size)
        if case.dtype in HALVES and max(size) > 2:
            raise Unsupported("torch places fractional windows in 16 bits, so they differ")
        samples = torch.full((case.batch, case.channels, case.dims), pool.FRACTIONAL_SAMPLE)
        samples = samples.to(self.device, getattr(torch, case.dtype))
        return partial(function, kernel_size=case.kernel, output_size=size, _random_samples=samples)

"""Convolution."""

from __future__ import annotations

from functools import partial

from jax import lax

from xbench.backends.base import Layer
from xbench.backends.jax.core import Core
from xbench.ops import conv
from xbench.ops.case import Case


class Convolution(Core):
    def conv2d(self, case: Case) -> Layer:
        shape = conv.geometry(case)
        convolve = partial(
            lax.conv_general_dilated,
            window_strides=case.stride,
            padding=list(zip(shape.before, shape.after, strict=True)),
            rhs_dilation=case.dilation,
            dimension_numbers=("NHWC", "HWIO", "NHWC") if self.nhwc else ("NCHW", "OIHW", "NCHW"),
            feature_group_count=shape.groups,
            precision="default" if self.settings.tf32 else "highest",
        )
        if not case.bias:
            return convolve
        return lambda x, w, b: convolve(x, w) + (b if self.nhwc else b[:, None, None])

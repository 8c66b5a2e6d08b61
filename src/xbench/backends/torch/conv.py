"""Convolution."""

from __future__ import annotations

import torch
from torch.nn import functional

from xbench.backends.base import Layer
from xbench.backends.torch.core import Core
from xbench.ops import conv
from xbench.ops.case import Case


class Convolution(Core):
    def conv2d(self, case: Case) -> Layer:
        shape = conv.geometry(case)
        stride, padding, dilation, groups = case.stride, case.padding, case.dilation, shape.groups
        if padding == "same" and max(stride) > 1:
            self.composed("pad and conv2d, as torch pads unevenly only at stride 1")
            sides = (shape.before[1], shape.after[1], shape.before[0], shape.after[0])
            return lambda x, w, b=None: torch.conv2d(
                functional.pad(x, sides), w, b, stride, 0, dilation, groups
            )
        return lambda x, w, b=None: torch.conv2d(x, w, b, stride, padding, dilation, groups)

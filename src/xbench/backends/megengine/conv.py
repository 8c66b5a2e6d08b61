"""Convolution."""

from __future__ import annotations

from megengine import functional

from xbench.backends.base import Layer, Unsupported
from xbench.backends.megengine.core import Core
from xbench.ops import conv
from xbench.ops.case import Case


class Convolution(Core):
    def conv2d(self, case: Case) -> Layer:
        if case.dtype not in ("float32", "float16"):
            raise Unsupported(f"MegEngine has no {case.dtype} convolution")
        if case.dtype == "float16" and self.settings.gpu is not None:
            # compute_mode="float32" would change that, but rules out its large-kernel algorithms.
            self.notes.append("MegEngine sums in float16 on CUDA, where others sum in float32")
        shape = conv.geometry(case)
        stride, padding, dilation, groups = case.stride, case.padding, case.dilation, shape.groups
        if padding != "same":
            return lambda x, w, b=None: functional.conv2d(
                x, w, b, stride, padding, dilation, groups
            )
        self.composed("conv2d and a crop, as MegEngine pads both sides alike")
        # Pad one stride more, and drop the outputs that this adds.
        extra = [after - before for before, after in zip(shape.before, shape.after, strict=True)]
        padding = tuple(b + e * s for b, e, s in zip(shape.before, extra, stride, strict=True))
        rows, columns = (slice(e, e + n) for e, n in zip(extra, shape.output, strict=True))
        return lambda x, w, b=None: functional.conv2d(x, w, b, stride, padding, dilation, groups)[
            :, :, rows, columns
        ]

"""Pooling."""

from __future__ import annotations

from megengine import functional

from xbench.backends import compose
from xbench.backends.base import Layer, Unsupported
from xbench.backends.megengine.core import Core, native
from xbench.ops import pool
from xbench.ops.case import Case
from xbench.ops.dtypes import HALVES, is_float


class Pooling(Core):
    def pool(self, case: Case) -> Layer:
        if not is_float(case.dtype):
            raise Unsupported(f"MegEngine has no {case.dtype} pooling")
        # Its adaptive pooling is a plain one with a fixed window, so it is used only as that.
        sliding = pool.sliding(case)
        if sliding is None:
            return self._pool_by_slices(case)
        kernel, stride, padding = sliding.kernel, sliding.stride, sliding.padding
        n, c, size = case.batch, case.channels, pool.output_size(case)
        if case.dims == 2:
            return self._pool2d(case, kernel, stride, padding)
        if case.dims == 1:
            self.composed("2-D pooling on a view with one more axis")
            row = self._pool2d(case, (1, *kernel), (1, *stride), (0, *padding))
            return lambda x: row(x.reshape(n, c, 1, -1)).reshape(n, c, -1)
        self.composed("two 2-D poolings, over each plane and then across planes")
        depth, *plane = case.resolution
        within = self._pool2d(case, kernel[1:], stride[1:], padding[1:])
        across = self._pool2d(case, (kernel[0], 1), (stride[0], 1), (padding[0], 0))
        return lambda x: across(within(x.reshape(n, -1, *plane)).reshape(n, c, depth, -1)).reshape(
            n, c, *size
        )

    def _pool_by_slices(self, case: Case) -> Layer:
        if self.nhwc and case.backward:
            raise Unsupported("a MegEngine bug: the gradient of a concatenation fails in NHWC")
        self.composed(compose.BY_SLICES)
        reduction = functional.max if pool.is_max(case) else functional.mean
        layer = compose.pool_by_slices(
            case,
            lambda x, axis, *span: reduction(x[compose.along(axis, *span)], axis, True),
            functional.concat,
        )
        if pool.is_max(case) or case.dtype not in HALVES:
            return layer
        return compose.in_float32(layer, native(case.dtype))  # its mean is float32 in any case

    def _pool2d(
        self, case: Case, kernel: tuple[int, ...], stride: tuple[int, ...], padding: tuple[int, ...]
    ) -> Layer:
        square = kernel[0] == kernel[1] and stride[0] == stride[1]
        fast_path = (kernel[0] in (2, 3) and stride[0] <= 2) or (
            pool.is_max(case) and kernel[0] in (4, 5) and stride[0] == 2
        )
        if case.dtype in HALVES and self.settings.gpu is None and square and fast_path:
            raise Unsupported(
                "a MegEngine bug: 16-bit pooling with this window computes nothing on a CPU"
            )
        if pool.is_max(case):
            return lambda x: functional.max_pool2d(x, kernel, stride, padding)
        return lambda x: functional.avg_pool2d(x, kernel, stride, padding, mode="average")

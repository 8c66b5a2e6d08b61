"""Depthwise convolution by FFT, whose cost hardly grows with the kernel.

xbench dwconv --kernel 7,17,27 -b torch,examples/fft_dwconv.py
"""

from torch.fft import irfft2, rfft2

from xbench.backends import Unsupported
from xbench.backends.torch import TorchBackend


class FftDwconv(TorchBackend):
    def dwconv(self, case):
        (height, width), (kh, kw) = case.resolution, case.kernel
        plain = case.stride == case.dilation == (1, 1) and not case.bias
        if not plain or case.padding != ((kh - 1) / 2, (kw - 1) / 2) or case.dtype != "float32":
            raise Unsupported("the FFT kernel needs float32, an odd kernel and the default window")
        size = (height + kh - 1, width + kw - 1)  # room for the result not to wrap around

        def layer(x, weight):
            spectrum = rfft2(x, size) * rfft2(weight[:, 0].flip(-2, -1), size)
            return irfft2(spectrum, size)[..., kh // 2 :, kw // 2 :][..., :height, :width]

        return layer

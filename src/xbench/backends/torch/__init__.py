"""The adapter for torch. A layer is an eager call."""

from xbench.backends.torch.conv import Convolution
from xbench.backends.torch.elementwise import Elementwise
from xbench.backends.torch.pool import Pooling
from xbench.backends.torch.products import Products
from xbench.backends.torch.reductions import Reductions


class TorchBackend(Convolution, Pooling, Products, Reductions, Elementwise):
    pass

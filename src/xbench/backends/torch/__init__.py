"""The adapter for torch. A layer is an eager call."""

from xbench.backends.torch.conv import Convolution
from xbench.backends.torch.elementwise import Elementwise
from xbench.backends.torch.pool import Pooling


class TorchBackend(Convolution, Pooling, Elementwise):
    pass

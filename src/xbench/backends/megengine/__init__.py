"""The adapter for MegEngine. A layer is an eager call."""

import os

# Read at import. Its file of tuned algorithms does not record the CPU, so it can mislead.
os.environ.setdefault("MGE_FASTRUN_CACHE_TYPE", "MEMORY")

from xbench.backends.megengine.conv import Convolution
from xbench.backends.megengine.elementwise import Elementwise
from xbench.backends.megengine.pool import Pooling
from xbench.backends.megengine.products import Products
from xbench.backends.megengine.reductions import Reductions


class MegEngineBackend(Convolution, Pooling, Products, Reductions, Elementwise):
    pass

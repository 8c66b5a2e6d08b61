"""The adapter for MegEngine. A layer is an eager call."""

import os

# Read at import. Its file of tuned algorithms does not record the CPU, so it must not outlive the
# command.
os.environ.setdefault(
    "MGE_FASTRUN_CACHE_TYPE", "FILE" if "XBENCH_SCRATCH" in os.environ else "MEMORY"
)
os.environ.setdefault("MGE_FASTRUN_CACHE_DIR", os.environ.get("XBENCH_SCRATCH", ""))

from xbench.backends.megengine.conv import Convolution
from xbench.backends.megengine.elementwise import Elementwise
from xbench.backends.megengine.pool import Pooling
from xbench.backends.megengine.products import Products
from xbench.backends.megengine.reductions import Reductions


class MegEngineBackend(Convolution, Pooling, Products, Reductions, Elementwise):
    pass

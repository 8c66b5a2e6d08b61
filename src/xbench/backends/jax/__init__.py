"""The adapter for JAX. A layer is one jitted call, with its operands as arguments."""

from xbench.backends.jax.conv import Convolution
from xbench.backends.jax.elementwise import Elementwise
from xbench.backends.jax.pool import Pooling
from xbench.backends.jax.products import Products
from xbench.backends.jax.reductions import Reductions


class JaxBackend(Convolution, Pooling, Products, Reductions, Elementwise):
    pass

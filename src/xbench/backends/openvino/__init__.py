"""The adapter for OpenVINO on a CPU. A layer is one inference of a compiled model."""

from xbench.backends import telemetry

telemetry.switch_off()

from xbench.backends.openvino.conv import Convolution
from xbench.backends.openvino.elementwise import Elementwise
from xbench.backends.openvino.pool import Pooling
from xbench.backends.openvino.products import Products
from xbench.backends.openvino.reductions import Reductions


class OpenVinoBackend(Convolution, Pooling, Products, Reductions, Elementwise):
    pass

"""The adapter for ONNX Runtime. A layer is one run of a session."""

from xbench.backends import telemetry

telemetry.switch_off()

from xbench.backends.onnxruntime.conv import Convolution
from xbench.backends.onnxruntime.elementwise import Elementwise
from xbench.backends.onnxruntime.pool import Pooling
from xbench.backends.onnxruntime.products import Products
from xbench.backends.onnxruntime.reductions import Reductions


class OnnxRuntimeBackend(Convolution, Pooling, Products, Reductions, Elementwise):
    pass

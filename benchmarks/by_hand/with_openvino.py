"""A model compiled for latency in float32, run by an infer request that copies nothing."""

import sys

import numpy as np
from timing import THREADS, main

sys.modules["openvino_telemetry"] = None

import openvino  # noqa: E402
from openvino import opset13 as ops  # noqa: E402

ONES = [1, 1]
GRAPHS = {
    "dwconv": lambda x, w: ops.group_convolution(x, w[:, None], ONES, [3, 3], [3, 3], ONES),
    "conv2d": lambda x, w: ops.convolution(x, w, ONES, ONES, ONES, ONES),
    "pool max": lambda x: ops.max_pool(x, [2, 2], ONES, [0, 0], [0, 0], [2, 2]).output(0),
    "matmul": lambda a, b: ops.matmul(a, b, False, False),
    "linear": lambda x, w: ops.matmul(x, w, False, True),
    "attention": ops.scaled_dot_product_attention,
    "norm layer": lambda x, w, b: ops.mvn(x, [-1], True, 1e-5, "inside_sqrt") * w + b,
    "softmax": lambda x: ops.softmax(x, -1),
    "reduce sum": lambda x: ops.reduce_sum(x, [-1]),
    "elementwise add": ops.add,
    "create ones": lambda x: ops.broadcast(x, [1 << 20]),
}


def make_run(case, data, weights):
    data = data or [np.ones(1, "float32")]
    inputs = [ops.parameter(array.shape, np.float32) for array in data]
    model = openvino.Model([GRAPHS[case["call"]](*inputs, *weights)], inputs)
    properties = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": THREADS,
        "ENABLE_HYPER_THREADING": True,
    }
    request = openvino.Core().compile_model(model, "CPU", properties).create_infer_request()
    for port, array in enumerate(data):
        request.get_input_tensor(port).data[...] = array
    return lambda: request.infer(share_outputs=True)


main(make_run)

"""A model of one node with its weights as initializers, run by InferenceSession.run."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper
from timing import THREADS, main

NODES = {
    "dwconv": ("Conv", {"pads": [3] * 4, "group": 64}),
    "conv2d": ("Conv", {"pads": [1] * 4}),
    "pool max": ("MaxPool", {"kernel_shape": [2, 2], "strides": [2, 2]}),
    "matmul": ("MatMul", {}),
    "linear": ("Gemm", {"transB": 1}),
    "attention": ("Attention", {}),
    "norm layer": ("LayerNormalization", {}),
    "softmax": ("Softmax", {}),
    "reduce sum": ("ReduceSum", {"keepdims": 0}),
    "elementwise add": ("Add", {}),
    "create ones": ("ConstantOfShape", {"value": numpy_helper.from_array(np.ones(1, "float32"))}),
}


def make_run(case, data, weights):
    op, attributes = NODES[case["call"]]
    data = data or [np.array([1 << 20])]
    weights = [np.array([-1])] if op == "ReduceSum" else weights
    feed = {f"x{index}": array for index, array in enumerate(data)}
    constants = [numpy_helper.from_array(array, f"w{i}") for i, array in enumerate(weights)]
    declare, element_type = helper.make_tensor_value_info, helper.np_dtype_to_tensor_dtype
    graph = helper.make_graph(
        [helper.make_node(op, [*feed, *(w.name for w in constants)], ["y"], **attributes)],
        "model",
        [declare(name, element_type(array.dtype), array.shape) for name, array in feed.items()],
        [declare("y", element_type(np.dtype("float32")), None)],
        constants,
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 23)], ir_version=11)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = THREADS
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda: session.run(None, feed)


main(make_run)

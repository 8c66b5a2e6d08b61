"""The cells that may be `unsupported`. Any other that an adapter declines is a fault."""

from xbench.ops import operator, pool
from xbench.ops.dtypes import HALVES, is_float
from xbench.ops.elementwise import compute_dtype

CONVOLUTIONS = ("dwconv", "conv2d")
PRODUCTS = ("matmul", "linear")


def declines(backend, case, layout=None):
    op = case.params.get("op")
    dtype = compute_dtype(case) if case.operator == "elementwise" else case.dtype
    if layout == "nhwc" and _has_no_nhwc_form(backend, case):
        return True
    return RULES[backend](case, op, dtype)


def _has_no_nhwc_form(backend, case):
    image = operator(case.operator).result(case)
    if not image.image:  # it runs unchanged
        return False
    rank, op = len(image.shape), case.params.get("op")
    if backend == "megengine":
        if op == "int-div" and compute_dtype(case) == "int32":
            return True
        is_sliced = case.operator == "pool" and pool.sliding(case) is None
        return rank != 4 or (case.backward and (case.operator == "norm" or is_sliced))
    return rank not in (4, 5) or (backend, op, rank, case.dtype) == ("torch", "max", 5, "uint8")


def _torch(case, op, dtype):
    if case.operator in CONVOLUTIONS:
        return dtype in ("int32", "uint8") and max(case.dilation) > 1
    if case.operator != "pool":
        return False
    if not is_float(dtype):
        return op != "max" or case.dims == 1
    if op == "avg":
        return case.dims == 3 and dtype in HALVES
    if op != "fractional-max":
        return False
    axes = zip(case.resolution, case.kernel, case.output_size, strict=True)
    is_tight = case.dims == 3 and any(length < kernel + outputs for length, kernel, outputs in axes)
    return is_tight or (dtype in HALVES and max(case.output_size) > 2)


def _jax(case, op, dtype):
    return False


def _numpy(case, op, dtype):
    return (
        case.backward
        or "bfloat16" in case.dtypes
        or case.operator in (*CONVOLUTIONS, "pool")
        or op == "gelu"
        or (op, dtype) == ("rand", "float16")
    )


def _megengine(case, op, dtype):
    if case.dtypes & {"float64", "int64"}:
        return True
    if case.operator in (*CONVOLUTIONS, *PRODUCTS):
        return dtype not in ("float32", "float16")
    if case.operator == "pool":
        plain = pool.sliding(case)
        # Its fast path, for small windows at small strides, computes nothing in 16 bits.
        is_buggy = dtype in HALVES and plain and plain.kernel[-1] <= 5 and plain.stride[-1] <= 2
        return not is_float(dtype) or is_buggy
    if op in ("add-inplace", "rand"):
        return dtype != "float32"
    return dtype == "int32" and op in ("argmax", "mul", "add-alpha", "square", "cube")


def _onnxruntime(case, op, dtype):
    if case.backward or "bfloat16" in case.dtypes:
        return True
    if case.operator in CONVOLUTIONS:
        return dtype not in ("float32", "float16")
    if case.operator in PRODUCTS:
        return dtype == "uint8"
    if case.operator == "pool":
        missing = ("int64", "int32") if pool.is_max(case) else ("float64",)
        return dtype in missing and pool.sliding(case) is not None
    return (op, dtype) in [
        ("sum", "int64"),
        ("sum", "uint8"),
        ("relu", "uint8"),
        ("gelu", "float64"),
        ("rand", "float16"),
    ]


def _openvino(case, op, dtype):
    if case.backward or case.dtypes & {"float64", "int64"}:
        return True
    if case.dtypes & set(HALVES):  # these depend on the CPU
        return not (op == "cast" and case.dtypes <= {"float32", *HALVES})
    if case.operator == "create" or op in ("eq", "gt", "cast", "argmax"):
        return False
    if dtype == "int32":
        exact = ("add", "sub", "mul", "square", "cube", "add-inplace", "add-alpha", "add-scalar")
        return op not in exact
    if dtype == "uint8":
        return op not in ("relu", "int-div", "max", "adaptive-max", "fractional-max")
    return False


RULES = {
    "torch": _torch,
    "megengine": _megengine,
    "jax": _jax,
    "onnxruntime": _onnxruntime,
    "numpy": _numpy,
    "openvino": _openvino,
}

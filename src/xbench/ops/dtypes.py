"""The element types, and how they combine."""

import re
from math import log2

ITEM_BYTES = {
    "float64": 8,
    "float32": 4,
    "float16": 2,
    "bfloat16": 2,
    "int64": 8,
    "int32": 4,
    "int16": 2,
    "int8": 1,
    "uint8": 1,
    "bool": 1,
    "complex64": 8,
}
EVERY_DTYPE = tuple(ITEM_BYTES)  # what a tensor may hold
# What an operator computes in. Of two, the earlier is the type of a mixed result.
DTYPES = ("float64", "float32", "float16", "bfloat16", "int64", "int32", "uint8")
HALVES = ("float16", "bfloat16")

ALIASES = {
    **dict.fromkeys(("fp64", "f64", "double"), "float64"),
    **dict.fromkeys(("fp32", "f32", "float"), "float32"),
    **dict.fromkeys(("fp16", "f16", "half"), "float16"),
    "bf16": "bfloat16",
    **dict.fromkeys(("i64", "long"), "int64"),
    **dict.fromkeys(("i32", "int"), "int32"),
    **dict.fromkeys(("i16", "short"), "int16"),
    "i8": "int8",
    "u8": "uint8",
    **dict.fromkeys(("c64", "cfloat"), "complex64"),
}
# Names of real types and precisions, which must not be taken for a misspelling of another.
OTHER_DTYPES = re.compile(
    r"q?u?int(2|4|8|16|32|64)|[siu](4|8|16|32)|(fp|f|float|bf)[468].*|e[45]m[23].*|nf4|tf32|bool"
    r"|w[0-9]+a[0-9]+|complex[0-9]*|mixed|amp"
)

# The gap between 1 and the next number.
EPSILON = {"float64": 2.0**-52, "float32": 2.0**-23, "float16": 2.0**-10, "bfloat16": 2.0**-7}
SMALLEST_NORMAL = {
    "float64": 2.0**-1022,
    "float32": 2.0**-126,
    "float16": 2.0**-14,
    "bfloat16": 2.0**-126,
}


def is_float(dtype: str) -> bool:
    return dtype in EPSILON


def promote(first: str, second: str) -> str:
    """The type of a mixed result, as torch and JAX agree: any float beats any integer."""
    if {first, second} == set(HALVES):
        return "float32"
    return min(first, second, key=DTYPES.index)


def reach(dtype: str) -> int:
    """An n for which the dtype holds 2^n with room to spare and, if it is a float, 2^-n."""
    if is_float(dtype):
        return round(-log2(SMALLEST_NORMAL[dtype]))
    return 8 * ITEM_BYTES[dtype] - (1 if dtype == "uint8" else 2)

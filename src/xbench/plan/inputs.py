"""The --input syntax: NAME=SHAPE[:DTYPE][:LOW..HIGH] or NAME=[V,V,...][:DTYPE].

Either may hold {n} or {2*n}.
"""

import ast
import operator
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from math import isfinite
from typing import Any

import numpy as np

from xbench.errors import UsageError, suggest
from xbench.ops.case import DTYPE, Param, by
from xbench.ops.dtypes import EVERY_DTYPE, is_float
from xbench.plan import syntax
from xbench.plan.options import naming
from xbench.plan.syntax import BadValue
from xbench.protocol.inputs import Input, integer_bounds

ANY_DTYPE = replace(DTYPE, words=EVERY_DTYPE)
SHAPE = Param("shape", "shape", None, "", minimum=0)
FORM = "write NAME=SHAPE[:DTYPE][:LOW..HIGH], such as x=4096x256 or i=4K:int64:0..999"
ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.FloorDiv: operator.floordiv,
}


def parse_inputs(
    texts: Iterable[str], lets: Mapping[str, Any], dtypes: Mapping[str, str] | str
) -> list[Input]:
    """`dtypes` is for the inputs that name none: one for all, or one for each name."""
    inputs: dict[str, Input] = {}
    for text in texts:
        with naming("--input", text):
            filled = re.sub(r"{([^{}]*)}", lambda braces: _evaluated(braces[1], lets), text)
            parsed = _parse(filled, dtypes)
        if parsed.name in inputs:
            raise UsageError(f"--input {parsed.name} is given twice; sweep a size with --let")
        inputs[parsed.name] = parsed
    return list(inputs.values())


def _parse(text: str, dtypes: Mapping[str, str] | str) -> Input:
    name, _, rest = (part.strip() for part in text.rpartition("="))
    shape, *parts = (part.strip() for part in rest.split(":"))
    ranges = [part for part in parts if ".." in part]
    dtype_names = [part for part in parts if ".." not in part]
    if not (name and shape) or len(ranges) > 1 or len(dtype_names) > 1 or "=" in name:
        raise BadValue(FORM)
    if not isinstance(dtypes, str) and name not in dtypes:
        raise BadValue(f"the model has no such input. {suggest(name, dtypes)}")
    default = dtypes if isinstance(dtypes, str) else dtypes[name]
    dtype = _one_value(ANY_DTYPE, dtype_names[0]) if dtype_names else default
    if shape.startswith("[") and not ranges:
        return _literal(name, shape, dtype)
    if re.search(r"[,(\[]|\.\.", shape):
        raise BadValue("write one shape, such as 4096x256. To sweep it, use x={n}x256 and --let n=")
    if re.fullmatch(r"-[\d.]+|\d*\.\d*", shape):
        raise BadValue(f"{shape} is no shape. For an input of that value, write {name}=[{shape}]")
    return Input(
        name, _one_value(SHAPE, shape), dtype, _bounds(ranges[0], dtype) if ranges else None
    )


def _literal(name: str, text: str, dtype: str) -> Input:
    try:
        values = np.array(ast.literal_eval(text))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        values = np.array(None)
    if values.dtype.kind not in "biuf" or not values.size:
        raise BadValue("write numbers in brackets, such as [0.667,1,0.8] or [[1,2],[3,4]]")
    least, most = _limits(dtype)
    if not least <= values.min() <= values.max() <= most:
        raise BadValue(f"the values must lie within {least:g}..{most:g} for {dtype}")
    if _is_whole(dtype) and (values % 1).any():
        raise BadValue(f"{dtype} holds only whole numbers")
    return Input(name, values.shape, dtype, literal=tuple(values.reshape(-1).tolist()))


def inputs_text(texts: Iterable[str]) -> str:
    """The --input options, as a table shows them."""
    return ", ".join(text.replace(" ", "") for text in texts)


def _one_value(param: Param, text: str) -> Any:
    value, *more = syntax.parse(param, text)
    if more:
        raise BadValue(FORM)
    return value


def _is_whole(dtype: str) -> bool:
    return not is_float(dtype) and dtype != "complex64"


def _limits(dtype: str) -> tuple[float, float]:
    if _is_whole(dtype):
        return integer_bounds(dtype)
    most = float(np.finfo("float32" if dtype == "bfloat16" else dtype).max)
    return -most, most


def _bounds(text: str, dtype: str) -> tuple[float, float]:
    parse = _integer if _is_whole(dtype) else _number
    low, high = map(parse, text.split("..", 1))
    least, most = _limits(dtype)
    if not least <= low <= high <= most:
        raise BadValue(f"the range must rise, and lie within {least:g}..{most:g} for {dtype}")
    return low, high


def _integer(text: str) -> float:
    return syntax.whole_number(text, minimum=-(2**63))


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        return _integer(text)  # such as 4K
    if not isfinite(number):
        raise BadValue(f"'{text}' is not a finite number")
    return number


def _evaluated(text: str, lets: Mapping[str, Any]) -> str:
    def value(node: ast.expr) -> Any:
        match node:
            case ast.Name(id=name) if name in lets:
                return lets[name]
            case ast.Name(id=name):
                raise BadValue(f"{name} has no values; give them as --let {name}=1K,64K")
            case ast.Constant(value=int(number)):
                return number
            case ast.BinOp(left=left, op=op, right=right) if type(op) in ARITHMETIC:
                operands = value(left), value(right)
                if all(isinstance(operand, int) for operand in operands):
                    return ARITHMETIC[type(op)](*operands)
        raise SyntaxError

    try:
        result = value(ast.parse(text.strip()[:200], mode="eval").body)
    except (SyntaxError, ZeroDivisionError):
        raise BadValue("braces hold a --let name, or whole numbers joined by + - * //") from None
    return by(result) if isinstance(result, tuple) else str(result)

"""The --input syntax: NAME=SHAPE[:DTYPE][:LOW..HIGH], where a shape may hold {n} or {2*n}."""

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
from xbench.workloads.inputs import Input, integer_bounds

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
            parsed = _parse(re.sub(r"{([^{}]*)}", lambda x: _filled(x[1], lets), text), dtypes)
        if inputs.setdefault(parsed.name, parsed) is not parsed:
            raise UsageError(f"--input {parsed.name} is given twice; sweep a size with --let")
    return list(inputs.values())


def _parse(text: str, dtypes: Mapping[str, str] | str) -> Input:
    name, _, rest = (part.strip() for part in text.rpartition("="))
    shape, *parts = (part.strip() for part in rest.split(":"))
    ranges = [part for part in parts if ".." in part]
    named = [part for part in parts if ".." not in part]
    if not (name and shape) or ranges[1:] or named[1:] or "=" in name:
        raise BadValue(FORM)
    if re.search(r"[,(\[]|\.\.", shape):
        raise BadValue("write one shape, such as 4096x256. To sweep it, use x={n}x256 and --let n=")
    if not isinstance(dtypes, str) and name not in dtypes:
        raise BadValue(f"the model has no such input. {suggest(name, dtypes)}")
    default = dtypes if isinstance(dtypes, str) else dtypes[name]
    dtype = _only(ANY_DTYPE, named[0]) if named else default
    return Input(name, _only(SHAPE, shape), dtype, _bounds(ranges[0], dtype) if ranges else None)


def _only(param: Param, text: str) -> Any:
    value, *more = syntax.parse(param, text)
    if more:
        raise BadValue(FORM)
    return value


def _bounds(text: str, dtype: str) -> tuple[float, float]:
    ends = text.split("..", 1)
    if is_float(dtype) or dtype == "complex64":
        most = float(np.finfo("float32" if dtype == "bfloat16" else dtype).max)
        least, (low, high) = -most, map(_number, ends)
    else:
        least, most = integer_bounds(dtype)
        low, high = (syntax.whole_number(end, -(2**63)) for end in ends)
    if not least <= low <= high <= most:
        raise BadValue(f"the range must rise, and lie within {least:g}..{most:g} for {dtype}")
    return low, high


def _number(text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        return syntax.whole_number(text, -(2**63))
    if not isfinite(number):
        raise BadValue(f"'{text}' is not a finite number")
    return number


def _filled(text: str, lets: Mapping[str, Any]) -> str:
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
        found = value(ast.parse(text.strip()[:200], mode="eval").body)
    except (SyntaxError, ZeroDivisionError):
        raise BadValue("braces hold a --let name, or whole numbers joined by + - * //") from None
    return by(found) if isinstance(found, tuple) else str(found)

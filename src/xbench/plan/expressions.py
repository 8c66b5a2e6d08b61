"""`xbench expr`: its codes become columns, and its --let values and dtypes become rows."""

import ast
import keyword
import os
import re
import warnings
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from textwrap import dedent
from typing import Any

from xbench.errors import UsageError, suggest
from xbench.ops.case import Case, Param
from xbench.plan import syntax
from xbench.plan.groups import Plan, plan_of_axes
from xbench.plan.inputs import ANY_DTYPE, SHAPE, parse_inputs
from xbench.plan.options import Options, naming
from xbench.plan.syntax import BadValue
from xbench.plan.targets import Catalogue, Column, Target, as_columns, plan_targets
from xbench.workloads.expression.code import names_in

PREFIX = re.compile(r"\s*([A-Za-z_][\w.-]*)\s*:(?!=)")
GRAPH_RUNTIMES = ("onnxruntime", "openvino")
LONGEST_LABEL = 28
WHOLE = Param("let", "count", None, "", minimum=-(2**63))
TAKEN = ("np", "xp", "device", "dtype", "input", "code", "setup")


def expression_columns(
    codes: Sequence[str], setups: Sequence[str], options: Options, catalogue: Catalogue
) -> list[Target]:
    if options.backend is None:
        prefixes = [found[1] for text in (*codes, *setups) if (found := PREFIX.match(text))]
        named = [name for name in dict.fromkeys(prefixes) if name in catalogue]
        options = replace(options, backend=",".join(named or ["torch"]))
    targets = plan_targets(options, catalogue)
    for target in targets:
        if target.backend in GRAPH_RUNTIMES:
            raise UsageError(
                f"{target.backend} runs graphs, not Python code. To time a model or a function "
                f"on it, use: xbench model FILE -b {target.backend}"
            )
    confined = [_confined(text, "the code", targets, catalogue) for text in codes]
    prepared = [_confined(text, "--setup", targets, catalogue) for text in setups]

    def columns(target: Target) -> list[Column]:
        setup = "\n".join(text for text, users in prepared if target in users)
        own = [(n, text) for n, (text, users) in enumerate(confined, 1) if target in users]
        if not own:
            raise UsageError(f"no code is for {target.label}; give it one, or drop it from -b")
        shared = {"setup": setup} if setup else {}
        return [Column(_label(text, n), {"code": text, **shared}) for n, text in own]

    return as_columns(targets, columns)


def _confined(
    text: str, place: str, targets: list[Target], catalogue: Catalogue
) -> tuple[str, list[Target]]:
    """The code without its prefix, and the targets that it is for."""
    users: dict[str, list[Target]] = {}
    for target in targets:
        backend = os.path.basename(target.backend).removesuffix(".py")
        for name in {target.label, target.label.partition(":")[0], backend}:
            users.setdefault(name, []).append(target)
    for name in sorted(users, key=len, reverse=True):
        if found := re.match(rf"\s*{re.escape(name)}\s*:(?!=)[ \t]*", text):
            return _checked(text[found.end() :], place), users[name]
    if (found := PREFIX.match(text)) and not keyword.iskeyword(found[1]):
        hint = (
            "Add it to -b." if found[1] in catalogue else suggest(found[1], {**users, **catalogue})
        )
        raise UsageError(f"{place} starts with '{found[1]}:', which is none of the targets. {hint}")
    return _checked(text, place), targets


def _checked(text: str, place: str) -> str:
    """Compiled here only to find a syntax error before any framework loads."""
    source = dedent(text.replace("\r\n", "\n")).strip()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(source, place, "exec", dont_inherit=True)
            if place != "--setup" and re.search(r"import\s+\*", ast.unparse(ast.parse(source))):
                raise UsageError("the code cannot hold `import *`; move that to --setup")
    except SyntaxError as error:
        line = source.splitlines()[(error.lineno or 1) - 1 :][:1]
        pointer = f"\n  {line[0]}\n  {'^'.rjust(error.offset or 1)}" if line else ""
        raise UsageError(f"{place} has a syntax error: {error.msg}{pointer}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{place} cannot be compiled: {error}") from None
    return source


def _label(code: str, number: int) -> str:
    fits = 0 < len(code) <= LONGEST_LABEL and code.isprintable()
    return code if fits else f"code {number}"


def expression_plan(
    inputs: Sequence[str],
    lets: Sequence[str],
    given: Mapping[str, str],
    options: Options,
    columns: list[Target],
    reserved: Collection[str],
) -> Plan:
    """`reserved` has the CSV's own columns, as each --let name becomes one."""
    axes = _parse_lets(lets, (*TAKEN, *reserved))
    first = {name: values[0] for name, values in axes.items()}
    used = {name for column in columns for x in column.params.values() for name in names_in(x)}
    typed = [parse_inputs(inputs, first, dtype) for dtype in ("float32", "float64")]
    for name in (each.name for each in typed[0]):
        if not name.isidentifier() or keyword.iskeyword(name) or name in axes:
            raise UsageError(f"--input {name}: choose a Python name that --let does not have")
    if typed[0] != typed[1] or "dtype" in used:
        with naming("--dtype", given.get("dtype")):
            axes["dtype"] = syntax.parse(ANY_DTYPE, given.get("dtype", "float32"))
    elif "dtype" in given:
        raise UsageError(
            "--dtype would change nothing. It is for each --input that names no dtype, and for "
            "code that uses the name `dtype`"
        )

    def case(chosen: dict[str, Any]) -> Case:
        dtype = chosen.pop("dtype", "")
        return Case(
            "expr",
            {
                "let": tuple(chosen.items()),
                "input": ", ".join(text.replace(" ", "") for text in inputs),
                "dtype": dtype,
                "inputs": tuple(parse_inputs(inputs, chosen, dtype)),
                "compared": len(columns) > 1,
                "check": len(columns) > 1 and not syntax.switch(given.get("no_check", "off")),
            },
        )

    return plan_of_axes(axes, options, case)


def _parse_lets(texts: Sequence[str], taken: Collection[str]) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for text in texts:
        with naming("--let", text):
            for item in re.split(r",(?=[^,]*=)", text):
                name, _, values = (part.strip() for part in item.partition("="))
                if not (name.isidentifier() and values) or keyword.iskeyword(name):
                    raise BadValue("write NAME=VALUES, such as n=1K..64K:x4")
                if name in axes or name in taken:
                    raise BadValue(f"the name '{name}' is taken; choose another")
                axes[name] = _let_values(values)
    return axes


def _let_values(text: str) -> list[Any]:
    """Whole numbers and shapes have the sweep syntax. Anything else is a literal or a word."""
    if ".." in text:
        return syntax.parse(WHOLE, text)
    values = [_let_value(item.strip()) for item in text.split(",") if item.strip()]
    if not values:
        raise BadValue("no value is given")
    return list({repr(value): value for value in values}.values())


def _let_value(text: str) -> Any:
    if re.fullmatch(r"[+-]?\d+[kmg]?", text, re.I):
        return syntax.whole_number(text, WHOLE.minimum)
    if re.fullmatch(r"\d+[kmg]?(x\d+[kmg]?)+", text, re.I):
        return syntax.parse(SHAPE, text)[0]
    with suppress(ValueError):
        return float(text)
    if re.search(r"[\s()\[\]]", text):
        raise BadValue(f"'{text}' is not a number, a word or a shape such as 4x4")
    return {"True": True, "False": False, "None": None}.get(text, text.strip("'\""))

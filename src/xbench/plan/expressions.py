"""`xbench expr`: its codes become columns, and its --let values and dtypes become rows."""

import ast
import keyword
import os
import re
import warnings
from collections.abc import Collection
from dataclasses import replace
from textwrap import dedent
from typing import Any, NamedTuple

from xbench.errors import UsageError, suggest
from xbench.plan.columns import GRAPH_RUNTIMES, Column, crossed
from xbench.plan.groups import plan_of_axes
from xbench.plan.inputs import inputs_text, parse_inputs
from xbench.plan.options import Options
from xbench.plan.plan import Plan
from xbench.plan.request import Expressions, refuse_taken
from xbench.plan.targets import Catalogue, Target, plan_targets
from xbench.protocol.work import Code, ExpressionRow, names_in

PREFIX = re.compile(r"\s*([A-Za-z_][\w.-]*)\s*:(?!=)")
LONGEST_LABEL = 28
TAKEN = ("np", "xp", "device", "dtype", "input", "code", "setup")  # no --let may have these names


class Snippet(NamedTuple):
    """A code or a set-up, without the prefix that says which targets it is for."""

    text: str
    targets: list[Target]


def expression_columns(asked: Expressions, options: Options, catalogue: Catalogue) -> list[Column]:
    if options.backend is None:
        prefixes = dict.fromkeys(map(_prefix, (*asked.codes, *asked.setups)))
        named = [name for name in prefixes if name in catalogue]
        options = replace(options, backend=",".join(named or ["torch"]))
    targets = plan_targets(options, catalogue)
    for target in targets:
        if target.backend in GRAPH_RUNTIMES:
            raise UsageError(
                f"{target.backend} runs graphs, not Python code. To time a model or a function "
                f"on it, use: xbench model FILE -b {target.backend}"
            )
    codes = [_snippet(text, "the code", targets, catalogue) for text in asked.codes]
    for code in codes:
        _refuse_import_star(code.text)
    setups = [_snippet(text, "--setup", targets, catalogue) for text in asked.setups]

    def columns_of(target: Target) -> list[Column]:
        setup = "\n".join(setup.text for setup in setups if target in setup.targets)
        columns = [
            Column(_label(code.text, number), target, Code(code.text, setup))
            for number, code in enumerate(codes, 1)
            if target in code.targets
        ]
        if not columns:
            raise UsageError(f"no code is for {target.label}; give it one, or drop it from -b")
        return columns

    return crossed(targets, columns_of)


def _prefix(text: str) -> str:
    match = PREFIX.match(text)
    return match[1] if match else ""


def _snippet(text: str, place: str, targets: list[Target], catalogue: Catalogue) -> Snippet:
    by_name: dict[str, list[Target]] = {}
    for target in targets:
        backend = os.path.basename(target.backend).removesuffix(".py")
        for name in {target.label, target.label.partition(":")[0], backend}:
            by_name.setdefault(name, []).append(target)
    for name in sorted(by_name, key=len, reverse=True):  # a label may start with another
        if match := re.match(rf"\s*{re.escape(name)}\s*:(?!=)[ \t]*", text):
            return Snippet(_checked(text[match.end() :], place), by_name[name])
    prefix = _prefix(text)
    if prefix and not keyword.iskeyword(prefix):
        hint = "Add it to -b." if prefix in catalogue else suggest(prefix, {**by_name, **catalogue})
        raise UsageError(f"{place} starts with '{prefix}:', which is none of the targets. {hint}")
    return Snippet(_checked(text, place), targets)


def _checked(text: str, place: str) -> str:
    """Compiled here only to find a syntax error before any framework loads."""
    code = dedent(text.replace("\r\n", "\n")).strip()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(code, place, "exec", dont_inherit=True)
    except SyntaxError as error:
        message = f"{place} has a syntax error: {error.msg}"
        lines = code.splitlines()
        if (error.lineno or 1) <= len(lines):
            message += f"\n  {lines[(error.lineno or 1) - 1]}\n  {'^'.rjust(error.offset or 1)}"
        raise UsageError(message) from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{place} cannot be compiled: {error}") from None
    return code


def _refuse_import_star(code: str) -> None:
    """The code is timed inside a function, where Python allows none."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        tree = ast.parse(code)
    if any(isinstance(node, ast.alias) and node.name == "*" for node in ast.walk(tree)):
        raise UsageError("the code cannot hold `import *`; move that to --setup")


def _label(code: str, number: int) -> str:
    fits = 0 < len(code) <= LONGEST_LABEL and code.isprintable()
    return code if fits else f"code {number}"


def expression_plan(
    asked: Expressions, options: Options, columns: list[Column], reserved: Collection[str]
) -> Plan:
    """`reserved` has the CSV's own columns, as each --let name becomes one."""
    refuse_taken(asked.lets, (*TAKEN, *reserved))
    axes = dict(asked.lets)
    first = {name: values[0] for name, values in asked.lets.items()}
    inputs = parse_inputs(asked.inputs, first, "float32")
    for tensor in inputs:
        if not tensor.name.isidentifier() or keyword.iskeyword(tensor.name) or tensor.name in axes:
            raise UsageError(
                f"--input {tensor.name}: choose a Python name that --let does not have"
            )
    texts = [text for column in columns for text in column.params.values()]
    code_uses_dtype = any("dtype" in names_in(text) for text in texts)
    an_input_uses_dtype = inputs != parse_inputs(asked.inputs, first, "float64")
    if code_uses_dtype or an_input_uses_dtype:
        axes["dtype"] = asked.dtypes or ["float32"]
    elif asked.dtypes:
        raise UsageError(
            "--dtype would change nothing. It is for each --input that names no dtype, and for "
            "code that uses the name `dtype`"
        )
    has_rivals = len(columns) > 1

    def row(chosen: dict[str, Any]) -> ExpressionRow:
        dtype = chosen.pop("dtype", "")
        return ExpressionRow(
            lets=tuple(chosen.items()),
            inputs=tuple(parse_inputs(asked.inputs, chosen, dtype)),
            inputs_text=inputs_text(asked.inputs),
            dtype=dtype,
            has_rivals=has_rivals,
            check=has_rivals and asked.check,
        )

    return plan_of_axes(axes, options, row)

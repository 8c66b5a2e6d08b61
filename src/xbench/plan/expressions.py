"""`xbench expr`: its codes become columns, and its --let values and dtypes become rows."""

import ast
import keyword
import os
import re
import warnings
from collections.abc import Collection
from dataclasses import replace
from textwrap import dedent
from typing import Any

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
TAKEN = ("np", "xp", "device", "dtype", "input", "code", "setup")


def expression_columns(asked: Expressions, options: Options, catalogue: Catalogue) -> list[Column]:
    codes, setups = asked.codes, asked.setups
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
        return [Column(_label(text, n), target, Code(text, setup)) for n, text in own]

    return crossed(targets, columns)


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
    code = dedent(text.replace("\r\n", "\n")).strip()
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compile(code, place, "exec", dont_inherit=True)
            if place != "--setup" and re.search(r"import\s+\*", ast.unparse(ast.parse(code))):
                raise UsageError("the code cannot hold `import *`; move that to --setup")
    except SyntaxError as error:
        line = code.splitlines()[(error.lineno or 1) - 1 :][:1]
        pointer = f"\n  {line[0]}\n  {'^'.rjust(error.offset or 1)}" if line else ""
        raise UsageError(f"{place} has a syntax error: {error.msg}{pointer}") from None
    except (ValueError, RecursionError, MemoryError) as error:
        raise UsageError(f"{place} cannot be compiled: {error}") from None
    return code


def _label(code: str, number: int) -> str:
    fits = 0 < len(code) <= LONGEST_LABEL and code.isprintable()
    return code if fits else f"code {number}"


def expression_plan(
    asked: Expressions, options: Options, columns: list[Column], reserved: Collection[str]
) -> Plan:
    """`reserved` has the CSV's own columns, as each --let name becomes one."""
    refuse_taken(asked.lets, (*TAKEN, *reserved))
    axes, first = dict(asked.lets), {name: values[0] for name, values in asked.lets.items()}
    used = {name for column in columns for x in column.params.values() for name in names_in(x)}
    inputs = parse_inputs(asked.inputs, first, "float32")
    for name in (each.name for each in inputs):
        if not name.isidentifier() or keyword.iskeyword(name) or name in axes:
            raise UsageError(f"--input {name}: choose a Python name that --let does not have")
    if "dtype" in used or inputs != parse_inputs(asked.inputs, first, "float64"):
        axes["dtype"] = asked.dtypes or ["float32"]
    elif asked.dtypes:
        raise UsageError(
            "--dtype would change nothing. It is for each --input that names no dtype, and for "
            "code that uses the name `dtype`"
        )

    def row(chosen: dict[str, Any]) -> ExpressionRow:
        dtype, has_rivals = chosen.pop("dtype", ""), len(columns) > 1
        return ExpressionRow(
            lets=tuple(chosen.items()),
            inputs=tuple(parse_inputs(asked.inputs, chosen, dtype)),
            inputs_text=inputs_text(asked.inputs),
            dtype=dtype,
            has_rivals=has_rivals,
            check=has_rivals and asked.check,
        )

    return plan_of_axes(axes, options, row)

"""The user's code as a function."""

import ast
import linecache
import re
from types import FunctionType
from typing import Any

from xbench.harness.timer import Run
from xbench.harness.users_code import CODE, SETUP
from xbench.workloads.nested import drained

GRADIENTS = re.compile(
    r"\b(backward|grad|enable_grad|set_grad_enabled)\(|\bautograd\b"
    r"|requires_grad(_\(|=| = )(?!False)"
)


def run_setup(text: str, scope: dict[str, Any]) -> None:
    exec(compile(_parsed(text, SETUP), SETUP, "exec", dont_inherit=True), scope)


def as_function(text: str, scope: dict[str, Any], *, drain: bool) -> Run:
    """The function reads the scope's names as they are at each call, and rebinds none of them.

    With `drain`, it runs any iterator in its result to the end.
    """
    body = _returning_result(_parsed(text, CODE).body)
    if drain and isinstance(last := body[-1], ast.Return) and last.value:
        last.value = ast.Call(ast.Name("__drained__", ast.Load()), [last.value], [])
        ast.fix_missing_locations(last)
        scope["__drained__"] = drained
    # Python takes a name that is assigned for a local one, so `x = x + 1` must first fetch x.
    draft = _function(body, scope).__code__
    for name in {*draft.co_varnames, *draft.co_cellvars} & scope.keys():
        body = ast.parse(f"{name} = __scope__['{name}']").body + body
    scope["__scope__"] = scope
    return _function(body, scope)


def _returning_result(body: list[ast.stmt]) -> list[ast.stmt]:
    """The result is the value of the last expression, or what the last statement assigns to."""
    match body:
        case []:
            return ast.parse("pass").body
        case [*earlier, ast.Expr() as last]:
            return [*earlier, ast.copy_location(ast.Return(_without_wait(last.value)), last)]
        case [*_, ast.Assign(targets=[target, *_]) | ast.AugAssign(target=target)]:
            while isinstance(target, ast.Subscript):  # x[i] = 0 gives x
                target = target.value
            return body + ast.parse(f"return {ast.unparse(target)}").body
    return body


def _function(body: list[ast.stmt], scope: dict[str, Any]) -> FunctionType:
    module: Any = ast.parse("def code(): pass")
    module.body[0].body = body
    defined: dict[str, FunctionType] = {}
    exec(compile(module, CODE, "exec", dont_inherit=True), scope, defined)
    return defined["code"]


def asks_for_gradients(*texts: str) -> bool:
    return any(GRADIENTS.search(ast.unparse(ast.parse(text))) for text in texts)


def _parsed(text: str, filename: str) -> ast.Module:
    linecache.cache[filename] = (len(text), None, text.splitlines(keepends=True), filename)
    return ast.parse(text, filename)


def _without_wait(result: ast.expr) -> ast.expr:
    """JAX's users end their code so by habit. xbench waits anyway, and jit would refuse it."""
    match result:
        case ast.Call(func=ast.Attribute(value=array, attr="block_until_ready"), args=[]):
            return array
    return result

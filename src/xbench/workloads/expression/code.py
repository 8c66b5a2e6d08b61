"""The user's code as a function."""

import ast
import linecache
import re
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


def as_function(text: str, scope: dict[str, Any], drain: bool = False) -> Run:
    """It reads the scope's names as they are at each call, and rebinds none of them.

    It returns the value of the last expression, or what the last statement assigns to. With
    `drain`, it first runs any iterator in that to its end.
    """
    body = _parsed(text, CODE).body
    module = ast.parse("def code(): pass")
    function: Any = module.body[0]
    if body and isinstance(last := body[-1], ast.Expr):
        body[-1] = ast.copy_location(ast.Return(_without_wait(last.value)), last)
    elif body and (target := _assigned(body[-1])):
        body += ast.parse(f"return {ast.unparse(target)}").body
    if drain and body and isinstance(last := body[-1], ast.Return) and last.value:
        last.value = ast.Call(ast.Name("__drained__", ast.Load()), [last.value], [])
        ast.fix_missing_locations(last)
        scope["__drained__"] = drained
    function.body = body or function.body
    defined: dict[str, Any] = {}

    def define() -> Any:
        exec(compile(module, CODE, "exec", dont_inherit=True), scope, defined)
        return defined["code"]

    own = define().__code__
    # Python takes a name that is assigned for a local one, so `x = x + 1` must first fetch x.
    for name in {*own.co_varnames, *own.co_cellvars} & scope.keys():
        function.body[:0] = ast.parse(f"{name} = __scope__['{name}']").body
    scope["__scope__"] = scope
    run: Run = define()
    return run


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


def _assigned(statement: ast.stmt) -> ast.expr | None:
    match statement:
        case ast.Assign(targets=[target, *_]) | ast.AugAssign(target=target):
            while isinstance(target, ast.Subscript):  # x[i] = 0 gives x
                target = target.value
            return target
    return None

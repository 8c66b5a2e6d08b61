"""The public Python functions. docs/python.md describes them."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from numbers import Integral
from typing import Any

from xbench.analysis.join import read_joined
from xbench.commands.bisection import Bisection
from xbench.commands.planning import REPEATED, job_of
from xbench.errors import UsageError, XbenchError, suggest
from xbench.importers.layer import tally
from xbench.ops import OPERATORS
from xbench.ops.case import flag
from xbench.plan.options import OPTIONS, naming
from xbench.plan.sweeps import every_param, params_of
from xbench.plan.syntax import as_builtin, as_text
from xbench.report.records import cell_records
from xbench.results import files

__all__ = ["XbenchError", "load", "run"]

OWN_OPTIONS = {
    "run": [*every_param(), "tag", "dim", "pass"],
    "expr": ["input", "let", "setup", "dtype", "no_check"],
    "model": ["batch", "dim", "input", "dtype", "pass", "no_check"],
}


class _Logged:
    """Nobody is at a terminal: notices go to the 'xbench' logger, and nothing is asked."""

    def notice(self, text: str) -> None:
        logging.getLogger("xbench").warning("%s", text)

    def confirm(self, question: str) -> bool:
        return True

    def waiting(self, text: str) -> nullcontext[None]:
        return nullcontext()

    def progress(self, done: float, total: int) -> None:
        logging.getLogger("xbench").info("%d of %d done", done, total)


def run(
    what: str | os.PathLike[str],
    /,
    *others: str | os.PathLike[str],
    save: str | os.PathLike[str] | None = None,
    resume: bool = False,
    force: bool = False,
    bisect: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Time an operator, code, a suite, or lists and models, and return one record for each cell.

    Options are the command line's, with underscores: `run("dwconv", kernel=[7, 17])` or
    `run("expr", "x + 1", input="x=1M")`. Write `pass_` for --pass.
    """
    names, user = [os.fspath(name) for name in (what, *others)], _Logged()
    is_command = names[0] in (OWN_OPTIONS.keys() - {"run"} if others else OPERATORS)
    name, *arguments = names if is_command else ["run", *names]
    own = OWN_OPTIONS.get(name) or [*params_of(name), "pass"]
    repeated = {key: _each_as_typed(key, options.pop(key, ())) for key in REPEATED if key in own}
    given = _as_typed(options, [*own, *OPTIONS], names[0])
    command = [
        name,
        *arguments,
        *(x for key in repeated for text in repeated[key] for x in (flag(key), text)),
    ]
    for key, text in given.items():
        is_flag = key == "no_check" or (key in OPTIONS and OPTIONS[key].metavar is None)
        command += [flag(key)] * (text == "on") if is_flag else [flag(key), text]
    command += ["--bisect"] * bisect
    job = job_of(name, arguments, given, repeated, command, user)
    bisection = Bisection(job, resume) if bisect else None
    for text in (*_tuples_that_sweep(options), *job.notices, *job.plan.skipped):
        user.notice(text)
    for listing in job.plan.listings:
        for text in (*tally("Left out", Counter(listing.left_out)), *listing.notes):
            user.notice(f"{listing.name}: {text}")
    path = None if save is None else os.fspath(save)
    with nullcontext() if path is None else files.reserved(path, "save", force or resume):
        document = (bisection or job).run(user, path, resume)
    for text in document.conclusion:
        user.notice(text)
    return cell_records(document)


def _as_typed(options: dict[str, Any], known: list[str], what: str) -> dict[str, str]:
    given = {}
    for keyword, value in options.items():
        name = keyword.rstrip("_")
        if name not in known:
            raise UsageError(f"{what} has no option '{keyword}'. {suggest(keyword, known)}")
        with naming(flag(name), value):
            if name == "dim" and isinstance(value, Mapping):
                given[name] = ",".join(f"{dim}={as_text(size)}" for dim, size in value.items())
            elif value is not None:
                given[name] = as_text(value)
    return given


def _each_as_typed(name: str, value: Any) -> list[str]:
    """An option that may be repeated takes one text, a list of them, or a dict by name."""
    if not isinstance(value, Mapping):
        return [value] if isinstance(value, str) else list(map(str, value or ()))
    with naming(flag(name), value):
        texts = [f"{key}={as_text(each)}" for key, each in value.items()]
    return [text.replace(",", "x") for text in texts] if name == "input" else texts


def _tuples_that_sweep(options: dict[str, Any]) -> Iterator[str]:
    """In torch a tuple is one shape or one kernel. Here it is a list of them."""
    for name, value in options.items():
        kind = every_param()[name].kind if name in every_param() else None
        items = as_builtin(value)
        looks_like_one = isinstance(items, tuple) or (kind == "shape" and isinstance(items, list))
        if kind not in ("shape", "size") or not looks_like_one:
            continue
        if len(items) > 1 and all(isinstance(item, Integral) for item in items):
            one = "x".join(map(str, items))
            yield (
                f"{name}={items} is a list of {len(items)} values, and each is a case. "
                f'For one {name} of {len(items)} axes, write {name}="{one}".'
            )


def load(path: str | os.PathLike[str], /, *more: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The records of saved results. Several files are joined as `xbench show` joins them."""
    return cell_records(read_joined(os.fspath(each) for each in (path, *more)))

"""The public Python functions. docs/python.md describes them."""

import logging
import os
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import nullcontext
from dataclasses import replace
from numbers import Integral
from typing import Any

from xbench.analysis.join import read_joined
from xbench.commands.job import Job
from xbench.commands.run import run as run_request
from xbench.errors import UsageError, XbenchError, suggest
from xbench.importers.collector import tally
from xbench.ops import OPERATORS
from xbench.ops.case import flag
from xbench.plan.options import OPTIONS, naming
from xbench.plan.request import REPEATED, OutputFiles, options_of, parse_request
from xbench.plan.sweeps import every_param
from xbench.plan.syntax import SWITCH, as_builtin, as_text
from xbench.report.records import main_records, missing_profiles

__all__ = ["XbenchError", "load", "run"]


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
    keep: str | os.PathLike[str] | None = None,
    resume: bool = False,
    force: bool = False,
    bisect: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Time an operator, code, a suite, or lists and models, and return one record for each cell.

    Options are the command line's, with underscores: `run("dwconv", kernel=[7, 17])` or
    `run("expr", "x + 1", input="x=1M")`. Write `pass_` for --pass, and `with_` for --with.
    With `profile=True`, there is a record for each part of each cell.
    """
    names = [os.fspath(name) for name in (what, *others)]
    user = _Logged()
    # `expr` and `model` need arguments, and an operator takes none. Anything else is a source.
    is_command = names[0] in (("expr", "model") if others else OPERATORS)
    name, *arguments = names if is_command else ["run", *names]
    given = {}
    known = options_of(name)
    for keyword, value in options.items():
        if (option := keyword.rstrip("_")) not in known:
            raise UsageError(f"{names[0]} has no option '{keyword}'. {suggest(keyword, known)}")
        with naming(flag(option), value):
            given[option] = _uses(option, value)
    request = replace(
        parse_request(name, arguments, given),
        command=[name, *arguments, *_flags(given), *(["--bisect"] if bisect else [])],
        outputs=OutputFiles(_path(save), force, resume, keep=_path(keep)),
        bisect=bisect,
    )

    def log_caveats(job: Job) -> None:
        for text in (*_tuples_that_sweep(options), *job.plan.skipped):
            user.notice(text)
        for listing in job.plan.listings:
            for text in (*tally("Left out", Counter(listing.left_out)), *listing.notes):
                user.notice(f"{listing.name}: {text}")

    document = run_request(request, user, log_caveats)
    for text in document.notes + missing_profiles(document) + document.conclusion:
        user.notice(text)
    return main_records(document)


def _path(path: str | os.PathLike[str] | None) -> str | None:
    return None if path is None else os.fspath(path)


def _uses(option: str, value: Any) -> list[str]:
    """The value as a command line would give it, once for each use of the option."""
    if value is None:
        return []
    if isinstance(value, Mapping) and option in ("input", "let", "dim"):
        separator = "x" if option == "input" else ","  # a shape, or a sweep
        return [
            f"{name}={item if isinstance(item, str) else as_text(item).replace(',', separator)}"
            for name, item in value.items()
        ]
    if option in REPEATED:
        return [value] if isinstance(value, str) else list(map(str, value))
    return [as_text(value)]


def _flags(given: dict[str, list[str]]) -> Iterator[str]:
    """For the command that reruns the call."""
    for option, uses in given.items():
        takes_value = OPTIONS[option].metavar if option in OPTIONS else option != "no_check"
        for text in uses:
            if takes_value:
                yield from (flag(option), text)
            elif SWITCH.get(text.lower()):
                yield flag(option)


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
    return main_records(read_joined(os.fspath(name) for name in (path, *more)))

"""The public Python functions. docs/python.md describes them."""

from __future__ import annotations

import logging
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from xbench.errors import UsageError, XbenchError, suggest
from xbench.job import Job
from xbench.ops import OPERATORS
from xbench.plan.options import OPTIONS, flag, naming
from xbench.plan.sweeps import every_param, params_of
from xbench.plan.values import as_text
from xbench.results import files
from xbench.results.join import join
from xbench.results.records import cell_records

__all__ = ["XbenchError", "load", "run"]


class _Logged:
    """Nobody is at a terminal: notices go to the 'xbench' logger, and nothing is asked."""

    def notice(self, text: str) -> None:
        logging.getLogger("xbench").warning("%s", text)

    def confirm(self, question: str) -> bool:
        return True

    @contextmanager
    def waiting(self, text: str) -> Iterator[Callable[[str], None]]:
        yield lambda _: None

    def progress(self, done: int, total: int) -> None:
        logging.getLogger("xbench").info("%d of %d done", done, total)


def run(
    what: str | os.PathLike[str],
    /,
    *,
    save: str | os.PathLike[str] | None = None,
    resume: bool = False,
    force: bool = False,
    **options: Any,
) -> list[dict[str, Any]]:
    """Time an operator, a suite or a layer list, and return one record for each cell.

    Options are the command line's, with underscores: `run("dwconv", kernel=[7, 17])`.
    Write `pass_` for --pass.
    """
    what = os.fspath(what)
    given: dict[str, str] = {}
    known = [*(params_of(what) if what in OPERATORS else [*every_param(), "tag"]), "pass", *OPTIONS]
    for name, value in options.items():
        if name.rstrip("_") not in known:
            raise UsageError(f"{what} has no option '{name}'. {suggest(name, known)}")
        with naming(flag(name), value):
            given |= {} if value is None else {name.rstrip("_"): as_text(value)}
    command = [what] if what in OPERATORS else ["run", what]
    for name, text in given.items():
        is_flag = name in OPTIONS and OPTIONS[name].metavar is None
        command += [flag(name)] * (text == "on") if is_flag else [flag(name), text]
    job, user = Job(what, given, command, is_operator=True), _Logged()
    path = None if save is None else os.fspath(save)
    if path is not None:
        files.check_writable(path, "save", may_exist=force or resume)
    for text in job.source.notices + job.plan.skipped:
        user.notice(text)
    return cell_records(job.run(user, path, resume))


def load(path: str | os.PathLike[str], /, *more: str | os.PathLike[str]) -> list[dict[str, Any]]:
    """The records of saved results. Several files are joined as `xbench show` joins them."""
    return cell_records(join([(os.fspath(each), files.read(each)) for each in (path, *more)]))

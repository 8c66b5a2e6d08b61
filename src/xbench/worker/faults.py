"""An exception, as the reply that reports it."""

import os
import sys
import traceback

from xbench.worker.protocol import Failure
from xbench.workloads.expression.code import CODE, SETUP

PACKAGE = os.path.dirname(os.path.dirname(__file__))


def failure(error: BaseException, module: str) -> Failure:
    """`module` is where the backend is defined. Only a user's own code gets a traceback."""
    cause = error.__cause__ or error  # MegEngine wraps what went wrong asynchronously
    headline = next(iter(str(cause).strip().splitlines()), "")
    frames = traceback.extract_tb(error.__traceback__)
    typed = [frame for frame in frames if frame.filename in (CODE, SETUP) and frame.line]
    line = f", in `{typed[-1].line}`"[:200] if typed else ""
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    if typed and missing:
        line += f"; install it for {sys.executable}, or name another interpreter with python="
    return Failure(
        "failed",
        f"{type(cause).__name__}: {headline}"[:400].removesuffix("." * bool(line)) + line,
        trace=None if module.startswith("xbench.backends.") else _users_traceback(error),
        missing=missing,
    )


def _users_traceback(error: BaseException) -> str:
    report = traceback.TracebackException.from_exception(error)
    report.stack[:] = [
        frame for frame in report.stack if not frame.filename.startswith((PACKAGE, "<frozen"))
    ]
    return "".join(report.format()).rstrip()[-8000:]

"""An exception, as the reply that reports it."""

import os
import traceback

from xbench.worker.protocol import Message

PACKAGE = os.path.dirname(os.path.dirname(__file__))


def failure(error: BaseException, module: str) -> Message:
    """`module` is where the backend is defined. Only a user's own code gets a traceback."""
    cause = error.__cause__ or error  # MegEngine wraps what went wrong asynchronously
    headline = next(iter(str(cause).strip().splitlines()), "")
    reply = {"status": "failed", "note": f"{type(cause).__name__}: {headline}"[:400]}
    if not module.startswith("xbench.backends."):
        report = traceback.TracebackException.from_exception(error)
        report.stack[:] = [
            frame for frame in report.stack if not frame.filename.startswith((PACKAGE, "<frozen"))
        ]
        reply["trace"] = "".join(report.format()).rstrip()[-8000:]
    return reply

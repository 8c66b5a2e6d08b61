"""An exception, as the reply that reports it."""

import traceback

from xbench.backends.errors import summary
from xbench.harness.users_code import CODE, SETUP, import_remedy, users_traceback
from xbench.protocol.messages import Failure


def failure(error: BaseException, module: str) -> Failure:
    """`module` is where the backend is defined. Only a user's own backend gets a traceback."""
    note = summary(error.__cause__ or error)  # MegEngine wraps what went wrong asynchronously
    frames = traceback.extract_tb(error.__traceback__)
    typed_lines = [x.line for x in frames if x.filename in (CODE, SETUP) and x.line]
    remedy = import_remedy(error)
    ending = f"; {remedy}" if remedy else ""
    if typed_lines:
        note = f"{note.removesuffix('.')}, in `{typed_lines[-1][:200]}`{ending}"
    trace = None if module.startswith("xbench.backends.") else users_traceback(error) + ending
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    return Failure("failed", note, trace, missing)

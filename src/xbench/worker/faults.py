"""An exception, as the reply that reports it."""

import sys
import traceback

from xbench.backends.errors import summary
from xbench.worker.protocol import Failure
from xbench.worker.sources import PACKAGE

CODE, SETUP = "<code>", "<setup>"  # the file names of an expression's parts in a traceback
# The modules whose package has another name.
PACKAGES = {"sklearn": "scikit-learn", "PIL": "pillow", "cv2": "opencv-python", "yaml": "pyyaml"}


def failure(error: BaseException, module: str) -> Failure:
    """`module` is where the backend is defined. Only a user's own backend gets a traceback."""
    note = summary(error.__cause__ or error)  # MegEngine wraps what went wrong asynchronously
    frames = traceback.extract_tb(error.__traceback__)
    if typed := [frame.line for frame in frames if frame.filename in (CODE, SETUP) and frame.line]:
        note = f"{note.removesuffix('.')}, in `{typed[-1][:200]}`"
    trace = None if module.startswith("xbench.backends.") else users_traceback(error)
    if remedy := import_remedy(error):
        note = f"{note}; {remedy}" if typed else note
        trace = trace and f"{trace}; {remedy}"
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    return Failure("failed", note, trace, missing)


def import_remedy(error: BaseException) -> str | None:
    if not (isinstance(error, ModuleNotFoundError) and error.name):
        return None
    module = error.name.partition(".")[0]
    if module in sys.modules:  # the package is there, and lacks a part
        return None
    package = PACKAGES.get(module, module)
    return f"add --with {package}, or name an interpreter that has it with python="


def users_traceback(error: BaseException) -> str:
    """Without xbench's own frames."""
    report = traceback.TracebackException.from_exception(error)
    ours = (f"{PACKAGE}/", "<frozen")
    report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(ours)]
    return "".join(report.format()).rstrip()[-8000:]

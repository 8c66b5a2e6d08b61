"""The user's own code in a worker: the files that it rests on, and its errors."""

import os
import sys
import sysconfig
import traceback
from collections.abc import Iterable
from functools import cache
from importlib import util
from pathlib import Path
from types import ModuleType

PACKAGE = Path(__file__).parents[1]
CODE, SETUP = "<code>", "<setup>"  # the file names of an expression's parts in a traceback
# The modules whose package has another name.
PACKAGES = {"sklearn": "scikit-learn", "PIL": "pillow", "cv2": "opencv-python", "yaml": "pyyaml"}


def run_file(module_name: str, path: str) -> ModuleType:
    spec = util.spec_from_file_location(module_name, path)
    assert spec and spec.loader
    module = sys.modules[module_name] = util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def users_files(opened: Iterable[str] = (), near: str = "") -> list[str]:
    """The modules that were imported from outside Python's libraries, and those of the `opened`
    files that lie in the working folder, or in that of the file `near`.
    """
    folders = [Path.cwd(), Path(near).parent] if near else []
    data = [path for path in opened if any(map(Path(path).is_relative_to, folders))]
    paths = {*data, *_module_files()}
    return sorted(path for path in paths if is_users(path) and os.path.isfile(path))


def last_change() -> float:
    """When any imported module's file was last written or installed."""
    return max(map(_changed, _module_files()))


@cache
def _changed(file: str) -> float:
    return os.path.getctime(file) if os.path.exists(file) else 0


def _module_files() -> list[str]:
    # Through __dict__, as a lazy module would import itself on any other attribute.
    files = [getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]]
    return [file for file in files if isinstance(file, str)]


@cache
def is_users(file: str) -> bool:
    """Whether a file belongs to neither Python, xbench nor an installed package."""
    path = Path(file)
    standard_library = sysconfig.get_path("stdlib")
    others = (str(PACKAGE), standard_library, os.environ["XBENCH_CACHE_DIR"], "/proc", "/sys")
    if not path.is_absolute() or any(path.is_relative_to(folder) for folder in others):
        return False
    return {"site-packages", "dist-packages", "__pycache__"}.isdisjoint(path.parts)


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

"""Which of the user's own files a worker's code rests on."""

import os
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def users_files(opened: Iterable[str] = (), near: str = "") -> list[str]:
    """The modules that were imported from outside Python's libraries, and those of the `opened`
    files that lie in the working folder, or in that of the file `near`.
    """
    folders = [Path.cwd(), Path(near).parent] if near else []
    data = [path for path in opened if any(map(Path(path).is_relative_to, folders))]
    # Through __dict__, as a lazy module would import itself on any other attribute.
    modules = [
        getattr(module, "__dict__", {}).get("__file__") for module in [*sys.modules.values()]
    ]
    paths = {path for path in data + modules if isinstance(path, str)}
    return sorted(path for path in paths if is_users(path) and os.path.isfile(path))


@cache
def is_users(file: str) -> bool:
    """As opposed to a file of Python, of xbench or of an installed package."""
    path, standard = Path(file), sysconfig.get_path("stdlib")
    others = (str(PACKAGE), standard, os.environ["XBENCH_CACHE_DIR"], "/proc", "/sys")
    if not path.is_absolute() or any(path.is_relative_to(folder) for folder in others):
        return False
    return {"site-packages", "dist-packages", "__pycache__"}.isdisjoint(path.parts)

"""Which of the user's own files a worker's code rests on."""

import os
import sys
import sysconfig
from collections.abc import Iterable
from pathlib import Path

PACKAGE = Path(__file__).parents[1]


def users_files(opened: Iterable[str] = (), near: str = "") -> list[str]:
    """The modules that were imported from outside Python's libraries, and those of the `opened`
    files that lie in the working folder, or in that of the file `near`.
    """
    folders = [Path.cwd(), Path(near).parent] if near else []
    data = [path for path in map(Path, opened) if any(map(path.is_relative_to, folders))]
    # Through vars(), as a lazy module would import itself on any attribute.
    names = (
        getattr(module, "__dict__", {}).get("__file__") for module in list(sys.modules.values())
    )
    modules = [Path(name) for name in names if isinstance(name, str) and os.path.isabs(name)]
    return sorted({str(path) for path in data + modules if _is_users(path) and path.is_file()})


def _is_users(path: Path) -> bool:
    cache, standard = os.environ["XBENCH_CACHE_DIR"], sysconfig.get_path("stdlib")
    if any(path.is_relative_to(x) for x in (str(PACKAGE), standard, cache, "/proc", "/sys")):
        return False
    return {"site-packages", "dist-packages", "__pycache__"}.isdisjoint(path.parts)

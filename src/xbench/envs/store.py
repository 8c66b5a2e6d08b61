"""The environments in the user's cache folder."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from xbench.errors import XbenchError

# The suffix of an empty file that says that xbench may delete an environment. It lies beside the
# folder rather than in it, so that it outlasts an interrupted deletion.
MARKER = ".built-by-xbench"


def cache_folder() -> Path:
    chosen = os.environ.get("XBENCH_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("xbench")


@dataclass(frozen=True)
class Environment:
    framework: str
    version: str

    def __str__(self) -> str:
        return f"{self.framework}=={self.version}"

    @property
    def folder(self) -> Path:
        return cache_folder() / "envs" / f"{self.framework}-{self.version}"

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def marker(self) -> Path:
        return Path(f"{self.folder}{MARKER}")

    @property
    def ready(self) -> bool:
        parts = (self.marker, self.python, self.folder / "pyvenv.cfg")
        packages = self.folder.glob(f"lib/*/site-packages/{self.framework}/__init__.py")
        return all(map(os.path.exists, parts)) and any(packages)

    @property
    def bytes(self) -> int:
        return sum(path.lstat().st_size for path in self.folder.rglob("*"))

    def lock(self) -> FileLock:
        return FileLock(f"{self.folder}.lock")

    def clear(self) -> None:
        """Delete it and any abandoned builds of it. The caller holds the lock."""
        for leftover in self.folder.parent.glob(f".{self.folder.name}.building-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        if not os.path.lexists(self.folder):
            self.marker.unlink(missing_ok=True)
        elif self.marker.exists() and not self.folder.is_symlink():
            shutil.rmtree(self.folder)
            self.marker.unlink()
        else:
            raise XbenchError(f"xbench did not build {self.folder}; move it away and try again")

    def remove(self) -> None:
        try:
            with self.lock():
                self.clear()
        except OSError as error:
            raise XbenchError(
                f"cannot remove {self.folder}: {error.strerror}. Check the folder's permissions."
            ) from error


def environments() -> list[Environment]:
    markers = sorted((cache_folder() / "envs").glob(f"*-*{MARKER}"))
    return [Environment(*path.name.removesuffix(MARKER).rsplit("-", 1)) for path in markers]

"""What xbench has installed in the user's cache folder: environments, and added packages."""

import hashlib
import os
import shutil
from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from xbench.errors import XbenchError

# The suffix of a file that says that xbench may delete a folder. It lies beside the folder rather
# than in it, so that it outlasts an interrupted deletion.
MARKER = ".built-by-xbench"


def cache_folder() -> Path:
    chosen = os.environ.get("XBENCH_CACHE_DIR")
    return Path(chosen).expanduser().absolute() if chosen else user_cache_path("xbench")


class Installation(ABC):
    """A virtual environment in the cache."""

    @property
    @abstractmethod
    def folder(self) -> Path: ...

    @property
    @abstractmethod
    def ready(self) -> bool: ...

    @property
    def marker(self) -> Path:
        return Path(f"{self.folder}{MARKER}")

    @property
    def building_prefix(self) -> str:
        """How the name of a temporary folder begins, while this is built in it."""
        return f".{self.folder.name}.building-"

    @property
    def site_packages(self) -> Path | None:
        return site_packages(self.folder)

    @property
    def bytes(self) -> int:
        return sum(path.lstat().st_size for path in self.folder.rglob("*"))

    def mark(self) -> None:
        self.marker.touch()

    def lock(self) -> FileLock:
        return FileLock(f"{self.folder}.lock")

    def clear(self) -> None:
        """Delete it and any abandoned builds of it. The caller holds the lock."""
        for leftover in self.folder.parent.glob(f"{self.building_prefix}*"):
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


@dataclass(frozen=True)
class Environment(Installation):
    """One version of a framework, with an interpreter of its own."""

    framework: str
    version: str
    minor: str | None = None  # the Python to build it on, such as "3.10"; None lets xbench choose

    def __str__(self) -> str:
        return f"{self.framework}=={self.version}"

    @property
    def folder(self) -> Path:
        name = f"{self.framework}-{self.version}"
        if self.minor:
            name += f"-py{self.minor}"
        return cache_folder() / "envs" / name

    @property
    def python(self) -> Path:
        return self.folder / "bin" / "python"

    @property
    def built_minor(self) -> str | None:
        """The Python that it was in fact built on."""
        packages = self.site_packages
        return packages.parent.name.removeprefix("python") if packages else None

    @property
    def ready(self) -> bool:
        packages = self.site_packages
        if packages is None:
            return False
        module = packages / self.framework / "__init__.py"
        parts = (self.marker, self.python, self.folder / "pyvenv.cfg", module)
        return all(os.path.exists(part) for part in parts)


@dataclass(frozen=True)
class Overlay(Installation):
    """The packages that an interpreter lacks for some requirements."""

    python: str
    requirements: tuple[str, ...]

    def __str__(self) -> str:
        return " ".join(f"--with {requirement}" for requirement in self.requirements)

    @property
    def _identity(self) -> str:
        return "\n".join([self.python, *self.requirements])

    @property
    def folder(self) -> Path:
        digest = hashlib.sha256(os.fsencode(self._identity)).hexdigest()
        return cache_folder() / "added" / digest[:16]

    @property
    def ready(self) -> bool:
        return self.marker.exists() and self.site_packages is not None

    def mark(self) -> None:
        """The marker also says what this is, which the folder's name does not."""
        draft = self.folder.with_name(f".{self.folder.name}.marker")
        draft.write_bytes(os.fsencode(self._identity))
        draft.replace(self.marker)


def site_packages(venv: Path) -> Path | None:
    return next(venv.glob("lib/*/site-packages"), None)


def environments() -> list[Environment]:
    installed = []
    for marker in sorted((cache_folder() / "envs").glob(f"*-*{MARKER}")):
        name, _, minor = marker.name.removesuffix(MARKER).partition("-py")
        framework, _, version = name.partition("-")
        installed.append(Environment(framework, version, minor or None))
    return installed


def overlays() -> list[Overlay]:
    installed = []
    for marker in (cache_folder() / "added").glob(f"*{MARKER}"):
        python, *requirements = os.fsdecode(marker.read_bytes()).split("\n")
        installed.append(Overlay(python, tuple(requirements)))
    return sorted(installed, key=str)

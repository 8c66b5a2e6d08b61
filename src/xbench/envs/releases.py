"""A framework's releases: which there are, and environments for those being timed."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Collection, Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from packaging.version import Version

from xbench.envs import pythons, uv
from xbench.envs.build import User, build
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment, environments
from xbench.errors import XbenchError

REMEDIES = "set UV_DEFAULT_INDEX to another index, or add --no-install to search what is installed"


def on_index(backend: str, old: str, new: str) -> list[str]:
    """The releases between two that have a wheel for this machine, oldest first."""
    try:
        with tempfile.TemporaryDirectory() as folder:
            minors = RECIPES[backend].pythons
            found = [v for minor in minors for v in _walk(Path(folder), backend, old, new, minor)]
    except uv.UvError as error:
        raise XbenchError(
            f"cannot list the releases of {backend}. Check the network, {REMEDIES}. {error}"
        ) from None
    if not found:
        raise XbenchError(
            f"the package index has no wheel of {backend} for this machine from {old} to "
            f"{new}. Check the versions, {REMEDIES}"
        )
    # Between 2.5.0+cpu and 2.7.0+cpu, the releases are the same kind of build.
    local = Version(old).local if Version(old).local == Version(new).local else None
    return _between(old, new, [f"{version}+{local}" if local else version for version in found])


def _walk(folder: Path, package: str, old: str, new: str, python: str) -> Iterator[str]:
    """uv has no command that lists versions, so it is asked for the newest below each in turn.

    That leaves out pre-releases and yanked ones. A bound may have no local part, such as +cpu.
    """
    options = ("--no-deps", "--no-build", "--prerelease", "disallow", "wanted.txt")
    below = f"<={_release(new)}"
    while True:
        (folder / "wanted.txt").write_text(f"{package}>={_release(old)},{below}")
        pinned = re.search(r"(?m)^[\w.-]+==(\S+)", uv.resolve(folder, python, *options) or "")
        if not pinned:
            return
        below = f"<{_release(pinned[1])}"
        yield Version(pinned[1]).public


def installed(backend: str, old: str, new: str) -> list[str]:
    """The releases between two that need no download, oldest first."""
    versions = [each.version for each in environments() if each.framework == backend and each.ready]
    with suppress(metadata.PackageNotFoundError):
        versions.append(Version(metadata.version(backend)).public)
    return _between(old, new, versions)


def _between(old: str, new: str, versions: list[str]) -> list[str]:
    releases = {_release(version): version for version in versions}
    return [releases[each] for each in sorted(releases) if _release(old) < each < _release(new)]


def _release(version: str) -> Version:
    return Version(Version(version).public)


class Installer:
    """Builds environments without asking, and removes none but those that it built."""

    def __init__(self, backend: str, may_install: bool) -> None:
        self._backend, self.may_install = backend, may_install
        self._built: list[Environment] = []

    def has(self, version: str) -> bool:
        return pythons.has_here(self._backend, version) or Environment(self._backend, version).ready

    def install(self, version: str, user: User) -> None:
        if self.has(version) or not self.may_install:  # the run itself says what it lacks
            return
        environment = Environment(self._backend, version)
        # A damaged one is rebuilt, and stays the user's.
        if not (environment.marker.exists() or os.path.lexists(environment.folder)):
            self._built.append(environment)
        build(environment, user)

    def keep_only(self, versions: Collection[str]) -> None:
        for environment in self._built:
            if environment.version not in versions and environment.marker.exists():
                environment.remove()

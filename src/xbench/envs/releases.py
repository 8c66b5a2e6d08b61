"""A framework's releases: those on the package index, and those that are installed."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from subprocess import CalledProcessError

from packaging.version import Version

from xbench.envs import uv
from xbench.envs.recipes import RECIPES
from xbench.envs.store import environments
from xbench.errors import XbenchError

REMEDY = "Check the versions, the network and UV_DEFAULT_INDEX, or add --no-install."


def on_index(backend: str, old: str, new: str) -> list[str]:
    """The releases between two that have a wheel for this machine, oldest first."""
    versions: list[str] = []
    try:
        with tempfile.TemporaryDirectory() as folder:
            for minor in RECIPES[backend].pythons:
                versions += _walk(Path(folder), backend, old, new, minor)
    except CalledProcessError as error:
        raise XbenchError(
            f"cannot list {backend}'s releases. {REMEDY} {uv.quoted(error)}"
        ) from None
    if not versions:
        raise XbenchError(f"{backend} has no wheel for this machine from {old} to {new}. {REMEDY}")
    # Between 2.5.0+cpu and 2.7.0+cpu, the releases are the same kind of build.
    local = Version(old).local
    if local and local == Version(new).local:
        versions = [f"{version}+{local}" for version in versions]
    return between(old, new, versions)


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
    versions = [env.version for env in environments() if env.framework == backend and env.ready]
    with suppress(metadata.PackageNotFoundError):
        versions.append(Version(metadata.version(backend)).public)
    return between(old, new, versions)


def between(old: str, new: str, versions: list[str]) -> list[str]:
    by_release = {_release(version): version for version in versions}
    inside = [release for release in by_release if _release(old) < release < _release(new)]
    return [by_release[release] for release in sorted(inside)]


def _release(version: str) -> Version:
    return Version(Version(version).public)

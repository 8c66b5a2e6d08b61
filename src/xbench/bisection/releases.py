"""A framework's releases: which there are, and environments for those being timed."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
from collections.abc import Collection
from contextlib import suppress
from importlib import metadata

from packaging.version import Version

from xbench.envs import pythons
from xbench.envs.build import User, provide, quote_uv
from xbench.envs.recipes import RECIPES, Recipe
from xbench.envs.store import Environment, environments
from xbench.errors import XbenchError


def on_index(backend: str, old: str, new: str) -> list[str]:
    """The releases between two, oldest first, without pre-releases and yanked ones.

    uv builds the environments, so only uv knows which index is meant, and its credentials.
    It has no command that lists versions: it is asked for the newest below each in turn.
    """
    found = [new]
    with tempfile.TemporaryDirectory() as folder:
        while release := _newest(RECIPES[backend], f">{old},<{found[0]}", folder):
            found.insert(0, release)
    return found[:-1]


def _newest(recipe: Recipe, bounds: str, folder: str) -> str | None:
    from uv import find_uv_bin

    # A universal resolution names the newest release for each Python from this one on.
    oldest_python = min(recipe.pythons, key=Version)
    options = f"--no-deps --prerelease disallow --universal --python-version {oldest_python}"
    done = subprocess.run(
        [find_uv_bin(), "pip", "compile", "-", "--python", sys.executable, *options.split()],
        input=recipe.package + bounds,
        cwd=folder,  # as in a build, which no project's uv.toml reaches
        env={"UV_CACHE_DIR": f"{folder}/cache", **os.environ, "NO_COLOR": "1"},
        capture_output=True,
        text=True,
        errors="replace",
    )
    if not done.returncode:
        versions: list[str] = re.findall(r"(?m)^[\w.-]+==([^\s;]+)", done.stdout)
        return max(versions, key=Version)
    if "No solution found" in done.stderr:
        return None
    raise XbenchError(
        f"cannot list the releases of {recipe.package}. Check the network, set UV_DEFAULT_INDEX "
        "to a mirror, or add --no-install to search only those that are installed. "
        + quote_uv(done.stderr)
    )


def installed(backend: str, old: str, new: str) -> list[str]:
    """The releases between two that need no download, oldest first."""
    versions = [each.version for each in environments() if each.framework == backend and each.ready]
    with suppress(metadata.PackageNotFoundError):
        versions.append(Version(metadata.version(RECIPES[backend].package)).public)
    between = {Version(v): v for v in versions if Version(old) < Version(v) < Version(new)}
    return [between[version] for version in sorted(between)]


def is_installed(backend: str, version: str) -> bool:
    return pythons.has_here(backend, version) or Environment(backend, version).ready


class Installer:
    """Builds environments, and removes none but those that it built."""

    def __init__(self, backend: str, may_install: bool) -> None:
        self._backend, self._may_install = backend, may_install
        self.built: list[Environment] = []  # and not yet removed

    def install(self, version: str, user: User) -> None:
        if is_installed(self._backend, version):
            return
        environment = Environment(self._backend, version)
        # A damaged one is rebuilt, and stays the user's.
        is_new = not (environment.marker.exists() or os.path.lexists(environment.folder))
        try:
            provide(environment, user, self._may_install)
        finally:
            self.built += [environment] * (is_new and environment.marker.exists())

    def keep_only(self, versions: Collection[str]) -> None:
        for environment in [each for each in self.built if each.version not in versions]:
            environment.remove()
            self.built.remove(environment)

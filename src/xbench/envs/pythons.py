"""The interpreters that this machine already has."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Iterator
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from packaging.specifiers import SpecifierSet

from xbench.envs.recipes import RECIPES

OWN_MINOR = "{}.{}".format(*sys.version_info)  # such as "3.12"
CONDA_HOMES = ("miniconda3", "anaconda3", "miniforge3", "mambaforge", "micromamba", ".conda")
ASK_VERSION = "import sys; print(sys.implementation.name, '%d.%d' % sys.version_info[:2])"


def own_path() -> list[str]:
    """Where this interpreter finds packages, but for the working folder, where a user's
    own torch.py would hide the framework.
    """
    here = os.path.realpath(".")
    return [entry for entry in sys.path if os.path.realpath(entry) != here]


def has_here(backend: str, version: str | None = None) -> bool:
    """Whether xbench's own interpreter has the backend's framework. It is not imported."""
    recipe = RECIPES[backend]
    spec = PathFinder.find_spec(recipe.module, own_path())
    if spec is None or spec.origin is None:
        return False
    if version is None:
        return True
    try:
        installed = metadata.version(recipe.package)
    except metadata.PackageNotFoundError:
        return False
    return SpecifierSet(f"=={version}").contains(installed, prereleases=True)


def find_python(minor: str) -> str | None:
    """A working CPython of that version, such as '3.10'."""
    return next((str(path) for path in _candidates(minor) if version_of(path) == minor), None)


def version_of(python: Path | str) -> str | None:
    """Found by running it: a pyenv shim is on PATH even when its version is not active."""
    try:
        done = subprocess.run(
            [python, "-I", "-c", ASK_VERSION],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=20,
        )
    except (OSError, subprocess.TimeoutExpired):
        return None
    name, _, minor = done.stdout.decode(errors="replace").strip().partition(" ")
    return minor if name == "cpython" else None


def _candidates(minor: str) -> Iterator[Path]:
    name, home = f"python{minor}", Path(os.path.expanduser("~"))
    if minor == OWN_MINOR:
        yield Path(sys.executable)
    folders = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    yield from (folder / name for folder in folders if os.path.isfile(folder / name))
    pyenvs = [Path(os.environ.get("PYENV_ROOT", home / ".pyenv"))]
    pyenvs += [folder.parent for folder in folders if folder.name == "shims"]
    for root in dict.fromkeys(pyenvs):
        yield from sorted(root.glob(f"versions/{minor}*/bin/{name}"), reverse=True)
    condas = [home / folder for folder in CONDA_HOMES] + [Path("/opt/conda")]
    if "CONDA_EXE" in os.environ:
        condas.append(Path(os.environ["CONDA_EXE"]).parent.parent)
    if "MAMBA_ROOT_PREFIX" in os.environ:
        condas.append(Path(os.environ["MAMBA_ROOT_PREFIX"]))
    for root in condas:
        yield from root.glob(f"bin/{name}")
        yield from root.glob(f"envs/*/bin/{name}")

"""The interpreters that this machine already has."""

import os
import shutil
import sys
from contextlib import suppress
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path

from packaging.specifiers import SpecifierSet

OWN_MINOR = "{}.{}".format(*sys.version_info)  # such as "3.12"
CONDA_HOMES = ("miniconda3", "anaconda3", "miniforge3", "mambaforge", ".conda")


def own_path() -> list[str]:
    """Where this interpreter finds packages, but for the working folder, where a user's
    own torch.py would hide the framework.
    """
    here = os.path.realpath(".")
    return [entry for entry in sys.path if os.path.realpath(entry) != here]


def has_here(framework: str, version: str | None = None) -> bool:
    """Whether xbench's own interpreter has it. It is not imported."""
    spec = PathFinder.find_spec(framework, own_path())
    if spec is None or spec.origin is None:
        return False
    with suppress(metadata.PackageNotFoundError):
        return version is None or SpecifierSet(f"=={version}").contains(
            metadata.version(framework), prereleases=True
        )
    return False


def find_python(minor: str) -> str | None:
    """An interpreter of that version, such as '3.10': on PATH, in pyenv or in conda."""
    if minor == OWN_MINOR:
        return sys.executable
    home = Path(os.path.expanduser("~"))
    folders = [Path(folder) for folder in os.get_exec_path() if os.path.isabs(folder)]
    # A shim is on PATH even when its version is not active, and then fails.
    shims = [folder for folder in folders if folder.name == "shims"]
    places = [folder for folder in folders if folder not in shims]
    pyenvs = [Path(os.environ.get("PYENV_ROOT", home / ".pyenv"))]
    pyenvs += [folder.parent for folder in shims]
    for root in pyenvs:
        places += sorted(root.glob(f"versions/{minor}*/bin"), reverse=True)
    condas = [home / folder for folder in CONDA_HOMES]
    condas.append(Path(os.environ.get("CONDA_EXE", "/opt/conda/bin/conda")).parent.parent)
    condas.append(Path(os.environ.get("MAMBA_ROOT_PREFIX", home / "micromamba")))
    for root in condas:
        places += [root / "bin", *root.glob("envs/*/bin")]
    return shutil.which(f"python{minor}", path=os.pathsep.join(map(str, places)))

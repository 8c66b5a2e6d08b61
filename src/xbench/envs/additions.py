"""Packages that are added on top of an interpreter, for --with. The interpreter is not changed."""

import json
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from xbench.envs import uv
from xbench.envs.build import User, build_aside, get_consent
from xbench.envs.pythons import own_path
from xbench.envs.recipes import RECIPES
from xbench.envs.requirements import parse_requirement
from xbench.envs.store import Overlay, site_packages
from xbench.errors import XbenchError

FRAMEWORKS = (*RECIPES, "jaxlib")  # an added package may not change their versions
BASE_FILE = "base.txt"  # in an overlay: what its interpreter had when it was built
ASK_INTERPRETER = "import json, sys; print(json.dumps([sys.version, sys.path[1:]]))"


@dataclass(frozen=True)
class Additions:
    folder: Path | None  # goes first on sys.path; None if the interpreter lacks nothing
    versions: dict[str, str]  # the version in effect of each package that a requirement names


@dataclass(frozen=True)
class _Base:
    """The interpreter beneath an overlay."""

    version: str
    path: list[str]  # where it finds packages

    def fingerprint(self) -> str:
        """A package's metadata folder is named for its version, so no file need be read."""
        names = [info.name for entry in self.path for info in Path(entry).glob("*.*-info")]
        return json.dumps([self.version, sorted(names)])


def add(python: str, requirements: Sequence[str], user: User, may_install: bool) -> Additions:
    """Installs what the interpreter lacks into the cache, unless an earlier call has."""
    wanted = [parse_requirement(text) for text in requirements]
    names = [requirement.name for requirement in wanted]
    base = _inspect(python)
    if all(_is_met(requirement, base.path) for requirement in wanted):
        return Additions(None, _versions(names, base.path))
    overlay = Overlay(python, tuple(sorted({str(requirement) for requirement in wanted})))
    if not _is_current(overlay, base):
        get_consent(
            user,
            may_install,
            problem=f"{overlay} is not installed for {python}",
            plan=f"It goes in {overlay.folder}, once. That interpreter's own packages stay as is.",
            remedy="Let xbench install it once, or install it in that interpreter yourself.",
        )
        _build(overlay, base)
    folder = overlay.site_packages
    if folder is None or not any(folder.glob("*.dist-info")):
        return Additions(None, _versions(names, base.path))
    return Additions(folder, _versions(names, [str(folder), *base.path]))


def _inspect(python: str) -> _Base:
    if python == sys.executable:
        return _Base(sys.version, own_path())
    try:
        # Like a worker, it ignores PYTHONPATH. It does not start in the working folder, where a
        # user's json.py would be run.
        command = [str(Path(shutil.which(python) or python).absolute()), "-E", "-c"]
        answer = subprocess.check_output([*command, ASK_INTERPRETER], cwd="/", text=True)
        return _Base(*json.loads(answer.splitlines()[-1]))
    except (OSError, subprocess.CalledProcessError, ValueError, IndexError):
        raise XbenchError(
            f"cannot add packages to {python}; make sure that it is a Python"
        ) from None


def _installed(name: str, path: list[str]) -> str | None:
    """The version that an import would get."""
    for distribution in metadata.distributions(name=name, path=path):
        return distribution.version
    return None


def _versions(names: Sequence[str], path: list[str]) -> dict[str, str]:
    """The version of each of these packages that is installed."""
    versions = {name: _installed(name, path) for name in names}
    return {name: version for name, version in versions.items() if version}


def _is_met(requirement: Requirement, path: list[str]) -> bool:
    """Whether the requirement is plainly met. Extras and URLs are left for uv to judge."""
    version = _installed(requirement.name, path)
    if version is None or requirement.extras or requirement.url:
        return False
    return requirement.specifier.contains(version, prereleases=True)


def _is_current(overlay: Overlay, base: _Base) -> bool:
    record = overlay.folder / BASE_FILE
    return overlay.ready and record.exists() and record.read_text() == base.fingerprint()


def _build(overlay: Overlay, base: _Base) -> None:
    try:
        build_aside(
            overlay,
            lambda aside: _install(overlay, base, aside),
            lambda: _is_current(overlay, base),
        )
    except subprocess.CalledProcessError as error:
        raise XbenchError(
            f"cannot install {overlay} for {overlay.python}; {uv.quoted(error)}\n"
            "The frameworks that it has keep their versions: -b NAME==VERSION chooses another. "
            "UV_DEFAULT_INDEX names a mirror."
        ) from None


def _install(overlay: Overlay, base: _Base, aside: Path) -> None:
    """Installs into a venv that seems to have the base's packages, so uv adds only the rest."""
    uv.create_venv(aside, overlay.python)
    packages = site_packages(aside / "env")
    assert packages
    stand_ins = _write_stand_ins(base, packages)
    pins = [f"{name}=={version}" for name, version in _versions(FRAMEWORKS, base.path).items()]
    (aside / "pins.txt").write_text("\n".join(pins))
    uv.install(aside, "--constraint", "pins.txt", "--", *overlay.requirements)
    for folder in stand_ins:
        # uv has removed the stand-ins of the packages that it replaced. A real one has a WHEEL.
        if folder.exists() and not (folder / "WHEEL").exists():
            shutil.rmtree(folder)
    (aside / "env" / BASE_FILE).write_text(base.fingerprint())


def _write_stand_ins(base: _Base, packages: Path) -> list[Path]:
    """For each of the base's packages, a metadata folder with none of the package's files."""
    folders: dict[str, Path] = {}
    for distribution in metadata.distributions(path=base.path):
        if not distribution.read_text("METADATA") and not distribution.read_text("PKG-INFO"):
            continue  # the remains of an uninstall
        name = canonicalize_name(distribution.name).replace("-", "_")
        if name in folders:  # it is hidden by one that is earlier on the path
            continue
        folder = folders[name] = packages / f"{name}-{distribution.version}.dist-info"
        folder.mkdir()
        fields = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {distribution.version}"]
        fields += [f"Requires-Dist: {need}" for need in distribution.requires or []]
        extras = distribution.metadata.get_all("Provides-Extra") or []
        fields += [f"Provides-Extra: {extra}" for extra in extras]
        (folder / "METADATA").write_text("\n".join(fields))
        (folder / "RECORD").write_text(f"{folder.name}/METADATA,,\n{folder.name}/RECORD,,\n")
    return list(folders.values())

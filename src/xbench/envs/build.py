"""Build an environment with uv: in a temporary folder, which is renamed once it is complete."""

import subprocess
import tempfile
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from importlib import metadata, resources
from pathlib import Path
from subprocess import CalledProcessError
from typing import Protocol

from xbench.envs import uv
from xbench.envs.pythons import OWN_MINOR, find_python, has_here
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment, Installation, cache_folder, environments
from xbench.errors import XbenchError


class User(Protocol):
    def notice(self, text: str) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def waiting(self, text: str) -> AbstractContextManager[None]: ...


def needed(
    framework: str, version: str | None = None, python: str | None = None
) -> Environment | None:
    """The environment in which a framework runs, unless xbench's own interpreter will do.

    `python` is the minor version that it must run on, such as "3.10".
    """
    if framework not in RECIPES:
        return None
    if has_here(framework, version):
        if python in (None, OWN_MINOR):
            return None
        version = version or metadata.version(framework)
    return environment_for(framework, version or RECIPES[framework].version, python)


def environment_for(framework: str, version: str, minor: str | None = None) -> Environment:
    """An environment that is ready, or else the one to build."""
    for built in environments():
        is_same = (built.framework, built.version) == (framework, version)
        if is_same and built.ready and minor in (None, built.built_minor):
            return built
    return Environment(framework, version, minor)


def common_python(wanted: Sequence[tuple[str, str | None]], may_install: bool) -> str | None:
    """The minor version of Python on which all these versions of one framework can run.

    Of several, it is the one that needs the fewest builds. The index is asked only about releases
    that would have to be built.
    """
    recipe = RECIPES.get(wanted[0][0])
    if recipe is None or recipe.obstacle():
        return None
    to_build: dict[str, set[Environment]] = {}
    for minor in (OWN_MINOR, *recipe.pythons):
        required = [needed(framework, version, minor) for framework, version in wanted]
        to_build[minor] = {
            environment for environment in required if environment and not environment.ready
        }
    for minor in sorted(to_build, key=lambda m: (len(to_build[m]), find_python(m) is None)):
        if not to_build[minor]:
            return minor
        if may_install and minor in recipe.pythons and _all_resolve(to_build[minor], minor):
            return minor
    return None


def _all_resolve(wanted: set[Environment], minor: str) -> bool:
    with tempfile.TemporaryDirectory() as folder:
        try:
            return all(_resolves(environment, Path(folder), minor) for environment in wanted)
        except CalledProcessError:  # the index cannot be reached, which the build will report
            return False


def provide(environment: Environment, user: User, may_install: bool) -> Path:
    """The environment's interpreter, built now if need be."""
    recipe = RECIPES[environment.framework]
    recipe.refuse_if_too_old(environment.version)
    if environment.ready:
        return environment.python
    if obstacle := recipe.obstacle():
        raise XbenchError(obstacle)
    state = "is damaged" if environment.marker.exists() else "is not installed"
    get_consent(
        user,
        may_install,
        problem=f"{environment} {state}",
        plan=f"It needs an environment of its own, built once, in {environment.folder} "
        f"({recipe.size}).",
        remedy=f"Run: xbench env install {environment}",
    )
    build(environment, user)
    return environment.python


def get_consent(user: User, may_install: bool, problem: str, plan: str, remedy: str) -> None:
    """Returns only if something may be installed now."""
    if not may_install:
        raise XbenchError(f"{problem}, and --no-install is set. {remedy}")
    user.notice(f"{problem}. {plan}")
    if not user.confirm("Install it now?"):
        raise XbenchError(f"{problem}. {remedy}")


def build_aside(
    installation: Installation, install: Callable[[Path], None], is_done: Callable[[], bool]
) -> None:
    """`install` gets a temporary folder, and makes the virtual environment "env" in it."""
    parent, prefix = installation.folder.parent, installation.building_prefix
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with installation.lock():
            if is_done():  # another xbench may have just built it
                return
            installation.clear()
            with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as aside:
                install(Path(aside))
                installation.mark()
                Path(aside, "env").rename(installation.folder)
    except OSError as error:
        raise XbenchError(
            f"cannot build {installation} in {cache_folder()}: {error.strerror}. "
            "Set XBENCH_CACHE_DIR to a writable folder with more room."
        ) from error


def build(environment: Environment, user: User) -> None:
    name = environment.framework
    RECIPES[name].refuse_if_too_old(environment.version)
    try:
        build_aside(
            environment, lambda aside: _install(environment, aside, user), lambda: environment.ready
        )
    except CalledProcessError as error:
        raise XbenchError(
            f"cannot build {environment}; {uv.quoted(error)}\n"
            f"`pip index versions {name}` lists the versions, UV_DEFAULT_INDEX names a mirror, and "
            f"XBENCH_CACHE_DIR another folder. Or name an interpreter: -b {name}:python=PATH"
        ) from None


def _install(environment: Environment, aside: Path, user: User) -> None:
    recipe = RECIPES[environment.framework]
    python = _choose_python(environment, aside)
    wanted = ", ".join(recipe.requirements(environment.version))
    user.notice(f"Installing {wanted} for Python {python}")
    uv.create_venv(aside, python)
    uv.install(aside, *_write_requirements(environment, aside), "-r", "wanted.txt")
    _check_import(environment, aside / "env" / "bin" / "python")


def _choose_python(environment: Environment, folder: Path) -> str:
    """The path of an interpreter that the release has wheels for, or a version for uv to fetch."""
    recipe = RECIPES[environment.framework]
    minors = sorted(recipe.pythons, key=lambda minor: minor != OWN_MINOR)
    if environment.minor:
        minors = [environment.minor]
    # If none resolves, the install itself will say why.
    minors = [minor for minor in minors if _resolves(environment, folder, minor)] or minors
    for minor in minors:
        if python := find_python(minor):
            return python
    return minors[0]


def _write_requirements(environment: Environment, folder: Path) -> list[str]:
    """Writes wanted.txt there, and returns the options of uv that go with it."""
    recipe = RECIPES[environment.framework]
    (folder / "wanted.txt").write_text("\n".join(recipe.requirements(environment.version)))
    never = [f"{name}; sys_platform == 'never'" for name in recipe.left_out]
    (folder / "overrides.txt").write_text("\n".join(never))
    return ["--override", "overrides.txt", "--only-binary", recipe.name]


def _resolves(environment: Environment, folder: Path, minor: str) -> bool:
    options = _write_requirements(environment, folder)
    return uv.resolve(folder, minor, *options, "wanted.txt") is not None


def _check_import(environment: Environment, python: Path) -> None:
    """A release may not declare all that it needs, or may break on a later dependency."""
    telemetry = resources.files("xbench.backends").joinpath("telemetry.py").read_text()
    code = f"{telemetry}\nswitch_off()\nimport {environment.framework}"
    process = subprocess.run([python, "-I", "-c", code], capture_output=True, errors="replace")
    if process.returncode:
        lines = process.stderr.strip().splitlines() or [f"exit code {process.returncode}"]
        raise XbenchError(
            f"{environment} installs, but does not import: {lines[-1]}\nTry another release, "
            f"or name an interpreter in which it works: -b {environment.framework}:python=PATH"
        )

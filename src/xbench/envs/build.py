"""Build an environment with uv: in a temporary folder, which is renamed once it is complete."""

import tempfile
from contextlib import AbstractContextManager
from pathlib import Path
from subprocess import CalledProcessError
from typing import Protocol

from xbench.envs import uv
from xbench.envs.pythons import OWN_MINOR, find_python, has_here
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment, cache_folder
from xbench.errors import XbenchError


class User(Protocol):
    def notice(self, text: str) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def waiting(self, text: str) -> AbstractContextManager[None]: ...


def needed(framework: str, version: str | None = None) -> Environment | None:
    """The environment in which a framework runs, unless xbench's own interpreter has it."""
    if framework not in RECIPES or has_here(framework, version):
        return None
    return Environment(framework, version or RECIPES[framework].version)


def provide(environment: Environment, user: User, may_install: bool) -> Path:
    """The environment's interpreter, built now if need be."""
    if environment.ready:
        return environment.python
    recipe = RECIPES[environment.framework]
    if obstacle := recipe.obstacle():
        raise XbenchError(obstacle)
    state = "is damaged" if environment.marker.exists() else "is not installed"
    remedy = f"Run: xbench env install {environment}"
    if not may_install:
        raise XbenchError(f"{environment} {state}, and --no-install is set. {remedy}")
    user.notice(
        f"{environment} {state}. It needs an environment of its own, built once, "
        f"in {environment.folder} ({recipe.size})."
    )
    if not user.confirm("Build it now?"):
        raise XbenchError(f"{environment} {state}. {remedy}")
    build(environment, user)
    return environment.python


def build(environment: Environment, user: User) -> None:
    name, parent = environment.framework, environment.folder.parent
    try:
        parent.mkdir(parents=True, exist_ok=True)
        with environment.lock():
            if environment.ready:  # another xbench may have just built it
                return
            environment.clear()
            prefix = f".{environment.folder.name}.building-"
            with tempfile.TemporaryDirectory(prefix=prefix, dir=parent) as aside:
                _install(environment, Path(aside), user)
                environment.marker.touch()
                Path(aside, "env").rename(environment.folder)
    except CalledProcessError as error:
        raise XbenchError(
            f"cannot build {environment}; {uv.said(error)}\n"
            f"`pip index versions {name}` lists the versions, UV_DEFAULT_INDEX names a mirror, and "
            f"XBENCH_CACHE_DIR another folder. Or name an interpreter: -b {name}:python=PATH"
        ) from None
    except OSError as error:
        raise XbenchError(
            f"cannot build {environment} in {cache_folder()}: {error.strerror}. "
            "Set XBENCH_CACHE_DIR to a writable folder with more room."
        ) from error


def _install(environment: Environment, aside: Path, user: User) -> None:
    recipe = RECIPES[environment.framework]
    wanted = recipe.requirements(environment.version)
    (aside / "wanted.txt").write_text("\n".join(wanted))
    never = [f"{name}; sys_platform == 'never'" for name in recipe.left_out]
    (aside / "overrides.txt").write_text("\n".join(never))
    limits = ("--override", "overrides.txt", "--only-binary", recipe.name)
    minors = sorted(recipe.pythons, key=lambda minor: minor != OWN_MINOR)
    # If none fits, the install itself says why.
    minors = [m for m in minors if uv.resolve(aside, m, *limits, "wanted.txt")] or minors
    python = next(filter(None, map(find_python, minors)), minors[0])  # or uv downloads that one
    user.notice(f"Installing {', '.join(wanted)} for Python {python}")
    uv.run(aside, "venv", "--no-project", "--relocatable", "--python", python, "env")
    install = ("pip", "install", "-p", "env/bin/python", "--compile-bytecode", *limits)
    uv.run(aside, *install, "-r", "wanted.txt", shown=True)

"""Build an environment with uv: in a temporary folder, which is renamed once it is complete."""

from __future__ import annotations

import re
import tempfile
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Protocol

from xbench.envs import uv
from xbench.envs.pythons import OWN_MINOR, find_python
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment, bytes_under, cache_folder
from xbench.errors import XbenchError

ELSEWHERE = "Set XBENCH_CACHE_DIR to a writable folder with more room."


class User(Protocol):
    def notice(self, text: str) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def waiting(self, text: str) -> AbstractContextManager[Callable[[str], None]]:
        """Shows that something is under way; the function that it yields replaces the text."""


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
    try:
        environment.folder.parent.mkdir(parents=True, exist_ok=True)
        with user.waiting(f"Installing {environment}") as update, environment.lock():
            if environment.ready:  # another xbench may have just built it
                return
            environment.clear()
            with tempfile.TemporaryDirectory(
                prefix=f".{environment.folder.name}.building-", dir=environment.folder.parent
            ) as aside:
                _install(environment, Path(aside), user, update)
                environment.marker.touch()
                Path(aside, "env").rename(environment.folder)
    except uv.UvError as error:
        raise XbenchError(f"{_explanation(environment, error)} {error}") from None
    except OSError as error:
        raise XbenchError(
            f"cannot build {environment} in {cache_folder()}: {error.strerror}. {ELSEWHERE}"
        ) from error


def _install(
    environment: Environment, aside: Path, user: User, update: Callable[[str], None]
) -> None:
    recipe = RECIPES[environment.framework]
    wanted = recipe.requirements(environment.version)
    (aside / "wanted.txt").write_text("\n".join(wanted))
    never = [f"{name}; sys_platform == 'never'" for name in recipe.left_out]
    (aside / "overrides.txt").write_text("\n".join(never))
    limits = ("--override", "overrides.txt", "--only-binary", recipe.name)
    minors = sorted(recipe.pythons, key=lambda minor: minor != OWN_MINOR)
    fitting = [minor for minor in minors if uv.resolve(aside, minor, *limits, "wanted.txt")]
    if not fitting:
        raise XbenchError(
            f"{environment} does not exist, or has no wheel for this machine and Python "
            f"{', '.join(recipe.pythons)}. List the versions with: "
            f"pip index versions {recipe.name}"
        )

    def show_progress() -> None:
        update(f"Installing {environment}: {bytes_under(aside) >> 20} MB written")

    python = next(filter(None, map(find_python, fitting)), fitting[0])  # or uv downloads that one
    user.notice(f"Installing {', '.join(wanted)} for Python {python}")
    run = partial(uv.run, aside, each_second=show_progress)
    run("venv", "--no-project", "--relocatable", "--python", python, "env")
    run("pip", "install", "-p", "env/bin/python", "--compile-bytecode", *limits, "-r", "wanted.txt")


def _explanation(environment: Environment, error: uv.UvError) -> str:
    if re.search("No space left|quota exceeded|Read-only|Permission denied", error.log):
        return f"cannot write {environment} to {cache_folder()}. {ELSEWHERE}"
    if error.is_offline:
        return (
            f"cannot download {environment} or its Python. Check the network, set "
            "UV_DEFAULT_INDEX to a mirror, or name an interpreter that has it: "
            f"-b {environment.framework}:python=PATH."
        )
    return f"cannot build {environment}."

"""Build an environment with uv: in a temporary folder, which is renamed once it is complete."""

from __future__ import annotations

import os
import re
import subprocess
import tempfile
import textwrap
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from filelock import Timeout

from xbench.envs.pythons import OWN_MINOR, find_python
from xbench.envs.recipes import RECIPES, Recipe
from xbench.envs.store import Environment, bytes_under, cache_folder
from xbench.errors import XbenchError

ELSEWHERE = "Set XBENCH_CACHE_DIR to a writable folder with more room."
OFFLINE = r"(?i)failed to (fetch|download|connect)|dns error|error sending request|network|offline"
# Runs its arguments, and kills its whole process group when standard input closes. The kernel
# closes that pipe however xbench ends, so not even kill -9 leaves uv or its children running.
TIED_TO_STDIN = 'exec 3<&0; { read _ <&3; kill -9 0; } 2>/dev/null & exec "$@" </dev/null 3<&-'


class User(Protocol):
    def notice(self, text: str) -> None: ...

    def confirm(self, question: str) -> bool: ...

    def waiting(self, text: str) -> AbstractContextManager[Callable[[str], None]]:
        """Shows that something is under way; the function that it yields replaces the text."""


class NoSuchVersion(XbenchError):
    pass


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
        with user.waiting(f"Installing {environment}") as update:
            _build_once(environment, user, update)
    except OSError as error:
        raise XbenchError(
            f"cannot build {environment} in {cache_folder()}: {error.strerror}. {ELSEWHERE}"
        ) from error


def quote_uv(log: str) -> str:
    """The end of an error message: what uv printed, without the lines of progress before it."""
    from_error = log[max(0, log.find("error:")) :]
    return f"uv said: {textwrap.shorten(from_error, 600, placeholder=' ...')}"


def _build_once(environment: Environment, user: User, update: Callable[[str], None]) -> None:
    lock = environment.lock()
    try:
        lock.acquire(timeout=0)
    except Timeout:
        user.notice(f"Another xbench is building {environment}; waiting for it.")
        lock.acquire()
    try:
        if environment.ready:
            return
        environment.clear()
        with tempfile.TemporaryDirectory(
            prefix=f".{environment.folder.name}.building-", dir=environment.folder.parent
        ) as aside:
            Builder(environment, Path(aside), user, update).build()
            environment.marker.touch()
            Path(aside, "env").rename(environment.folder)
    finally:
        lock.release()


class Builder:
    def __init__(
        self, environment: Environment, aside: Path, user: User, update: Callable[[str], None]
    ) -> None:
        self.environment, self.aside, self.user, self.update = environment, aside, user, update
        self.recipe: Recipe = RECIPES[environment.framework]

    def build(self) -> None:
        wanted = self.recipe.requirements(self.environment.version)
        (self.aside / "wanted.txt").write_text("\n".join(wanted))
        never = [f"{name}; sys_platform == 'never'" for name in self.recipe.left_out]
        (self.aside / "overrides.txt").write_text("\n".join(never))
        limits = ("--override", "overrides.txt", "--only-binary", self.recipe.package)
        python = self._python(limits)
        self.user.notice(f"Installing {', '.join(wanted)} for Python {python}")
        self._uv("venv", "--no-project", "--relocatable", "--python", python, "env")
        install = ("pip", "install", "--python", "env/bin/python", "--compile-bytecode")
        self._uv(*install, *limits, "-r", "wanted.txt")

    def _python(self, limits: tuple[str, ...]) -> str:
        """An interpreter that this version has wheels for, or a version for uv to download."""
        minors = sorted(self.recipe.pythons, key=lambda minor: minor != OWN_MINOR)
        fitting, refusal = [], None
        for minor in minors:
            try:
                if len(minors) > 1:
                    only_resolve = ("--no-python-downloads", "--python-version", minor)
                    self._uv("pip", "compile", *only_resolve, *limits, "wanted.txt")
            except NoSuchVersion as error:
                refusal = refusal or error
                continue
            if python := find_python(minor):
                return python
            fitting.append(minor)
        if refusal and not fitting:
            raise refusal
        return fitting[0]

    def _uv(self, *arguments: str) -> None:
        from uv import find_uv_bin

        variables = {
            "UV_PYTHON_INSTALL_DIR": str(cache_folder() / "pythons"),
            "UV_CACHE_DIR": str(self.aside / "cache"),  # uv's own cache would keep a second copy
            **os.environ,
            "NO_COLOR": "1",
        }
        theirs, ours = os.pipe()
        # uv's log goes to a pipe rather than a file, so that it can still report a full disk.
        with subprocess.Popen(
            ["sh", "-c", TIED_TO_STDIN, "sh", find_uv_bin(), *arguments],
            cwd=self.aside,
            env=variables,
            stdin=theirs,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            start_new_session=True,
        ) as process:
            os.close(theirs)
            try:
                log = self._wait(process)
            finally:
                os.close(ours)
        if process.returncode:
            raise self._explained(log)

    def _wait(self, process: subprocess.Popen[bytes]) -> str:
        while True:
            try:
                return process.communicate(timeout=1)[1].decode(errors="replace")
            except subprocess.TimeoutExpired:
                written = bytes_under(self.aside) >> 20
                self.update(f"Installing {self.environment}: {written} MB written")

    def _explained(self, log: str) -> XbenchError:
        text, name, said = " ".join(log.split()), self.environment, quote_uv(log)
        if re.search("No space left|quota exceeded|Read-only|Permission denied", text):
            return XbenchError(f"cannot write {name} to {cache_folder()}. {ELSEWHERE} {said}")
        if re.search(OFFLINE, text):
            return XbenchError(
                f"cannot download {name} or its Python. Check the network, set UV_DEFAULT_INDEX "
                "to a mirror, or name an interpreter that has it: "
                f"-b {name.framework}:python=PATH. {said}"
            )
        if "No solution found" in text:
            return NoSuchVersion(
                f"{name} does not exist, or has no wheel for this machine and Python "
                f"{', '.join(self.recipe.pythons)}. List the versions with: "
                f"pip index versions {self.recipe.package}"
            )
        return XbenchError(f"cannot build {name}. {said}")

"""Run uv. It alone knows which package index is meant, and its credentials."""

from __future__ import annotations

import os
import re
import subprocess
import sys
import textwrap
from collections.abc import Callable
from pathlib import Path

from xbench.envs.store import cache_folder

# Runs its arguments, and kills its whole process group when standard input closes. The kernel
# closes that pipe however xbench ends, so not even kill -9 leaves uv or its children running.
TIED_TO_STDIN = 'exec 3<&0; { read _ <&3; kill -9 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
OFFLINE = r"(?i)failed to (fetch|download|connect)|dns error|error sending request|network|offline"


class UvError(Exception):
    """Its text quotes uv's error, without the lines of progress before it."""

    def __init__(self, log: str) -> None:
        self.log = " ".join(log.split())
        self.is_offline = bool(re.search(OFFLINE, self.log))
        error = self.log[max(0, self.log.find("error:")) :]
        super().__init__(f"uv said: {textwrap.shorten(error, 600, placeholder=' ...')}")


def run(folder: Path, *arguments: str, each_second: Callable[[], None] = lambda: None) -> str:
    """Its output. `folder` is a temporary one, away from any project's uv.toml."""
    from uv import find_uv_bin

    variables = {
        "UV_PYTHON_INSTALL_DIR": str(cache_folder() / "pythons"),
        "UV_CACHE_DIR": str(folder / "cache"),  # uv's own cache would keep a second copy
        **os.environ,
        "NO_COLOR": "1",
    }
    theirs, ours = os.pipe()
    with (
        subprocess.Popen(
            ["sh", "-c", TIED_TO_STDIN, "sh", find_uv_bin(), *arguments],
            cwd=folder,
            env=variables,
            stdin=theirs,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,  # not a file, so that uv can still report a full disk
            errors="replace",
            start_new_session=True,
        ) as process,
        open(ours, "wb"),
    ):
        os.close(theirs)
        while True:
            try:
                output, log = process.communicate(timeout=1)
                break
            except subprocess.TimeoutExpired:
                each_second()
    if process.returncode:
        raise UvError(log)
    return output


def resolve(folder: Path, python: str, *arguments: str) -> str | None:
    """What `uv pip compile` pins for a Python such as '3.12', or None if nothing satisfies it."""
    options = ("--python", sys.executable, "--python-version", python)
    try:
        return run(folder, "pip", "compile", *options, *arguments)
    except UvError as error:
        if "No solution found" in error.log and not error.is_offline:
            return None
        raise

"""Run uv. It alone knows which package index is meant, and its credentials."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

from xbench.envs.store import cache_folder

# Runs its arguments, and kills its whole process group when standard input closes. The kernel
# closes that pipe however xbench ends, so not even kill -9 leaves uv or its children running.
TIED_TO_STDIN = 'exec 3<&0; { read _ <&3; kill -9 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-'
NO_SOLUTION = 1  # uv's exit code; other errors have 2


def run(folder: Path, *arguments: str, shown: bool = False) -> str:
    """Returns uv's output, or raises CalledProcessError.

    `folder` is temporary, away from any project's uv.toml. If `shown`, uv draws its own progress
    and errors on a terminal.
    """
    from uv import find_uv_bin

    variables = {
        "UV_PYTHON_INSTALL_DIR": str(cache_folder() / "pythons"),
        "UV_CACHE_DIR": str(folder / "cache"),  # uv's own cache would keep a second copy
        **os.environ,
        "NO_COLOR": "1",
    }
    read_end, write_end = os.pipe()
    with open(read_end, "rb") as tie, open(write_end, "wb"):
        return subprocess.check_output(
            ["sh", "-c", TIED_TO_STDIN, "sh", find_uv_bin(), *arguments],
            cwd=folder,
            env=variables,
            stdin=tie,
            stderr=None if shown and sys.stderr.isatty() else subprocess.PIPE,
            errors="replace",
            start_new_session=True,
        )


def create_venv(folder: Path, python: str) -> None:
    """Makes the virtual environment "env" in that folder."""
    run(folder, "venv", "--no-project", "--relocatable", "--python", python, "env")


def install(folder: Path, *arguments: str) -> None:
    """Installs into the virtual environment of `create_venv`."""
    options = ("--python", "env/bin/python", "--compile-bytecode")
    run(folder, "pip", "install", *options, *arguments, shown=True)


def quoted(error: subprocess.CalledProcessError) -> str:
    """uv's error, without the lines of progress before it."""
    text = error.stderr[max(0, error.stderr.find("error:")) :] if error.stderr else "see above"
    return f"uv said: {textwrap.shorten(text, 600, placeholder=' ...')}"


def resolve(folder: Path, python: str, *arguments: str) -> str | None:
    """What `uv pip compile` pins for a Python such as '3.12', or None if nothing satisfies it."""
    options = ("--python", sys.executable, "--python-version", python)
    try:
        return run(folder, "pip", "compile", *options, *arguments)
    except subprocess.CalledProcessError as error:
        if error.returncode == NO_SOLUTION:
            return None
        raise

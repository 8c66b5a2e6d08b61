"""Read the requirements that a user gives: for --with, or in a file's inline metadata."""

import re
import sys
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from xbench.errors import UsageError

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib


def parse_requirement(text: str) -> Requirement:
    """With its name in the standard spelling. An option of uv's, such as -r, is refused."""
    try:
        requirement = Requirement(text.strip())
    except InvalidRequirement:
        raise UsageError(
            f"'{text}' is not a requirement, such as einops, 'scipy>=1.11' or 'NAME @ URL'"
        ) from None
    if requirement.url and not re.match(r"(git\+)?(https?|ssh)://\S+$", requirement.url):
        raise UsageError(
            f"'{text}' is a local package, whose cached copy would miss later edits. "
            "Install it in a virtual environment, and name that with -b NAME:python=PATH"
        )
    requirement.name = canonicalize_name(requirement.name)
    return requirement


def declared_in(path: str | Path) -> list[str]:
    """The dependencies in a .py file's inline metadata (PEP 723). The file is not run."""
    try:
        block = _script_block(Path(path).read_text("utf-8-sig", errors="replace").splitlines())
        dependencies = tomllib.loads(block).get("dependencies", [])
        if not isinstance(dependencies, list) or not all(isinstance(d, str) for d in dependencies):
            raise ValueError('write dependencies as a list of strings, such as ["einops"]')
        for dependency in dependencies:
            parse_requirement(dependency)
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, UsageError) as error:
        raise UsageError(f"{path}: in its '# /// script' block: {error}") from None
    return dependencies


def _script_block(lines: list[str]) -> str:
    """The TOML in the comments between '# /// script' and '# ///'."""
    lines = [line.rstrip() for line in lines]
    if "# /// script" not in lines:
        return ""
    if lines.count("# /// script") > 1:
        raise ValueError("a file may have only one")
    block: list[str] = []
    for line in lines[lines.index("# /// script") + 1 :]:
        if line == "# ///":
            return "\n".join(block)
        if not line.startswith("#"):
            break
        block.append(line[1:])
    raise ValueError("each line must be a comment, and the last one '# ///'")

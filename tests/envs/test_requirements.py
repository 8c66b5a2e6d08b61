"""A file's inline list of the packages that it needs."""

from pathlib import Path

import pytest

from xbench.envs.requirements import declared_in
from xbench.errors import UsageError

BLOCK = '# /// script\n# dependencies = [\n#   "einops",\n#\n#   "scipy>=1",\n# ]\n# ///\n'


@pytest.mark.parametrize(
    ("text", "dependencies"),
    [
        (f"#!/usr/bin/env python\n{BLOCK}raise SystemExit", ["einops", "scipy>=1"]),
        ("\ufeff" + BLOCK.replace("\n", "\r\n"), ["einops", "scipy>=1"]),
        ('# /// script\n# requires-python = ">=3.10"\n# ///', []),
        (BLOCK.replace("script", "other"), []),
        ("import einops", []),
    ],
)
def test_a_files_inline_dependencies(text, dependencies):
    Path("model.py").write_bytes(text.encode())
    assert declared_in("model.py") == dependencies


@pytest.mark.parametrize(
    "text",
    [
        BLOCK + BLOCK,
        BLOCK.removesuffix("# ///\n"),
        BLOCK.replace("# ]", "#"),
        BLOCK.replace("einops", "--no-index"),
        '# /// script\n# dependencies = "einops"\n# ///',
    ],
)
def test_a_malformed_block_is_refused(text):
    Path("model.py").write_text(text)
    with pytest.raises(UsageError, match=r"model\.py"):
        declared_in("model.py")

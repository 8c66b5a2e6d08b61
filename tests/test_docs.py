"""The manual says what the product does."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
from lists import SHAPES
from onnx_models import exported
from support import QUICK, ROOT, listed, xbench

from xbench.backends.settings import SETTINGS
from xbench.cli import xbench as commands
from xbench.ops import OPERATORS
from xbench.plan.targets import FREE_TEXT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def commands_in(page):
    text = page.read_text().replace("\\\n", " ")
    code = "\n".join(re.findall(r"(?ms)^```sh\n(.*?)^```", text))
    lines = re.findall(r"(?:\bxbench|scripts/run\.sh) ((?:'[^'\n]*'|[^#>|\n])+)", code)
    lines += [line for line in re.findall(r"`xbench ([^`]+)`", text) if "OPERATOR" not in line]
    return [re.sub(r"\$SLURM_ARRAY_TASK_ID|\$size|(?<!\S)\{\}", "4", line) for line in lines]


@pytest.fixture
def files_that_the_docs_name():
    Path("my.toml").write_text(blocks("suites.md", "toml")[0])
    Path("layers.csv").write_text(blocks("layer-lists.md", "csv")[0])
    Path("my_kernel.py").write_text(blocks("writing-a-backend.md", "python")[0])
    Path("old").mkdir()
    for copy in ("kernel.py", "old/kernel.py"):
        shutil.copy("my_kernel.py", copy)
    Path("model.log").write_text(SHAPES)
    Path("model.onnx").write_bytes(exported(0))
    shutil.copytree(ROOT / "examples", "examples")
    Path("nightly/bin").mkdir(parents=True)
    Path("nightly/bin/python").touch(0o755)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses(page, files_that_the_docs_name):
    for line in commands_in(page):
        command, words = commands, shlex.split(line)
        if words[0] in (*OPERATORS, "run", "expr") and words[1:]:
            assert listed(f"{line} --no-install"), line  # or --bisect would ask the index
            continue
        while isinstance(command, click.Group) and words and not words[0].startswith("-"):
            command = command.get_command(click.Context(command), words.pop(0))
        if words and words != ["--help"]:  # a bare name in a sentence needs only to exist
            command.make_context("xbench", words)


def test_the_commands_are_found():
    assert sum(len(commands_in(page)) for page in PAGES) > 50


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / (path or page.name)
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"(?m)^#+ (.+)", target.read_text().lower())
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


def test_the_python_examples_run(files_that_the_docs_name):
    exec(blocks("python.md", "python")[0].replace("save=", "max_time='1ms', save="), {})
    outcome = xbench(f"elementwise --op relu,add -b my_kernel.py {QUICK} --format csv")
    assert outcome.column("status") == ["ok", "unsupported"]


def test_every_setting_is_described():
    text = (ROOT / "docs" / "backends.md").read_text()
    assert [name for name in [*SETTINGS, *FREE_TEXT] if f"| `{name}` |" not in text] == []

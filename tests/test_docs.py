"""The manual says what the product does."""

import re
import shlex
import shutil
from pathlib import Path

import click
import pytest
from support import FRAMEWORKS, QUICK, ROOT, cases, listed, xbench
from test_lists import SHAPES
from test_onnx import exported

from xbench.cli import xbench as commands
from xbench.measure.workers import Fault
from xbench.ops import OPERATORS, operator
from xbench.ops.dtypes import DTYPES
from xbench.plan.targets import FREE_TEXT, SETTINGS

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page, language):
    text = (ROOT / "docs" / page).read_text()
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", text)


def commands_in(page):
    text = page.read_text().replace("\\\n", " ")
    code = "\n".join(re.findall(r"(?ms)^```sh\n(.*?)^```", text))
    lines = re.findall(r"(?:\bxbench|scripts/run\.sh) ([^#>|\n]+)", code)
    lines += [line for line in re.findall(r"`xbench ([^`]+)`", text) if "OPERATOR" not in line]
    return [re.sub(r"\$SLURM_ARRAY_TASK_ID|\{\}", "1", line) for line in lines]


@pytest.fixture
def files_that_the_docs_name():
    Path("my.toml").write_text(blocks("suites.md", "toml")[0])
    Path("layers.csv").write_text(blocks("layer-lists.md", "csv")[0])
    Path("my_kernel.py").write_text(blocks("writing-a-backend.md", "python")[0])
    Path("model.log").write_text(SHAPES)
    Path("model.onnx").write_bytes(exported(0))
    shutil.copytree(ROOT / "examples", "examples")
    Path("nightly/bin").mkdir(parents=True)
    Path("nightly/bin/python").touch(0o755)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_command_parses(page, files_that_the_docs_name):
    for line in commands_in(page):
        command, words = commands, shlex.split(line)
        if words[0] in (*OPERATORS, "run"):
            assert listed(line), line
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


SMALL = "--channels 2 --resolution 8"
SUPPORT = {
    "dwconv, conv2d": f"dwconv {SMALL} --kernel 3 --depth 1",
    "the same, even kernel": f"conv2d {SMALL} --kernel 2",
    "the same, backward": f"conv2d {SMALL} --kernel 3 --pass backward",
    "max pool, 2x2": f"pool {SMALL} --op max --kernel 2",
    "max pool, 3-D": f"pool {SMALL} --op max --dims 3 --kernel 3",
    "avg pool, 3x3 at stride 3": f"pool {SMALL} --op avg --kernel 3",
    "adaptive-avg, uneven windows": f"pool {SMALL} --op adaptive-avg --output-size 3",
    "fractional-max": f"pool {SMALL} --op fractional-max --kernel 3 --output-size 3",
    "max pool, backward": f"pool {SMALL} --op max --kernel 3 --pass backward",
    **{op: f"elementwise --op {op} --size 8" for op in ("add", "gelu", "add-inplace", "add-alpha")},
    **{op: f"create --op {op} --size 8" for op in ("ones", "rand", "from-host")},
}


def short(dtype):
    return re.sub(r"loat|nt", "", dtype).replace("ui", "u")


def support(runner, text):
    """The dtypes that pass the check. One process takes them all, as JAX is slow to start."""
    found, notes = [], 0
    with runner.fork() as process:
        for case in cases(f"{text} --dtype {','.join(DTYPES)}"):
            try:
                if operator(case.operator).undefined(case):
                    continue
                reply = process.ask("prepare", case=case.to_json(), seed=0, check=True)
            except Fault as fault:
                assert fault.status == "unsupported", (case, fault.note)
                continue
            found.append(short(case.dtype))
            composed, notes = len(reply["notes"]) > notes, len(reply["notes"])
    words = (
        " ".join(found).replace("f64 f32 f16 bf16", "floats").replace("floats i64 i32 u8", "all")
    )
    return words + " \\*" * composed if found else "none"


@pytest.mark.parametrize("backend", FRAMEWORKS)
def test_the_support_table(runner, backend):
    table = (ROOT / "docs" / "operators.md").read_text().partition("## Support")[2]
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    written = {row[0]: row[1 + FRAMEWORKS.index(backend)] for row in rows if len(row) == 5}
    found = {name: support(runner(backend), text) for name, text in SUPPORT.items()}
    assert dict(list(written.items())[2:]) == found

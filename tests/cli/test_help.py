"""Help, the version and shell completion."""

import pytest
from support import shell, xbench

from xbench import __version__
from xbench.cli import COMMANDS
from xbench.ops import OPERATORS
from xbench.plan.options import OPTIONS

SHARED = (
    "--backend --device --threads --dtype --layout --pass --sync --versus --best --precision "
    "--max-time --timeout --seed --format --save --resume --plot --explain --dry-run --no-install "
    "--shard --force"
)


@pytest.mark.parametrize("command", ["", *COMMANDS, "env list", "env install", "env remove"])
def test_each_command_has_examples(command):
    assert "  xbench " in xbench(f"{command} --help").out.partition("Examples:")[2]


@pytest.mark.parametrize("command", [*OPERATORS, "run"])
def test_each_timing_command_has_the_shared_options_in_groups(command):
    outcome = xbench(f"{command} --help")
    assert {*SHARED.split(), "Cases:", "Targets:", "Measurement:", "Output:"} <= set(
        outcome.out.split()
    )
    assert f"[default: {OPTIONS['precision'].default}]" in outcome.text
    for example in outcome.out.partition("Examples:")[2].split("  xbench ")[1:]:
        assert "layers.csv" in example or xbench(f"{example} --dry-run").code == 0


def test_the_commands_are_listed_in_groups():
    sections = [part.splitlines() for part in xbench("--help").out.split("\n\n")]
    groups = [[line.split()[0] for line in lines] for _, *lines in sections]
    assert list(OPERATORS) in groups
    assert ["show", "compare", "report"] in groups


def test_version():
    assert xbench("--version").out == f"xbench {__version__}\n"


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("dw", "dwconv"), ("pool --out", "--output-size"), ("run resn", "resnet-50")],
)
def test_completion_in_bash(typed, offered):
    outcome = shell(
        f"{xbench('completion bash').out}\nCOMP_WORDS=(xbench {typed}); "
        f"COMP_CWORD={len(typed.split())}; _xbench_completion xbench; echo $COMPREPLY"
    )
    assert outcome.out == f"{offered}\n"

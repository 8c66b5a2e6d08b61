"""Parse arguments, show progress and choose the exit code."""

import io
import os
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from xbench import __version__
from xbench.errors import OTHER_WORK, XbenchError, suggest
from xbench.ops import OPERATORS

INTERRUPTED = 130
CLOSED_PIPE = 141  # what a shell reports for a program that SIGPIPE ended

# Name: (module, summary). Loaded on demand, so that `xbench --help` starts at once.
SECTIONS = {
    "Time an operator": {name: ("timing", text) for name, (_, _, text) in OPERATORS.items()},
    "Time your own": {
        "expr": ("timing", "Time any line of tensor code."),
        "model": ("timing", "Time a whole model on each runtime."),
        "run": ("timing", "Time a suite, a list of layers, or each layer of a model."),
    },
    "Read saved results": {
        "show": ("saved", "Print saved results in any format."),
        "compare": ("saved", "Show what changed between two saved runs."),
        "report": ("saved", "Write saved results as one HTML page."),
    },
    "Set up": {
        "list": ("setup", "List the suites, the backends and their settings."),
        "doctor": ("setup", "Check this machine and every backend."),
        "env": ("setup", "List, install or remove the frameworks' environments."),
        "completion": ("setup", "Print the script for a shell's tab completion."),
    },
}
COMMANDS = {name: entry for section in SECTIONS.values() for name, entry in section.items()}


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if ctx.resilient_parsing:
                return None
            ctx.fail(f"No such command '{cmd_name}'. {suggest(cmd_name, COMMANDS)} {OTHER_WORK}")
        module, summary = COMMANDS[cmd_name]
        command: click.Command = import_module(f"{__name__}.{module}").command(cmd_name)
        command.help = command.help or summary
        command.short_help = summary
        return command

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would exit 1, which here means a failed cell
            return _closed_output(CLOSED_PIPE)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                rows = [(name.ljust(width), summary) for name, (_, summary) in commands.items()]
                formatter.write_dl(rows)


@click.group(
    cls=Commands,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    epilog=(
        "\b\nExamples:\n  xbench dwconv --kernel 7,17,27\n"
        "  xbench expr 'xp.sort(x)' --input x=512x256 -b numpy,jax\n"
        "  xbench run resnet-50 -b torch,jax"
    ),
)
@click.version_option(__version__, prog_name="xbench", message="%(prog)s %(version)s")
def xbench() -> None:
    """Time tensor operators, expressions and models in several frameworks, side by side."""


def main() -> NoReturn:
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) is not signal.SIG_IGN:  # as under nohup
            signal.signal(number, signal.default_int_handler)
    _replace_closed_streams()
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        code = xbench.main(prog_name="xbench", standalone_mode=False)
        sys.stdout.flush()
    except click.ClickException as error:
        error.show()
        code = error.exit_code
    except XbenchError as error:
        from xbench.cli.console import say

        say(f"Error: {error}")
        code = error.exit_code
    except (click.Abort, KeyboardInterrupt):
        code = INTERRUPTED
    except BrokenPipeError:
        code = _closed_output(CLOSED_PIPE)
    except OSError as error:
        print(f"Error: {error}", file=sys.stderr)
        code = _closed_output(1)
    sys.exit(code or 0)


def _replace_closed_streams() -> None:
    """Opened in order, so that they fill descriptors 0 to 2, and no results file gets one."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            stream = open(os.devnull, mode)  # noqa: SIM115
            os.set_inheritable(stream.fileno(), True)
            setattr(sys, name, stream)


def _closed_output(code: int) -> int:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or Python would try to flush again
    return code

"""The commands that describe xbench itself: list and completion."""

from __future__ import annotations

import click
from click.shell_completion import get_completion_class

from xbench.backends.settings import SETTINGS, UNIVERSAL
from xbench.cli.help import Command
from xbench.cli.output import print_report
from xbench.commands.planning import catalogue
from xbench.importers.sources import BUILT_IN, describe_built_in
from xbench.plan.targets import FREE_TEXT
from xbench.report.model import Column, Report, Table, Text


def command(name: str) -> click.Command:
    return {"list": list_, "completion": completion}[name]


def _table(heading: str, titles: list[str], rows: list[list[str]]) -> Table:
    columns = [Column(title, is_key=not index, left=True) for index, title in enumerate(titles)]
    return Table(heading, columns, [[Text(text) for text in row] for row in rows])


@click.command(cls=Command, examples=("list", "run pooling --dry-run"))
def list_() -> None:
    suites = [[name, describe_built_in(name)] for name in BUILT_IN]
    adapters = [
        [name, "as its package declares" if own is None else ", ".join(own)]
        for name, own in catalogue().items()
    ]
    settings = [[name, setting.values, setting.help] for name, setting in SETTINGS.items()]
    settings += [[name, *described] for name, described in FREE_TEXT.items()]
    tables = [
        _table("Suites, for: xbench run NAME", ["suite", "what it times"], suites),
        _table("Backends, for: -b NAME", ["backend", "its own settings"], adapters),
        _table("Settings, for: -b NAME:setting=value", ["setting", "values", "meaning"], settings),
    ]
    tables[1].remarks = [f"Every backend has {', '.join([*UNIVERSAL, *FREE_TEXT])}."]
    print_report(Report(tables=tables))


@click.command(cls=Command, examples=("completion bash >> ~/.bashrc", "completion zsh >> ~/.zshrc"))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "xbench", "_XBENCH_COMPLETE").source())

"""`xbench env`: the environments that xbench builds for frameworks."""

from __future__ import annotations

import click

from xbench.cli.console import Terminal, say
from xbench.cli.help import Command
from xbench.envs.build import build
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment, bytes_under, cache_folder, environments
from xbench.errors import UsageError
from xbench.plan.targets import parse_targets

EXAMPLES = "\b\nExamples:\n  xbench env install megengine\n  xbench env remove onnxruntime==1.22.0"


def command(name: str) -> click.Command:
    return env


@click.group(epilog=EXAMPLES)
def env() -> None:
    """List, install or remove the environments that xbench builds for frameworks.

    They live in your cache folder, or in XBENCH_CACHE_DIR if that is set.
    """


@env.command("list", cls=Command, examples=("env list", "env list | grep megengine"))
def list_() -> None:
    """Show each environment, with its size and folder."""
    found = environments()
    for each in found:
        state = f"{bytes_under(each.folder) / 1e6:,.0f} MB" if each.ready else "damaged"
        click.echo(f"{each!s:24} {state:>9}  {each.folder}")
    if not found:
        say(f"There are no environments in {cache_folder()}.")


@env.command(cls=Command, examples=("env install megengine", "env install onnxruntime==1.22.0"))
@click.argument("names", metavar="NAME[==VERSION]...", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="Build it again even if it is there.")
def install(names: tuple[str, ...], force: bool) -> None:
    """Build a framework's environment now, rather than on first use."""
    for framework, version in _named(names):
        environment = Environment(framework, version or RECIPES[framework].version)
        if force and environment.marker.exists():
            environment.remove()
        build(environment, Terminal())
        say(f"{environment} is ready in {environment.folder}")


@env.command(cls=Command, examples=("env remove megengine", "env remove --all"))
@click.argument("names", metavar="[NAME[==VERSION]]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Remove every environment.")
def remove(names: tuple[str, ...], everything: bool) -> None:
    """Delete environments that xbench built, and nothing else."""
    if not names and not everything:
        raise UsageError("name the environments to remove, or give --all")
    built = environments()
    chosen = built.copy() if everything else []
    for framework, version in _named(names):
        found = [e for e in built if e.framework == framework and version in (None, e.version)]
        if not found:
            raise UsageError(f"there is no such {framework} environment; see xbench env list")
        chosen += found
    for environment in dict.fromkeys(chosen):
        environment.remove()
        say(f"Removed {environment.folder}")


def _named(names: tuple[str, ...]) -> list[tuple[str, str | None]]:
    try:
        targets = parse_targets(",".join(names), dict.fromkeys(RECIPES, ())) if names else []
    except UsageError as error:
        raise UsageError(str(error).removeprefix("--backend ").partition(" A .py")[0]) from None
    for target in targets:
        if target.is_file or target.settings or target.python or target.env:
            raise UsageError(f"{target.label}: write a framework as NAME or NAME==VERSION")
    return [(target.backend, target.version) for target in targets]

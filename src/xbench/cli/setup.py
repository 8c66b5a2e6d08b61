"""The commands that time nothing and read no results: list, doctor, env and completion."""

from collections.abc import Iterable

import click
from click.shell_completion import get_completion_class

from xbench.backends.settings import SETTINGS, UNIVERSAL
from xbench.cli.console import Terminal, say
from xbench.cli.help import Command, epilog
from xbench.cli.output import print_report
from xbench.commands import checkup
from xbench.commands.planning import catalogue
from xbench.envs.build import build
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment, cache_folder, environments
from xbench.errors import UsageError, suggest
from xbench.importers.sources import BUILT_IN, describe_built_in
from xbench.plan import options
from xbench.plan.targets import FREE_TEXT, Target, parse_targets, split_targets
from xbench.report.model import Column, Report, Table, Text
from xbench.report.words import printable
from xbench.results.privacy import without_home


def command(name: str) -> click.Command:
    return {"list": list_, "doctor": doctor, "env": env, "completion": completion}[name]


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


class Silent(Terminal):
    def notice(self, text: str) -> None:
        """The doctor reports these in its own lines."""

    def progress(self, done: float, total: int) -> None:
        """Its own lines show how far it is."""


@click.command(cls=Command, examples=("doctor", "doctor --device cuda > report.txt"))
@click.option("--device", metavar="NAME", help="Also check outputs and times on this device.")
@click.option("-b", "--backend", "names", multiple=True, metavar="TARGET", help="Check only this.")
def doctor(device: str | None, names: tuple[str, ...]) -> int:
    """Check this machine and every backend, and say what to do about each problem.

    With --device cpu, cuda, xpu or mps it takes about a minute more. It checks that each backend's
    outputs are right there, that time grows with the work, and that xbench's time agrees with the
    device's own event timer.

    It installs nothing. It exits 1 if something is broken, or no backend can use the device.
    """
    with options.naming("--device", device):
        device = device and options.device(device)
    if device == "auto":
        raise UsageError("--device auto: name the device to check, such as cpu or cuda")
    specs = [spec for name in names for spec in split_targets(name)] or list(catalogue())
    for spec in specs:
        parse_targets(spec, catalogue())
    _print(checkup.on_machine())
    levels = [
        level for spec in specs for level in _print(checkup.on_backend(spec, device, Silent()))
    ]
    if device and "ok" not in levels:
        levels += _print([("broken", f"no backend can use {device}")])
    return int("broken" in levels)


def _print(findings: Iterable[checkup.Finding]) -> list[str]:
    levels: list[str] = []
    for level, text in findings:
        click.echo(f"{level:8}" + "\n".join(map(printable, without_home(text).splitlines())))
        levels.append(level)
    return levels


@click.group(epilog=epilog("env install megengine", "env remove onnxruntime==1.22.0"))
def env() -> None:
    """List, install or remove the environments that xbench builds for frameworks.

    They live in your cache folder, or in XBENCH_CACHE_DIR if that is set.
    """


@env.command("list", cls=Command, examples=("env list", "env list | grep megengine"))
def list_environments() -> None:
    """Show each environment, with its size and folder."""
    found = environments()
    for each in found:
        state = f"{each.bytes / 1e6:,.0f} MB" if each.ready else "damaged"
        click.echo(f"{each!s:24} {state:>9}  {each.folder}")
    if not found:
        say(f"There are no environments in {cache_folder()}.")


@env.command(cls=Command, examples=("env install megengine", "env install onnxruntime==1.22.0"))
@click.argument("names", metavar="NAME[==VERSION]...", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="Build it again even if it is there.")
def install(names: tuple[str, ...], force: bool) -> None:
    """Build a framework's environment now, rather than on first use."""
    for target in _named(names):
        environment = Environment(target.backend, target.version or RECIPES[target.backend].version)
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
    for one in _named(names):
        found = [
            e for e in built if e.framework == one.backend and one.version in (None, e.version)
        ]
        if not found:
            raise UsageError(f"there is no environment for {one.label}; see xbench env list")
        chosen += found
    for environment in dict.fromkeys(chosen):
        environment.remove()
        say(f"Removed {environment.folder}")


def _named(names: tuple[str, ...]) -> list[Target]:
    specs = [spec for name in names for spec in split_targets(name)]
    for spec in specs:
        framework = spec.partition("==")[0].strip().lower()
        if framework not in RECIPES or ":" in spec:
            raise UsageError(f"{spec}: write NAME or NAME==VERSION. {suggest(framework, RECIPES)}")
    return [target for spec in specs for target in parse_targets(spec, catalogue())]


@click.command(cls=Command, examples=("completion bash >> ~/.bashrc", "completion zsh >> ~/.zshrc"))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "xbench", "_XBENCH_COMPLETE").source())

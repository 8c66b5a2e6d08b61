"""The commands that time nothing and read no results: list, doctor, env and completion."""

from collections.abc import Iterable

import click
from click.shell_completion import get_completion_class

from xbench.backends.settings import SETTINGS, UNIVERSAL
from xbench.cli.console import Terminal, say
from xbench.cli.help import Command, epilog
from xbench.cli.output import print_report
from xbench.commands import checkup
from xbench.commands.workers import catalogue
from xbench.envs.build import build, common_python, environment_for
from xbench.envs.recipes import RECIPES
from xbench.envs.requirements import parse_requirement
from xbench.envs.store import Installation, cache_folder, environments, overlays
from xbench.errors import UsageError, suggest
from xbench.importers.sources import BUILT_IN, describe_built_in
from xbench.plan import options
from xbench.plan.targets import FREE_TEXT, parse_targets, split_targets
from xbench.report.text_table import Report, Table, TableColumn, Text
from xbench.report.words import printable
from xbench.results.privacy import without_home


def command(name: str) -> click.Command:
    return {"list": list_, "doctor": doctor, "env": env, "completion": completion}[name]


def _table(heading: str, titles: list[str], rows: list[list[str]]) -> Table:
    columns = [
        TableColumn(title, is_key=not index, left=True) for index, title in enumerate(titles)
    ]
    return Table(heading, columns, [[Text(text) for text in row] for row in rows])


@click.command(cls=Command, examples=("list", "run pooling --dry-run"))
def list_() -> None:
    suites = [[name, describe_built_in(name)] for name in BUILT_IN]
    adapters = [
        [name, "as its package declares" if settings is None else ", ".join(settings)]
        for name, settings in catalogue().items()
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
    if device:
        with options.naming("--device", device):
            device = options.device(device)
    if device == "auto":
        raise UsageError("--device auto: name the device to check, such as cpu or cuda")
    specs = [spec for name in names for spec in split_targets(name)] or list(catalogue())
    for spec in specs:
        parse_targets(spec, catalogue())
    _print(checkup.on_machine())
    levels = []
    for spec in specs:
        levels += _print(checkup.on_backend(spec, device, Silent()))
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
    """List, install or remove the environments that xbench builds, and what --with has added.

    They live in your cache folder, or in XBENCH_CACHE_DIR if that is set.
    """


@env.command("list", cls=Command, examples=("env list", "env list | grep megengine"))
def list_environments() -> None:
    """Show each environment and each set of added packages, with its size and folder."""
    pythons: dict[Installation, str] = {}
    for environment in environments():
        pythons[environment] = f"Python {environment.built_minor or '?'}"
    for overlay in overlays():
        pythons[overlay] = f"on top of {overlay.python}"
    for installed, python in pythons.items():
        state = f"{installed.bytes / 1e6:,.0f} MB" if installed.ready else "damaged"
        click.echo(printable(f"{installed!s:24} {state:>9}  {installed.folder}  ({python})"))
    if not pythons:
        say(f"There are no environments in {cache_folder()}.")


@env.command(cls=Command, examples=("env install megengine", "env install onnxruntime==1.22.0"))
@click.argument("names", metavar="NAME[==VERSION]...", nargs=-1, required=True)
@click.option("--force", is_flag=True, help="Build it again even if it is there.")
def install(names: tuple[str, ...], force: bool) -> None:
    """Build a framework's environment now, rather than on first use.

    Several versions of one framework get the same Python where they can, as in a run.
    """
    wanted = [_framework_and_version(spec) for name in names for spec in split_targets(name)]
    for framework, version in wanted:
        if force:
            for built in environments():
                if (built.framework, built.version) == (framework, version):
                    built.remove()
                    build(built, Terminal())
        together = [pair for pair in wanted if pair[0] == framework]
        minor = common_python(together, may_install=True) if len(together) > 1 else None
        environment = environment_for(framework, version, minor)
        build(environment, Terminal())
        say(f"{environment} is ready in {environment.folder}")


def _framework_and_version(spec: str) -> tuple[str, str]:
    framework = spec.partition("==")[0].strip().lower()
    if framework not in RECIPES or ":" in spec:
        raise UsageError(f"{spec}: write NAME or NAME==VERSION. {suggest(framework, RECIPES)}")
    [target] = parse_targets(spec, catalogue())
    version = target.version or RECIPES[framework].version
    RECIPES[framework].refuse_if_too_old(version)
    return framework, version


@env.command(cls=Command, examples=("env remove megengine einops", "env remove --all"))
@click.argument("names", metavar="[NAME[==VERSION]]...", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Remove all that env list shows.")
def remove(names: tuple[str, ...], everything: bool) -> None:
    """Delete environments and added packages that xbench installed, and nothing else."""
    if not names and not everything:
        raise UsageError("name the environments to remove, or give --all")
    chosen: list[Installation] = [*environments(), *overlays()] if everything else []
    for name in names:
        for spec in split_targets(name):
            chosen += _installed_as(spec)
    for installation in dict.fromkeys(chosen):
        installation.remove()
        say(f"Removed {installation.folder}")


def _installed_as(spec: str) -> list[Installation]:
    """All that was installed for this requirement. A bare name stands for any version."""
    wanted = parse_requirement(spec)

    def is_meant(text: str) -> bool:
        requirement = parse_requirement(text)
        return str(wanted) in (requirement.name, str(requirement))

    found: list[Installation] = [each for each in environments() if is_meant(str(each))]
    found += [each for each in overlays() if any(map(is_meant, each.requirements))]
    if not found:
        raise UsageError(f"there is no environment for {spec}; see xbench env list")
    return found


@click.command(cls=Command, examples=("completion bash >> ~/.bashrc", "completion zsh >> ~/.zshrc"))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "xbench", "_XBENCH_COMPLETE").source())

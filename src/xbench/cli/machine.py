"""The commands that describe what is here: list, doctor and completion."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import closing

import click
import psutil
from click.shell_completion import get_completion_class

from xbench import __version__, backends
from xbench.cli.console import Terminal
from xbench.cli.help import Command
from xbench.cli.output import print_report
from xbench.envs import pythons
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment, cache_folder
from xbench.errors import XbenchError
from xbench.job import backend_sources, catalogue
from xbench.measure import machine
from xbench.measure.host import Host
from xbench.measure.targets.launch import Launcher
from xbench.measure.targets.pool import WorkerPool
from xbench.measure.targets.threads import DefaultThreads
from xbench.plan.sources import BUILT_IN, describe_built_in
from xbench.plan.targets import FREE_TEXT, SETTINGS, Target
from xbench.report.model import Column, Report, Table, Text


def command(name: str) -> click.Command:
    return {"list": list_, "doctor": doctor, "completion": completion}[name]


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
    common = [name for name, setting in SETTINGS.items() if setting.universal] + list(FREE_TEXT)
    tables = [
        _table("Suites, for: xbench run NAME", ["suite", "what it times"], suites),
        _table("Backends, for: -b NAME", ["backend", "its own settings"], adapters),
        _table("Settings, for: -b NAME:setting=value", ["setting", "values", "meaning"], settings),
    ]
    tables[1].remarks = [f"Every backend has {', '.join(common)}."]
    print_report(Report(tables=tables))


class Silent(Terminal):
    def notice(self, text: str) -> None:
        """The doctor reports these in its own lines."""


@click.command(cls=Command, examples=("doctor", "doctor > machine.txt"))
def doctor() -> int:
    """Check this machine and every backend, and say what to do about each problem.

    It installs nothing. It exits 1 if a backend is installed and cannot run.
    """
    broken = False
    for level, text in [*_machine_findings(), *(f for n in catalogue() for f in _backend(n))]:
        click.echo(f"{level:8}{text}")
        broken |= level == "broken"
    return int(broken)


def _machine_findings() -> Iterator[tuple[str, str]]:
    found, limit = machine.describe(), machine.cpu_limit()
    yield "ok", f"xbench {__version__} on {found.os}"
    yield "ok", f"{found.cpu}: {found.cores} cores, {machine.default_threads()} threads by default"
    yield "ok", f"{machine.free_memory() / 1e9:.1f} GB of memory is free"
    if limit is not None and limit < found.cores:
        yield "note", f"a cgroup allows {limit:g} CPUs; keep --threads at or below that"
    if (load := psutil.cpu_percent(interval=0.3)) > 20:
        yield "note", f"the processors are {load:.0f}% busy; stop other work for narrower intervals"
    if found.gpus:
        yield "ok", f"GPUs: {', '.join(found.gpus)}"
    else:
        yield "note", "nvidia-smi shows no GPU, so everything runs on the CPU"
    folder = cache_folder()
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if os.access(existing, os.W_OK) and existing.is_dir():
        free = psutil.disk_usage(str(existing)).free / 1e9
        hint = "" if free > 3 else "; for more, set XBENCH_CACHE_DIR"
        yield (
            "note" if hint else "ok",
            f"environments go in {folder}, with {free:.0f} GB free{hint}",
        )
    else:
        yield "note", f"{folder} cannot be written; set XBENCH_CACHE_DIR to a folder that can"


def _backend(name: str) -> Iterator[tuple[str, str]]:
    if name in backends.BUILT_IN and not pythons.has_here(name):
        recipe = RECIPES[name]
        if not Environment(name, recipe.version).marker.exists():
            install = f"{name} is not installed ({recipe.size}); run: xbench env install {name}"
            yield "note", recipe.obstacle() or install
            return
    threads = DefaultThreads(machine.default_threads())
    launcher = Launcher(Host(), Silent(), backend_sources(), False, threads, backward=False)
    with closing(WorkerPool(launcher)) as pool:
        try:
            pool.start([Target(name, name)])
        except XbenchError as error:
            yield "broken", str(error)
            return
    target, environment = pool.described[0], pool.targets[0].environment
    home = environment.folder if environment else "xbench's own interpreter"
    device = f"{target.settings['device']} {target.gpu or ''}".strip()
    yield "ok", f"{name} {target.version} runs on {device} (Python {target.python}, {home})"
    yield from (("note", note) for note in pool.notes)


@click.command(cls=Command, examples=("completion bash >> ~/.bashrc", "completion zsh >> ~/.zshrc"))
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"]))
@click.pass_context
def completion(context: click.Context, shell: str) -> None:
    completer = get_completion_class(shell)
    assert completer
    click.echo(completer(context.find_root().command, {}, "xbench", "_XBENCH_COMPLETE").source())

"""`xbench doctor`: this machine and its backends, as lines to paste into a bug report."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace

import click
import psutil

from xbench import __version__, backends
from xbench.cli.console import Terminal
from xbench.cli.help import Command
from xbench.commands.checkup import Finding, examine, started
from xbench.commands.planning import catalogue
from xbench.envs import pythons
from xbench.envs.recipes import RECIPES
from xbench.envs.store import Environment, cache_folder
from xbench.errors import UsageError, XbenchError
from xbench.plan import options
from xbench.plan.targets import parse_targets, split_targets
from xbench.report.words import printable
from xbench.results.privacy import without_home
from xbench.runtime import machine
from xbench.runtime.placement import default_threads
from xbench.runtime.pool import NoSuchDevice


def command(name: str) -> click.Command:
    return doctor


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
    _print(_machine())
    levels = [level for spec in specs for level in _print(_backend(spec, device))]
    if device and "ok" not in levels:
        levels += _print([("broken", f"no backend can use {device}")])
    return int("broken" in levels)


def _print(findings: Iterable[Finding]) -> list[str]:
    levels: list[str] = []
    for level, text in findings:
        click.echo(f"{level:8}" + "\n".join(map(printable, without_home(text).splitlines())))
        levels.append(level)
    return levels


def _machine() -> Iterator[Finding]:
    found, limit = machine.describe(), machine.cpu_limit()
    yield "ok", f"xbench {__version__} on {found.os}"
    yield "ok", f"{found.cpu}: {found.cores} CPUs, {default_threads()} threads by default"
    yield "ok", f"{machine.free_memory() / 1e9:.1f} GB of memory is free"
    if limit is not None and limit < found.cores:
        yield "note", f"a cgroup allows {limit:g} CPUs; keep --threads at or below that"
    if (load := psutil.cpu_percent(interval=0.3)) > 20:
        yield "note", f"the processors are {load:.0f}% busy; stop other work for narrower intervals"
    if found.gpus:
        yield "ok", f"GPUs: {', '.join(found.gpus)}"
    else:
        yield "note", "nvidia-smi shows no GPU, so --device auto runs on the CPU"
    folder = cache_folder()
    existing = next(path for path in (folder, *folder.parents) if os.path.exists(path))
    if os.access(existing, os.W_OK) and existing.is_dir():
        free = psutil.disk_usage(str(existing)).free / 1e9
        room = f"environments go in {folder}, with {free:.0f} GB free"
        yield ("ok", room) if free > 3 else ("note", f"{room}; for more, set XBENCH_CACHE_DIR")
    else:
        yield "note", f"{folder} cannot be written; set XBENCH_CACHE_DIR to a folder that can"


def _backend(spec: str, device: str | None) -> Iterator[Finding]:
    if spec in backends.BUILT_IN and not pythons.has_here(spec):
        recipe = RECIPES[spec]
        if not Environment(spec, recipe.version).marker.exists():
            install = f"{spec} is not installed ({recipe.size}); run: xbench env install {spec}"
            yield "note", recipe.obstacle() or install
            return
    [target] = parse_targets(spec, catalogue())
    target = replace(target, settings=target.settings | {"device": device or "auto"})
    try:
        with started(target, Silent()) as pool:
            described, environment = pool.described[0], pool.targets[0].environment
        home = environment.folder if environment else target.python or "xbench's own interpreter"
        where = f"{described.settings['device']} {described.gpu or ''}".strip()
        python = f"Python {described.python}, {home}"
        yield "ok", f"{target.label} {described.version} runs on {where} ({python})"
        yield from (("note", note) for note in pool.notes)
        for level, text in examine(spec, device, Silent()) if device else ():
            yield level, f"{target.label}: {text}"
    except NoSuchDevice as error:
        yield "note", str(error)
    except XbenchError as error:
        yield "broken", str(error)

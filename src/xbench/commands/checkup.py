"""What `doctor` finds: the machine, which backends run, and whether a device's times hold."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from typing import Literal

import psutil

from xbench import __version__
from xbench.commands.execution import Execution
from xbench.commands.planning import job_of
from xbench.commands.workers import User, catalogue, untimed_pool
from xbench.envs.build import needed
from xbench.envs.recipes import RECIPES
from xbench.envs.store import cache_folder
from xbench.errors import XbenchError
from xbench.ops.case import Case
from xbench.plan.request import parse_request
from xbench.plan.targets import parse_targets
from xbench.protocol.messages import TimeByEvents
from xbench.runtime import machine
from xbench.runtime.connection import Fault
from xbench.runtime.live import LiveTarget
from xbench.runtime.placement import default_threads
from xbench.runtime.pool import NoSuchDevice

SUITE = "quick"  # one case of each family
# Two matrix products, both far longer than a sync. The second is eight times the work.
CPU_SIZES, CARD_SIZES = "256,512", "2048,4096"
LEAST_GROWTH, EVENT_TOLERANCE = 2.0, 0.05

Finding = tuple[Literal["ok", "note", "broken"], str]


def on_machine() -> Iterator[Finding]:
    hardware = machine.describe()
    limit = machine.cpu_limit()
    yield "ok", f"xbench {__version__} on {hardware.os}"
    yield "ok", f"{hardware.cpu}: {hardware.cores} CPUs, {default_threads()} threads by default"
    yield "ok", f"{machine.free_memory() / 1e9:.1f} GB of memory is free"
    if limit is not None and limit < hardware.cores:
        yield "note", f"a cgroup allows {limit:g} CPUs; keep --threads at or below that"
    if (load := psutil.cpu_percent(interval=0.3)) > 20:
        yield "note", f"the processors are {load:.0f}% busy; stop other work for narrower intervals"
    if hardware.gpus:
        yield "ok", f"GPUs: {', '.join(hardware.gpus)}"
    else:
        yield "note", "NVIDIA's driver shows no GPU, so --device auto runs on the CPU"
    yield "ok", f"environments go in {cache_folder()}; XBENCH_CACHE_DIR changes that"


def on_backend(spec: str, device: str | None, user: User) -> Iterator[Finding]:
    if (environment := needed(spec)) and not environment.marker.exists():
        recipe = RECIPES[spec]
        install = f"{spec} is not installed ({recipe.size}); run: xbench env install {spec}"
        yield "note", recipe.obstacle() or install
        return
    [target] = parse_targets(spec, catalogue())
    target = replace(target, settings=target.settings | {"device": device or "auto"})
    try:
        with untimed_pool(user, may_install=False) as pool:
            pool.start([target])
            [live] = pool.targets
            interpreter = target.python or "xbench's own interpreter"
            home = live.environment.folder if live.environment else interpreter
            where = f"{live.device} {live.gpu or ''}".strip()
            python = f"Python {live.loaded.python}, {home}"
            yield "ok", f"{target.label} {live.loaded.version} runs on {where} ({python})"
            yield from (("note", note) for note in pool.notes)
            if device:
                for level, text in _on_device(spec, live, user):
                    yield level, f"{target.label}: {text}"
    except XbenchError as error:
        yield "note" if isinstance(error, NoSuchDevice) else "broken", str(error)


def _on_device(spec: str, live: LiveTarget, user: User) -> Iterator[Finding]:
    device = live.device
    given = {"backend": [spec], "device": [device], "no_install": ["on"]}
    suite_job = job_of(parse_request("run", [SUITE], given | {"max_time": ["1ms"]}), user)
    suite = Execution(suite_job, user).run()
    sizes = {"size": [CPU_SIZES if device == "cpu" else CARD_SIZES], "max_time": ["1"]}
    job = job_of(parse_request("matmul", [], given | sizes), user)
    products = Execution(job, user).run()
    for result, cell in (*suite.cells(), *products.cells()):
        if cell.status not in ("ok", "unsupported"):
            yield "broken", f"{result.operator} is {cell.status}: {cell.notes[0]}"
    count = Counter(cell.status for _, cell in suite.cells())
    right = f"outputs are right in {count['ok']} of {count.total()} cases"
    yield "ok" if count["ok"] else "note", f"{right}; {count['unsupported']} unsupported"
    times = [cell.time_ms.value for _, cell in products.cells() if cell.time_ms]
    if len(times) < 2:
        yield "note", "its times were not checked, as a matrix product got none"
        return
    small, large = times
    growth = f"8 times the work takes {large / small:.1f} times as long"
    yield "ok" if large >= LEAST_GROWTH * small else "broken", f"{growth} ({large:.3g} ms)"
    if device != "cpu":
        yield _on_events(live, [*job.plan.operator_cases()][-1], large)


def _on_events(live: LiveTarget, case: Case, ms: float) -> Finding:
    try:
        by_events = live.ask(TimeByEvents(case, seed=0))
    except Fault as fault:
        return "broken", f"the device's event timer fails: {fault.note}"
    if by_events is None:
        return "note", "it has no event timer to hold xbench's time against"
    both = f"xbench times {ms:.4g} ms, and the device's event timer {by_events:.4g} ms"
    return "ok" if abs(ms / by_events - 1) <= EVENT_TOLERANCE else "broken", both

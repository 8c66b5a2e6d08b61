"""The lines that say on what, and how, a document was measured."""

from __future__ import annotations

from xbench.report.words import SEPARATOR
from xbench.results.document import Document, Machine, Target, Value
from xbench.results.setups import written

USUAL: dict[str, Value] = {
    "layout": "nchw",
    "compile": False,
    "autotune": False,
    "tf32": False,
    "mkldnn": True,
    "allocator": "keep",
    "cache": "warm",
    "placement": "system",
}
SYNC = {"run": "sync after each run", "block": "sync after each block of runs"}


def _device(target: Target, machine: Machine) -> str:
    own = target.machine or machine
    if target.gpu is None:
        return f"cpu: {own.cpu}"
    unnamed = target.gpu == "CUDA" and len(set(own.gpus)) == 1
    return f"{target.settings.get('device')}: {own.gpus[0] if unnamed else target.gpu}"


def _settings(target: Target) -> dict[str, Value]:
    return USUAL | target.settings | {f"env.{name}": text for name, text in target.env.items()}


def heading(document: Document) -> list[str]:
    targets = document.targets
    devices = dict.fromkeys(_device(target, document.machine) for target in targets)
    settings = [_settings(target) for target in targets]
    names = dict.fromkeys(name for own in settings for name in own)
    differing = [name for name in names if len({own.get(name) for own in settings}) > 1]
    place = "; ".join(devices)
    if "threads" not in differing and (threads := settings[0].get("threads")):
        place += f", {threads} thread{'s' * (threads != 1)}{' each' * (len(targets) > 1)}"
    parts = [place, *dict.fromkeys(f"{t.framework} {t.version}" for t in targets)]
    parts += [
        f"{name} {written(value)}"
        for name, value in settings[0].items()
        if name not in (*differing, "device", "threads", "placement") and USUAL.get(name) != value
    ]
    parts += ["outputs checked", SYNC.get(document.method.sync, document.method.sync)]
    if all(own["allocator"] == "keep" for own in settings):
        parts.append("freed memory kept")
    if all(own["placement"] == "apart" for own in settings):
        parts.append("threads kept apart")
    if document.method.best:
        parts.append("best settings for each case")
    lines = [SEPARATOR.join(parts)]
    if differing:
        told = (
            f"{name} ({', '.join(written(own.get(name)) for own in settings)})"
            for name in differing
        )
        start = "before --best, " * document.method.best
        lines.append(f"{start}the targets differ in {', '.join(told)}")
    return lines


def details(document: Document) -> list[str]:
    machines = [target.machine or document.machine for target in document.targets]
    lines = list(
        dict.fromkeys(
            f"Machine: {', '.join([m.cpu, f'{m.cores} cores', *m.gpus, m.os])}" for m in machines
        )
    )
    for target in document.targets:
        own = target.settings | {f"env.{name}": text for name, text in target.env.items()}
        lines.append(
            f"{target.label}: {target.framework} {target.version}, Python {target.python}, "
            f"NumPy {target.numpy}; {', '.join(f'{k}={written(v)}' for k, v in own.items())}"
        )
    return [*lines, f"xbench {document.xbench}, started {document.started}"]

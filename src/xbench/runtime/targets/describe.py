"""A target as results record it, with its settings as they took effect."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Iterator
from pathlib import Path

from msgspec import structs

from xbench.analysis.setups import written
from xbench.errors import UsageError
from xbench.plan.targets import Target
from xbench.results import document
from xbench.results.privacy import without_home
from xbench.runtime.targets.live import LiveTarget
from xbench.worker.protocol import Describe

UNNAMED_CARD = "CUDA"  # for a backend that cannot tell its card's name


def describe(live: LiveTarget, held_cores: int) -> document.RecordedTarget:
    target, loaded, description = live.target, live.worker.loaded(), live.ask(Describe())
    effective = description.settings | {"allocator": loaded.allocator}
    for name, value in target.settings.items():
        if name != "device" and effective.get(name, value) != value:
            raise UsageError(
                f"{target.label}: {name}={written(value)} does not take effect on "
                f"{live.device} here, where it is {written(effective[name])}; remove it"
            )
    return document.RecordedTarget(
        label=without_home(target.label),
        backend=os.path.basename(target.backend),
        framework=loaded.framework,
        version=loaded.version,
        python=loaded.python,
        numpy=loaded.numpy,
        settings=effective,
        env={name: without_home(value) for name, value in target.env.items()},
        gpu=UNNAMED_CARD if description.gpu == "" else description.gpu,
        file_digest=_digest(target.backend) if target.is_file else None,
        held_cores=0 if "threads" in target.settings else held_cores,
    )


def as_column(described: document.RecordedTarget, column: Target) -> document.RecordedTarget:
    params = {name: without_home(text) for name, text in column.params.items()}
    label, name = without_home(column.label), without_home(column.name)
    return structs.replace(described, label=label, name=name, params=params)


def lacking_controls(live: LiveTarget) -> Iterator[str]:
    """What this system keeps xbench from controlling."""
    loaded = live.worker.loaded()
    if loaded.allocator != live.settings.get("allocator", "keep"):
        yield "Without glibc, freed memory cannot be kept: times include page faults."
    if not live.worker.has_fixed_addresses:
        yield "Addresses cannot be fixed here, which can move a small case by 3%."
    if not loaded.sees_waiting:
        yield "This system does not show when another program takes a core from a sample."


def _digest(path: str) -> str:
    return hashlib.sha256(Path(path).read_bytes()).hexdigest()[:12]

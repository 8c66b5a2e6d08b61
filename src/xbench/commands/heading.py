"""A job's document before any case is timed: what will run, where, and with what caveats."""

import hashlib
from collections.abc import Iterator, Mapping
from datetime import datetime, timezone
from functools import cache
from pathlib import Path

from xbench import __version__
from xbench.ops.case import Case
from xbench.ops.dtypes import HALVES
from xbench.plan.columns import Column
from xbench.plan.options import Options
from xbench.plan.plan import Group, Plan
from xbench.plan.request import Request
from xbench.prepare.models import Prepared, notes_on
from xbench.protocol.work import Row
from xbench.results.document import Document, Layer, Machine, Method, RecordedTarget
from xbench.results.privacy import shown_value
from xbench.runtime import instructions
from xbench.runtime.live import LiveColumn, LiveTarget
from xbench.runtime.pool import WorkerPool

BLOCK = 1 << 20


def new_document(
    request: Request,
    options: Options,
    plan: Plan,
    groups: Mapping[int, Group],
    pool: WorkerPool,
    columns: list[LiveColumn],
    models: Mapping[str, Prepared],
    hardware: Machine,
) -> Document:
    """`groups` are those of the plan that this run will time."""
    rows = [row for group in groups.values() for row in group]
    digest = cache(_digest)
    targets = []
    for column, live in columns:
        read = [live.target.backend, *live.loaded.files] if live.target.is_file else []
        if column.model:
            read += models[column.model].files
        target = _recorded(column, live, pool.placement.lost_threads)
        target.file_digest = " ".join(map(digest, dict.fromkeys(read))) or None
        targets.append(target)
    notes = [*pool.notes, *notes_on(models), *_on_halves(rows, pool.targets)]
    return Document(
        xbench=__version__,
        command=list(request.command),
        started=datetime.now(timezone.utc).isoformat(timespec="seconds"),
        machine=hardware,
        method=Method(
            options.sync,
            options.precision,
            options.max_time,
            options.seed,
            plan.versus,
            options.best,
            options.explain,
            options.profile,
        ),
        plan=plan.digest(),
        shard=options.shard,
        planned=len(groups),
        targets=targets,
        left_out=pool.left_out,
        layers=layers_of(plan),
        listings=plan.listings,
        skipped=plan.skipped,
        notes=list(dict.fromkeys(notes)),
    )


def layers_of(plan: Plan) -> list[Layer]:
    return [Layer(x.name, x.count, x.group, x.variant, x.listing, x.swept) for x in plan.layers]


def _recorded(column: Column, live: LiveTarget, held_cores: int) -> RecordedTarget:
    target, loaded = live.target, live.loaded
    return RecordedTarget(
        label=column.label,
        name=target.label if column.params else "",
        params=column.params,
        backend=Path(target.backend).name,
        framework=loaded.framework,
        version=loaded.version,
        python=loaded.python,
        numpy=loaded.numpy,
        packages=live.packages,
        settings=live.in_effect,
        env={name: shown_value(name, value) for name, value in target.env.items()},
        gpu="CUDA" if live.gpu == "" else live.gpu,  # the backend cannot name it
        limits=live.limits,
        held_cores=0 if "threads" in target.settings else held_cores,
    )


def _digest(path: str) -> str:
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(BLOCK):
            digest.update(block)
    return digest.hexdigest()[:12]


def _on_halves(rows: list[Row], targets: list[LiveTarget]) -> Iterator[str]:
    """A CPU that lacks the instructions converts each value, which can take eight times as long."""
    on_cpu = [live for live in targets if live.device == "cpu"]
    used = {live.settings.get("autocast", "") for live in on_cpu}
    for row in rows:
        used.update(row.dtypes if isinstance(row, Case) else [row.dtype])
    lacking = [dtype for dtype in HALVES if dtype in used and instructions.lacks(dtype)]
    if on_cpu and lacking:
        yield (
            f"This CPU has no instructions that compute in {' or '.join(lacking)}, so that can be "
            "many times slower here than float32."
        )

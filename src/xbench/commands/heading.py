"""A job's document before any case is timed: what will run, where, and with what caveats."""

import hashlib
from collections.abc import Iterator
from datetime import datetime, timezone
from functools import cache
from pathlib import Path

from xbench import __version__
from xbench.commands.job import Job
from xbench.ops.case import Case
from xbench.ops.dtypes import HALVES
from xbench.plan.columns import Column
from xbench.plan.plan import Plan
from xbench.prepare.models import Preparations, notes_on
from xbench.protocol.work import Row
from xbench.results.document import Document, Layer, Machine, Method, RecordedTarget
from xbench.results.privacy import shown_value
from xbench.runtime import instructions
from xbench.runtime.live import LiveTarget
from xbench.runtime.pool import WorkerPool

BLOCK = 1 << 20


def new_document(job: Job, pool: WorkerPool, models: Preparations, hardware: Machine) -> Document:
    options, plan = job.options, job.plan
    digest = cache(_digest)  # columns share a model's files, which can be large
    targets = []
    for column in job.columns:
        live = pool.by_label[column.target.label]
        read = [live.target.backend, *live.loaded.files] if live.target.is_file else []
        if column.model:
            read += models[column.model].files
        target = _recorded(column, live, pool.placement.lost_threads)
        target.file_digest = " ".join(map(digest, dict.fromkeys(read))) or None
        targets.append(target)
    notes = [*pool.notes, *notes_on(models), *_on_halves(job.rows(), pool.targets)]
    return Document(
        xbench=__version__,
        command=list(job.request.command),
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
        planned=len(job.groups()),
        targets=targets,
        left_out=pool.left_out,
        layers=layers_of(plan),
        listings=plan.listings,
        skipped=plan.skipped,
        notes=list(dict.fromkeys(notes)),
    )


def layers_of(plan: Plan) -> list[Layer]:
    return [Layer(**vars(layer)) for layer in plan.layers]


def _recorded(column: Column, live: LiveTarget, lost_threads: int) -> RecordedTarget:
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
        held_cores=0 if "threads" in target.settings else lost_threads,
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

"""Carry a job out: start its workers, prepare its models, and measure its cells into a document."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from functools import cache

from xbench.analysis import setups
from xbench.commands import output_files
from xbench.commands.heading import new_document
from xbench.commands.job import Job
from xbench.commands.keeping import Keeper
from xbench.commands.workers import User, backend_modules
from xbench.errors import UsageError
from xbench.measure.cells import Context, WindowCell, WindowGroup
from xbench.measure.explain import measure_limits
from xbench.measure.scheduler import Scheduler
from xbench.plan.targets import Target
from xbench.prepare.models import Preparations, prepare, work_of
from xbench.protocol.work import Row
from xbench.results import files
from xbench.results.document import Document
from xbench.results.journal import Journal
from xbench.runtime import machine
from xbench.runtime.host import Host
from xbench.runtime.lock import CoreLock
from xbench.runtime.placement import placed
from xbench.runtime.pool import WorkerPool


class Execution:
    def __init__(self, job: Job, user: User, save: str | None = None) -> None:
        self.job = job
        self.document: Document | None = None  # has the finished cases, whatever ends the run
        self._user = user
        self._save = save
        self._privacy = job.privacy
        self._notice_once = cache(lambda text: user.notice(self._privacy.text(text)))
        self._lock = CoreLock(self._notice_once)

    def run(self) -> Document:
        resumed = None
        if self._save and self.job.request.outputs.resume and os.path.exists(self._save):
            resumed = files.read(self._save)
        hardware = machine.describe()  # while xbench still has all its cores
        with self._started_pool(resumed) as pool:
            self.job = _as_started(self.job, pool)
            with self._lock.turn():
                models = self._prepare(pool)
                if self.job.options.explain and not resumed:
                    with self._user.waiting("Measuring this machine's limits"):
                        measure_limits(pool.targets)
            document = self._privacy.cleaned(new_document(self.job, pool, models, hardware))
            if resumed:
                if obstacles := setups.obstacles_to_resuming(resumed, document):
                    raise UsageError(f"cannot resume {self._save}: {'; '.join(obstacles)}")
                document = resumed.without_failures()
            self.document = document
            self._measure(document, pool, models)
        return document

    @contextmanager
    def _started_pool(self, resumed: Document | None) -> Iterator[WorkerPool]:
        targets = [self._as_resumed(target, resumed) for target in self.job.targets]
        backward = any(row.backward for row in self.job.rows())
        may_install = not self.job.options.no_install
        with ExitStack() as stack:
            host = stack.enter_context(closing(Host()))
            with self._lock.turn():  # another xbench's turn is no reason to take fewer threads
                placement = stack.enter_context(placed(host, targets, resumed, self._notice_once))
            pool = WorkerPool(host, self._user, backend_modules(), placement, may_install, backward)
            stack.callback(pool.close)
            with self._user.waiting("Starting the workers"):
                pool.start(targets)
            yield pool

    def _as_resumed(self, target: Target, resumed: Document | None) -> Target:
        """A target that names no allocator goes on with the one that the resumed file has."""
        if resumed:
            allocators = {saved.own_label: saved.allocator for saved in resumed.targets}
            if allocators.get(self._privacy.text(target.label)) == "keep":
                return replace(target, settings={"allocator": "keep"} | target.settings)
        return target

    def _prepare(self, pool: WorkerPool) -> Preparations:
        job = self.job
        models = prepare(job.models, job.rows(), job.columns, pool, job.options)
        # Only now that the user's code has run is it known which files that code reads.
        read = [file for model in models.values() for file in model.files]
        read += [file for live in pool.targets for file in live.loaded.files]
        output_files.refuse_to_replace(job.request.outputs, read)
        return models

    def _measure(self, document: Document, pool: WorkerPool, models: Preparations) -> None:
        """Adds the groups that the document lacks."""
        options, outputs = self.job.options, self.job.request.outputs
        with closing(Journal(document, self._save)) as journal:
            scheduler = Scheduler(
                Context(pool.host, options, self._notice_once),
                pool.targets,
                self._lock,
                deliver=lambda results: journal.add(list(map(self._privacy.cleaned, results))),
                progress=self._user.progress,
            )
            if options.profile or outputs.keep:
                scheduler.profile_stem = Keeper(outputs, self._privacy, pool.folder).stem
            scheduler.measure(_missing_groups(self.job, document, pool, models))
            document.complete = True


def _as_started(job: Job, pool: WorkerPool) -> Job:
    """With the plan for the devices that were found, and only the columns whose target runs."""
    if job.gpu_plan and all(live.device != "cpu" for live in pool.targets):
        job = replace(job, plan=job.gpu_plan)
    running = [column for column in job.columns if column.target.label in pool.by_label]
    return replace(job, columns=running)


def _missing_groups(
    job: Job, document: Document, pool: WorkerPool, models: Preparations
) -> list[WindowGroup]:
    conditions = (document.machine, job.options.sync, job.options.seed)
    column_setups = [
        (target.own_label, setups.facts(target), target.file_digest, conditions)
        for target in document.targets
    ]

    def cells_of(row: Row) -> list[WindowCell]:
        cells = []
        for column, setup in zip(job.columns, column_setups, strict=True):
            live, work = pool.by_label[column.target.label], work_of(row, column, models)
            cells.append(WindowCell(row, column, live, work, pool.folder, setup))
        return cells

    done = document.groups()
    return [
        WindowGroup(number, list(map(cells_of, group)), by_case=bool(job.options.case_axis))
        for number, group in job.groups().items()
        if number not in done
    ]

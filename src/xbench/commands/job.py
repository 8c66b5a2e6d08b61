"""One timing command, from a finished plan to its document."""

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path

from xbench.analysis import setups
from xbench.commands import heading, outputs
from xbench.commands.keeping import Keeper
from xbench.commands.workers import User, backend_modules
from xbench.errors import UsageError
from xbench.measure.cells import Context, WindowCell, WindowGroup
from xbench.measure.explain import measure_limits
from xbench.measure.scheduler import Scheduler
from xbench.ops.case import Case
from xbench.plan.columns import Column
from xbench.plan.options import Options
from xbench.plan.plan import Group, Plan
from xbench.plan.request import Request
from xbench.plan.targets import Target
from xbench.prepare.models import PlannedModels, Prepared, prepare
from xbench.protocol.work import (
    ExpressionRow,
    ExpressionWork,
    ModelRow,
    ModelWork,
    Row,
    Work,
)
from xbench.results import files
from xbench.results.document import Document
from xbench.results.journal import Journal
from xbench.results.privacy import Privacy
from xbench.runtime import machine
from xbench.runtime.host import Host
from xbench.runtime.live import LiveColumn
from xbench.runtime.lock import CoreLock
from xbench.runtime.placement import placed
from xbench.runtime.pool import WorkerPool


@dataclass
class Job:
    request: Request
    options: Options  # the request's, over those of a suite
    columns: list[Column]
    plan: Plan
    gpu_plan: Plan | None = None  # in its place, if every target turns out to run on a GPU
    notices: list[str] = field(default_factory=list)  # about the input
    models: PlannedModels = field(default_factory=PlannedModels)
    only: int | None = None  # the one group to time
    # It holds the finished cases, whatever ends the run.
    document: Document | None = field(default=None, init=False)

    @property
    def targets(self) -> list[Target]:
        return list({column.target.label: column.target for column in self.columns}.values())

    @property
    def privacy(self) -> Privacy:
        return Privacy(target.env for target in self.targets)

    def groups(self) -> dict[int, Group]:
        share = self.plan.share(self.options.shard)
        return share if self.only is None else {self.only: share[self.only]}

    def rows(self) -> list[Row]:
        return [row for group in self.groups().values() for row in group]

    def model_rows(self) -> list[ModelRow]:
        return [row for row in self.rows() if isinstance(row, ModelRow)]

    def run(self, user: User, save: str | None = None, resume: bool = False) -> Document:
        earlier = files.read(save) if save and resume and os.path.exists(save) else None
        privacy = self.privacy
        notice = cache(lambda text: user.notice(privacy.text(text)))  # each is said once
        hardware = machine.describe()  # while xbench still has all its cores
        lock = CoreLock(notice)
        with self._started_pool(user, notice, lock, earlier) as pool:
            if self.gpu_plan and all(live.device != "cpu" for live in pool.targets):
                self.plan = self.gpu_plan
            columns = self._live_columns(pool)
            with lock.turn():
                models = prepare(self.models, self.model_rows(), columns, pool, self.options)
                self._refuse_to_replace_inputs(models, pool)
                if self.options.explain and not earlier:
                    with user.waiting("Measuring this machine's limits"):
                        measure_limits(pool.targets)
            document = privacy.cleaned(
                heading.new_document(
                    self.request,
                    self.options,
                    self.plan,
                    self.groups(),
                    pool,
                    columns,
                    models,
                    hardware,
                )
            )
            if earlier:
                if obstacles := setups.obstacles_to_resuming(earlier, document):
                    raise UsageError(f"cannot resume {save}: {'; '.join(obstacles)}")
                document = earlier.without_failures()
            self.document = document
            with closing(Journal(document, save)) as journal:
                scheduler = Scheduler(
                    Context(pool.host, self.options, notice),
                    pool.targets,
                    lock,
                    deliver=lambda results: journal.add(list(map(privacy.cleaned, results))),
                    progress=user.progress,
                )
                if self.options.profile or self.request.outputs.keep:
                    scheduler.profile_stem = Keeper(self.request.outputs, privacy, pool.folder).stem
                scheduler.measure(self._cells(document, columns, models, pool.folder))
                document.complete = True
        return document

    @contextmanager
    def _started_pool(
        self, user: User, notice: Callable[[str], None], lock: CoreLock, earlier: Document | None
    ) -> Iterator[WorkerPool]:
        targets = [self._as_resumed(target, earlier) for target in self.targets]
        backward = any(row.backward for row in self.rows())
        may_install = not self.options.no_install
        with ExitStack() as stack:
            host = stack.enter_context(closing(Host()))
            with lock.turn():  # another xbench's turn is no reason to take fewer threads
                placement = stack.enter_context(placed(host, targets, earlier, notice))
            pool = WorkerPool(host, user, backend_modules(), placement, may_install, backward)
            stack.callback(pool.close)
            with user.waiting("Starting the workers"):
                pool.start(targets)
            yield pool

    def _as_resumed(self, target: Target, earlier: Document | None) -> Target:
        """A target that names no allocator goes on with the one that the resumed file has."""
        if earlier:
            allocators = {saved.own_label: saved.allocator for saved in earlier.targets}
            if allocators.get(self.privacy.text(target.label)) == "keep":
                return replace(target, settings={"allocator": "keep"} | target.settings)
        return target

    def _refuse_to_replace_inputs(self, models: Mapping[str, Prepared], pool: WorkerPool) -> None:
        """Those that the user's code turned out to read."""
        read = [file for model in models.values() for file in model.files]
        read += [file for live in pool.targets for file in live.loaded.files]
        outputs.refuse_to_replace(self.request.outputs, read)

    def _live_columns(self, pool: WorkerPool) -> list[LiveColumn]:
        """Without those of a default target that could not run."""
        lives = {live.target.label: live for live in pool.targets}
        return [
            LiveColumn(x, lives[x.target.label]) for x in self.columns if x.target.label in lives
        ]

    def _cells(
        self,
        document: Document,
        columns: list[LiveColumn],
        models: Mapping[str, Prepared],
        folder: Path,
    ) -> list[WindowGroup]:
        """Of the groups that the document lacks."""

        def cells(row: Row) -> list[WindowCell]:
            return [
                WindowCell(row, column, live, _work(row, column, models), folder, setup)
                for (column, live), setup in zip(columns, column_setups, strict=True)
            ]

        shared = (document.machine, self.options.sync, self.options.seed)
        column_setups = [(x.own_label, setups.facts(x), shared) for x in document.targets]
        done = document.groups()
        return [
            WindowGroup(number, list(map(cells, group)), by_case=bool(self.options.case_axis))
            for number, group in self.groups().items()
            if number not in done
        ]


def _work(row: Row, column: Column, models: Mapping[str, Prepared]) -> Work:
    if isinstance(row, Case):
        return row
    if isinstance(row, ExpressionRow):
        assert column.code
        return ExpressionWork(row, column.code)
    assert column.model
    return ModelWork(row, models[column.model].rows[row])

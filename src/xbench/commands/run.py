"""Run a request. The command line and the Python API both come through here."""

from collections.abc import Callable
from contextlib import closing, nullcontext

from xbench.commands.bisection import Bisection
from xbench.commands.builder import BuilderClient, as_error, building_target
from xbench.commands.job import Job
from xbench.commands.planning import job_of
from xbench.commands.workers import User, untimed_pool
from xbench.errors import XbenchError
from xbench.importers.models import check_dims
from xbench.plan.request import Request
from xbench.protocol.work import ModelRow
from xbench.results import files
from xbench.results.document import Document
from xbench.runtime.connection import Fault


def run(
    request: Request,
    user: User,
    on_plan: Callable[[Job], None],
    on_unfinished: Callable[[Document], None] = lambda _: None,
) -> Document:
    """`on_plan` sees the job before it starts. `on_unfinished` gets the cases that a run has,
    if an error or Ctrl-C ends it early.
    """
    job, outputs = job_of(request, user), request.outputs
    runner = Bisection(job) if request.bisect else job
    on_plan(job)
    for notice in job.notices:
        user.notice(notice)
    may_exist = outputs.force or outputs.resume
    with files.reserved(outputs.save, "--save", may_exist) if outputs.save else nullcontext():
        try:
            return runner.run(user, outputs.save, outputs.resume)
        except (KeyboardInterrupt, XbenchError) as error:
            if runner.document and runner.document.cases:
                on_unfinished(runner.document)
            if isinstance(error, XbenchError):
                error.args = (job.privacy.text(str(error)),)
            raise


def dry_run(request: Request, user: User) -> Job:
    """The job, after every check that needs no timing."""
    job = job_of(request, user)
    if request.bisect:
        Bisection(job).announce(user)
    rows = [row for row in job.rows() if isinstance(row, ModelRow)]
    if rows and rows[0].dims and job.models.torch:
        _check_axes(job, rows[0], user)
    warnings = [text for each in job.models.onnx for text in each.file.notices]
    for notice in dict.fromkeys(job.notices + warnings):
        user.notice(notice)
    return job


def _check_axes(job: Job, row: ModelRow, user: User) -> None:
    """Only a model that has been built can tell which axes --dim may name."""
    target = building_target(job.targets, job.models.requirements, exports=False)
    with (
        untimed_pool(user, may_install=not job.options.no_install) as pool,
        closing(BuilderClient(pool, target, job.options.timeout)) as builder,
    ):
        for torch_model in job.models.torch:
            try:
                axes = builder.build(torch_model, row).axes
            except Fault as fault:
                raise as_error(fault, torch_model) from None
            check_dims(dict(row.dims), axes + job.models.onnx_dims, torch_model.name)

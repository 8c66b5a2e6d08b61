"""Run a request. The command line and the Python API both come through here."""

from collections.abc import Callable
from contextlib import nullcontext

from xbench.commands.bisection import Bisection
from xbench.commands.execution import Execution
from xbench.commands.job import Job
from xbench.commands.planning import job_of
from xbench.commands.workers import User, untimed_builder
from xbench.errors import XbenchError
from xbench.plan.request import Request
from xbench.prepare.models import check_axes
from xbench.protocol.work import ModelRow
from xbench.results import destinations
from xbench.results.document import Document


def run(
    request: Request,
    user: User,
    on_plan: Callable[[Job], None],
    on_unfinished: Callable[[Document], None] = lambda _: None,
) -> Document:
    """`on_plan` sees the job before it starts. `on_unfinished` gets the cases that a run has,
    if an error or Ctrl-C ends it early.
    """
    job = job_of(request, user)
    outputs = request.outputs
    runner = Bisection(job, user) if request.bisect else Execution(job, user, outputs.save)
    on_plan(job)
    for notice in job.notices:
        user.notice(notice)
    may_exist = outputs.force or outputs.resume
    with (
        destinations.reserved(outputs.save, "--save", may_exist) if outputs.save else nullcontext()
    ):
        try:
            return runner.run()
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
        Bisection(job, user).announce()
    models = job.models
    first_row = next(iter(job.rows()), None)
    if models.torch and isinstance(first_row, ModelRow) and first_row.dims:
        with untimed_builder(job.targets, models.requirements, job.options, user) as builder:
            check_axes(models, first_row, builder)
    warnings = [text for feeds in models.onnx for text in feeds.file.notices]
    for notice in dict.fromkeys(job.notices + warnings):
        user.notice(notice)
    return job

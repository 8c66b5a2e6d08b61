"""From what the user typed to a job. All input is checked here, before any framework loads."""

from collections.abc import Mapping, Sequence
from typing import Any

from xbench import backends
from xbench.commands.job import Job, User
from xbench.errors import UsageError
from xbench.importers.sources import read_sources
from xbench.importers.torch.capture import capture
from xbench.plan.expressions import expression_columns, expression_plan
from xbench.plan.groups import make_plan, unused_options
from xbench.plan.options import Options
from xbench.plan.sweeps import Source, Sweep, parse_given
from xbench.plan.targets import Catalogue, plan_targets
from xbench.report.records import FIELDS
from xbench.runtime import machine

Given = Mapping[str, str]  # the options, by name
Repeated = Mapping[str, Sequence[str]]  # those whose values cannot be joined by commas
REPEATED = ("input", "let", "setup")


def catalogue() -> Catalogue:
    return {**backends.BUILT_IN, **dict.fromkeys(backends.registered())}


def job_of(
    name: str,
    arguments: Sequence[str],
    given: Given,
    repeated: Repeated,
    command: Sequence[str],
    user: User,
) -> Job:
    """`name` is that of a timing command."""
    if name == "run":
        job = sources_job(arguments, given, command, user)
    elif name == "expr":
        job = expression_job(arguments, given, repeated, command)
    elif name == "model":
        from xbench.commands.model import model_job  # onnx is slow to import

        job = model_job(arguments, given, repeated["input"], command, catalogue())
    else:
        job = operator_job(name, given, command)
    if (axis := job.options.versus) and not job.options.case_axis and len(job.targets) == 1:
        raise UsageError(f"--versus {axis} needs two or more values; list them with --{axis}")
    return job


def operator_job(name: str, given: Given, command: Sequence[str] = ()) -> Job:
    return _job(Source([Sweep(name, parse_given(name, given))]), given, command)


def sources_job(
    names: Sequence[str], given: Given, command: Sequence[str] = (), user: User | None = None
) -> Job:
    """The suites, lists and models of `run`. A model's .py file is run now, and needs a `user`."""

    def record(request: dict[str, Any]) -> dict[str, Any]:
        assert user
        options = Options.parse(given)
        return capture(request, plan_targets(options, catalogue()), options, user)

    return _job(read_sources(names, given, catalogue(), record), given, command)


def expression_job(
    codes: Sequence[str], given: Given, repeated: Repeated, command: Sequence[str] = ()
) -> Job:
    options, inputs, lets = Options.parse(given), repeated["input"], repeated["let"]
    columns = expression_columns(codes, repeated["setup"], options, catalogue())
    plan = expression_plan(inputs, lets, given, options, columns, reserved=FIELDS)
    return Job(list(command), options, columns, plan)


def _job(source: Source, given: Given, command: Sequence[str]) -> Job:
    options = Options.parse({**source.options, **given})
    targets = plan_targets(options, catalogue())
    devices = {target.settings["device"] for target in targets}
    # With a CPU among the devices the defaults are a CPU's: a GPU's would take minutes.
    plan = make_plan(source, options, cuda=not devices & {"cpu", "auto"})
    may_find_gpu = "auto" in devices and "cpu" not in devices and machine.may_have_gpu()
    gpu_plan = make_plan(source, options, cuda=True) if may_find_gpu else plan
    notices = [*source.notices, *unused_options(given, source, plan)]
    return Job(list(command), options, targets, plan, gpu_plan, notices)

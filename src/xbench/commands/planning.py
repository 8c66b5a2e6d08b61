"""From a request to a job. All input is checked here, before anything is timed."""

import os
from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from xbench.commands import outputs
from xbench.commands.builder import BuilderClient, building_target
from xbench.commands.job import Job
from xbench.commands.preparing import OnnxFeeds, PlannedModels
from xbench.commands.workers import User, catalogue, untimed_pool
from xbench.envs import additions
from xbench.errors import UsageError
from xbench.importers import hub
from xbench.importers.model_names import NamedModel, OnnxModel, find_model
from xbench.importers.models import check_dims
from xbench.importers.sources import read_sources
from xbench.plan.columns import GRAPH_RUNTIMES, Column, plain_columns
from xbench.plan.expressions import expression_columns, expression_plan
from xbench.plan.groups import plan_of_sweeps, unused_options
from xbench.plan.models import ModelChoice, model_columns, model_plan
from xbench.plan.request import Expressions, Models, Request, Sources
from xbench.plan.sweeps import Source, Sweep
from xbench.plan.targets import plan_targets
from xbench.protocol.work import HubModel, ModelRow, PythonModel
from xbench.report.records import FIELDS
from xbench.runtime import machine


def job_of(request: Request, user: User) -> Job:
    """Only `run` with a .py file runs any of the user's code, as its layers are the cases."""
    for requirement in request.requirements:
        additions.parse_requirement(requirement)
    match request.subject:
        case Sweep() as sweep:
            job = _sweeps_job(request, [sweep], list(sweep.given), [])
        case Sources() as asked:
            sources = _read(request, asked, user)
            sweeps = [sweep for source in sources for sweep in source.sweeps]
            job = _sweeps_job(request, sweeps, list(asked.overrides), sources)
        case Expressions() as expressions:
            job = _expressions_job(request, expressions)
        case Models() as models:
            job = _models_job(request, models)
    outputs.check(request, job.targets)
    outputs.check_profile(request, job.options)  # a suite may have asked for one
    if len(job.columns) == 1 and not job.options.case_axis:
        if axis := job.options.versus:
            raise UsageError(f"--versus {axis} needs two or more values; list them with --{axis}")
        if request.fail_over is not None:
            raise UsageError(
                "--fail-over needs a baseline and a rival, as in -b old/kernel.py,kernel.py"
            )
    return job


def _with_packages(
    columns: list[Column], requirements: tuple[str, ...], but_for: tuple[str, ...] = ()
) -> list[Column]:
    """Each target gets the packages, but for those of the named backends. Its own come last."""
    return [
        column
        if (target := column.target).backend in but_for
        else replace(
            column, target=replace(target, requirements=requirements + target.requirements)
        )
        for column in columns
    ]


def _sweeps_job(
    request: Request, sweeps: list[Sweep], given: list[str], sources: list[Source]
) -> Job:
    """An operator's command has one sweep, and no source. A suite is the only source of its run."""
    options = request.options.over(sources[0].options if sources else {})
    listings = [source.listing for source in sources if source.listing]
    targets = plan_targets(options, catalogue())
    devices = {target.settings["device"] for target in targets}
    # With a CPU among the devices the defaults are a CPU's: a GPU's would take minutes.
    plan = plan_of_sweeps(sweeps, listings, options.case_axis, cuda=not devices & {"cpu", "auto"})
    may_find_gpu = "auto" in devices and "cpu" not in devices and machine.may_have_gpu()
    gpu_plan = (
        plan_of_sweeps(sweeps, listings, options.case_axis, cuda=True) if may_find_gpu else plan
    )
    notices = [notice for source in sources for notice in source.notices]
    notices += unused_options(given, sweeps, plan)
    columns = _with_packages(plain_columns(targets), request.requirements)
    return Job(request, options, columns, plan, gpu_plan, notices)


def _read(request: Request, sources: Sources, user: User) -> list[Source]:
    options, targets = request.options, plan_targets(request.options, catalogue())
    outputs.check(request, targets)
    models = {name: model for name in sources.names if (model := find_model(name))}
    _refuse_to_replace_folders(request, models.values())
    requirements = _requirements(request, models.values())
    targets = [x.target for x in _with_packages(plain_columns(targets), requirements)]
    target = building_target(targets, requirements, exports=False)
    with (
        untimed_pool(user, may_install=not options.no_install) as pool,
        closing(BuilderClient(pool, target, options.timeout)) as builder,
    ):
        return read_sources(sources, models, catalogue(), builder.record)


def _refuse_to_replace_folders(request: Request, models: Iterable[NamedModel]) -> None:
    for model in models:
        if isinstance(model, HubModel):
            outputs.refuse_to_replace(request.outputs, hub.files_of(model))


def _requirements(request: Request, models: Iterable[NamedModel]) -> tuple[str, ...]:
    return tuple(x for model in models for x in model.requirements) + request.requirements


def _expressions_job(request: Request, asked: Expressions) -> Job:
    columns = expression_columns(asked, request.options, catalogue())
    plan = expression_plan(asked, request.options, columns, reserved=FIELDS)
    return Job(request, request.options, _with_packages(columns, request.requirements), plan)


def _models_job(request: Request, asked: Models) -> Job:
    from xbench.importers.onnx.whole import OnnxFile, share_vocabulary  # onnx is slow to import

    listed = list(map(_model, asked.names))
    models = list({model.name: model for model in listed}.values())
    _refuse_to_replace_folders(request, models)
    sources = [model for model in models if not isinstance(model, OnnxModel)]
    graphs = [OnnxFile(model.path, model.name) for model in models if isinstance(model, OnnxModel)]
    if asked.inputs and not graphs:
        raise UsageError("--input is for an ONNX file; size a torch model's inputs with --dim")
    if asked.lets and not any(isinstance(model, PythonModel) for model in models):
        raise UsageError("--let is for a .py file's build(); size other models with --dim")
    if not sources:
        free = [name for graph in graphs for name in graph.axes.free]
        check_dims(asked.sizes.dims, free, ", ".join(graph.name for graph in graphs))
    columns = model_columns(list(map(_choice, listed)), request.options, catalogue())
    plan = model_plan(asked, request.options, len(columns) > 1, reserved=FIELDS)
    # Packages are for the code that builds a model, which a graph runtime never runs.
    requirements = _requirements(request, models)
    columns = _with_packages(columns, requirements, GRAPH_RUNTIMES if sources else ())
    rows = [row for group in plan.groups for row in group if isinstance(row, ModelRow)]
    share_vocabulary(graphs)
    fed = []
    for graph in graphs:
        others = {name for other in graphs for name in other.input_dtypes} - {*graph.input_dtypes}
        own = [text for text in asked.inputs if text.partition("=")[0].strip() not in others]
        fed.append(OnnxFeeds(graph, {x: graph.feeds(x.batch, dict(x.dims), own) for x in rows}))
    return Job(
        request, request.options, columns, plan, models=PlannedModels(sources, fed, requirements)
    )


def _model(name: str) -> NamedModel:
    if model := find_model(name if name.startswith(hub.PREFIX) else os.path.normpath(name)):
        return model
    raise UsageError(
        f"{name} is no model that xbench knows. Give hf:OWNER/NAME, a folder with a config.json, "
        "an .onnx file, or a .py file whose build() returns the model and its inputs"
    )


def _choice(model: NamedModel) -> ModelChoice:
    revision = "" if isinstance(model, PythonModel) else model.revision
    return ModelChoice(model.name, isinstance(model, OnnxModel), revision)

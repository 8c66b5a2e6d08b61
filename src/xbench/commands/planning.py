"""From a request to a job. All input is checked here, before anything is timed."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING

from xbench.commands import output_files
from xbench.commands.job import Job
from xbench.commands.workers import User, catalogue, untimed_builder
from xbench.envs.requirements import parse_requirement
from xbench.errors import UsageError
from xbench.importers import hub
from xbench.importers.model_names import find_model
from xbench.importers.models import check_dims
from xbench.importers.sources import read_sources
from xbench.plan.columns import GRAPH_RUNTIMES, plain_columns
from xbench.plan.expressions import expression_columns, expression_plan
from xbench.plan.groups import plan_of_sweeps, unused_options
from xbench.plan.models import model_columns, model_plan
from xbench.plan.request import Expressions, Models, Request, Sources
from xbench.plan.sweeps import Source, Sweep
from xbench.plan.targets import Target, plan_targets
from xbench.prepare.models import OnnxFeeds, PlannedModels
from xbench.protocol.work import HubModel, ModelRow, NamedModel, OnnxModel, PythonModel
from xbench.report.records import FIELDS
from xbench.runtime import machine

if TYPE_CHECKING:
    from xbench.importers.onnx.whole import OnnxFile


def job_of(request: Request, user: User) -> Job:
    """Only `run` with a .py file runs any of the user's code, as its layers are the cases."""
    for requirement in request.requirements:
        parse_requirement(requirement)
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
    output_files.check(request, job.options, job.targets)
    if len(job.columns) == 1 and not job.options.case_axis:
        if axis := job.options.versus:
            raise UsageError(f"--versus {axis} needs two or more values; list them with --{axis}")
        if request.fail_over is not None:
            raise UsageError(
                "--fail-over needs a baseline and a rival, as in -b old/kernel.py,kernel.py"
            )
    return job


def _with_packages(target: Target, requirements: tuple[str, ...]) -> Target:
    """The target's own requirements come last."""
    return replace(target, requirements=requirements + target.requirements)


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
    gpu_plan = None
    if may_find_gpu:
        gpu_plan = plan_of_sweeps(sweeps, listings, options.case_axis, cuda=True)
    notices = [notice for source in sources for notice in source.notices]
    notices += unused_options(given, sweeps, plan)
    columns = plain_columns([_with_packages(target, request.requirements) for target in targets])
    return Job(request, options, columns, plan, gpu_plan, notices)


def _read(request: Request, sources: Sources, user: User) -> list[Source]:
    """Reading a torch model runs it, so the output files are checked first."""
    targets = plan_targets(request.options, catalogue())
    output_files.check(request, request.options, targets)
    models = {}
    for name in sources.names:
        if model := find_model(name):
            models[name] = model
    _refuse_to_replace_hub_files(request, models.values())
    requirements = _requirements(request, models.values())
    targets = [_with_packages(target, requirements) for target in targets]
    with untimed_builder(targets, requirements, request.options, user) as builder:
        return read_sources(sources, models, catalogue(), builder.record)


def _refuse_to_replace_hub_files(request: Request, models: Iterable[NamedModel]) -> None:
    for model in models:
        if isinstance(model, HubModel):
            output_files.refuse_to_replace(request.outputs, hub.files_of(model))


def _requirements(request: Request, models: Iterable[NamedModel]) -> tuple[str, ...]:
    declared = [requirement for model in models for requirement in model.requirements]
    return (*declared, *request.requirements)


def _expressions_job(request: Request, asked: Expressions) -> Job:
    columns = expression_columns(asked, request.options, catalogue())
    plan = expression_plan(asked, request.options, columns, reserved=FIELDS)
    columns = [replace(x, target=_with_packages(x.target, request.requirements)) for x in columns]
    return Job(request, request.options, columns, plan)


def _models_job(request: Request, asked: Models) -> Job:
    named = list(map(_named_model, asked.names))  # a model that is named twice gets two columns
    models = list({model.name: model for model in named}.values())
    _refuse_to_replace_hub_files(request, models)
    on_torch = [model for model in models if not isinstance(model, OnnxModel)]
    onnx_files = _onnx_files(models)
    if asked.inputs and not onnx_files:
        raise UsageError("--input is for an ONNX file; size a torch model's inputs with --dim")
    if asked.lets and not any(isinstance(model, PythonModel) for model in models):
        raise UsageError("--let is for a .py file's build(); size other models with --dim")
    if not on_torch:
        free = [name for file in onnx_files for name in file.axes.free]
        check_dims(asked.sizes.dims, free, ", ".join(file.name for file in onnx_files))

    requirements = _requirements(request, models)
    columns = []
    for column in model_columns(named, request.options, catalogue()):
        # Packages are for the code that builds a model, which a graph runtime never runs.
        if on_torch and column.target.backend in GRAPH_RUNTIMES:
            columns.append(column)
        else:
            columns.append(replace(column, target=_with_packages(column.target, requirements)))
    plan = model_plan(asked, request.options, has_rivals=len(columns) > 1, reserved=FIELDS)
    rows = [row for group in plan.groups for row in group if isinstance(row, ModelRow)]
    planned = PlannedModels(on_torch, list(_feeds(onnx_files, rows, asked.inputs)), requirements)
    return Job(request, request.options, columns, plan, models=planned)


def _onnx_files(models: list[NamedModel]) -> list[OnnxFile]:
    from xbench.importers.onnx.whole import OnnxFile, share_vocabulary  # onnx is slow to import

    files = [OnnxFile(model.path, model.name) for model in models if isinstance(model, OnnxModel)]
    share_vocabulary(files)
    return files


def _feeds(files: list[OnnxFile], rows: list[ModelRow], inputs: list[str]) -> Iterator[OnnxFeeds]:
    """Each file gets the --input options, but for those that name only another file's input."""
    every_name = {name for file in files for name in file.input_dtypes}
    for file in files:
        foreign = every_name - file.input_dtypes.keys()
        texts = [text for text in inputs if text.partition("=")[0].strip() not in foreign]
        yield OnnxFeeds(file, {row: file.feeds(row.batch, dict(row.dims), texts) for row in rows})


def _named_model(name: str) -> NamedModel:
    if model := find_model(name if name.startswith(hub.PREFIX) else os.path.normpath(name)):
        return model
    raise UsageError(
        f"{name} is no model that xbench knows. Give hf:OWNER/NAME, a folder with a config.json, "
        "an .onnx file, or a .py file whose build() returns the model and its inputs"
    )

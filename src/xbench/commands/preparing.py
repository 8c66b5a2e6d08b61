"""Between planning and measuring: each model is made ready for each row, in every form needed."""

from __future__ import annotations

from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from xbench.commands.builder import Builder, as_error, building_target, too_large
from xbench.commands.workers import User
from xbench.importers import hub
from xbench.importers.models import check_dims
from xbench.ops.case import by
from xbench.ops.dtypes import ITEM_BYTES
from xbench.plan.columns import Column
from xbench.plan.targets import Target
from xbench.runtime import instructions
from xbench.runtime.connection import Fault
from xbench.runtime.pool import LiveTarget, WorkerPool
from xbench.worker.protocol import Built, Export, OutputShapes, Quantise
from xbench.workloads.cases import (
    Graph,
    ModelRow,
    ModelWork,
    PreparedModel,
    PythonModel,
    TorchSource,
)
from xbench.workloads.inputs import Input

if TYPE_CHECKING:
    from xbench.commands.job import Job
    from xbench.importers.onnx.whole import OnnxFile

# NumPy has no bfloat16 to feed a runtime with, so the runtime itself casts the model's own dtype.
EXPORTED_AS = {"bfloat16": "", "int8": "float32"}
MOST_LISTED = 6  # inputs or outputs in a note


@dataclass
class Prepared:
    """One model, at every row."""

    rows: dict[ModelRow, PreparedModel] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # that it is read from, its own first
    warnings: list[str] = field(default_factory=list)  # on what its rows mean
    example: tuple[ModelRow, list[Input]] | None = None  # the first row that has inputs

    def take_in(self, row: ModelRow, built: Built) -> None:
        self.files = list(dict.fromkeys(self.files + built.files))
        self.warnings += built.warnings
        if built.inputs is not None and self.example is None:
            self.example = row, built.inputs


def prepare_onnx(file: OnnxFile, rows: list[ModelRow], inputs: list[str]) -> Prepared:
    """It runs nothing, so planning calls it."""
    prepared = Prepared(files=file.files)
    for row in rows:
        feeds = file.feeds(row.batch, dict(row.dims), inputs)
        fed_bytes = sum(prod(x.shape) * ITEM_BYTES.get(x.dtype, 8) for x in feeds)
        graph = Graph(file.path, file.dtypes, feeds)
        prepared.rows[row] = PreparedModel(file.name, file.bytes + 2 * fed_bytes, graph=graph)
        prepared.example = prepared.example or (row, feeds)
    prepared.warnings = file.notices
    return prepared


def prepare(
    job: Job, pool: WorkerPool, columns: list[tuple[Column, LiveTarget]], user: User
) -> dict[str, Prepared]:
    """Each of the job's models, by its name."""
    rows = [row for row in job.rows() if isinstance(row, ModelRow)]
    models = {name: replace(file, rows=dict(file.rows)) for name, file in job.onnx_files.items()}
    exports = any(live.loaded.model_format == "onnx" for live in pool.targets)
    target = building_target(job.targets, job.request.requirements, exports)
    with closing(Builder(pool, target, user, job.options.timeout)) as builder:
        for source in job.torch_models:
            runners = [live for column, live in columns if column.model == source.name]
            folder = Path(mkdtemp(dir=pool.folder))
            models[source.name] = _built(source, rows, builder, runners, folder, job.onnx_axes)
    own = [x for x in job.targets if x.backend == "onnxruntime" and not (x.version or x.python)]
    target = own[0] if own else Target("onnxruntime", "the ONNX Runtime that quantises the model")
    with closing(Builder(pool, target, user, job.options.timeout)) as builder:
        for model in models.values():
            for row in (row for row in rows if row.dtype == "int8"):
                path = Path(mkdtemp(dir=pool.folder), "int8.onnx")
                model.rows[row] = _quantised(model.rows[row], builder, path, job.options.seed)
    return models


def _built(
    source: TorchSource,
    rows: list[ModelRow],
    builder: Builder,
    runners: list[LiveTarget],
    folder: Path,
    other_axes: list[str],
) -> Prepared:
    """`runners` are the targets that will time it, and `other_axes` those of the ONNX files.

    A row that cannot be built costs only its own cells, unless none can be.
    """
    files = [source.path] if isinstance(source, PythonModel) else hub.files_of(source)
    prepared, faults = Prepared(files=files), []
    runtimes = [live for live in runners if live.loaded.model_format == "onnx"]
    opset = min(filter(None, (live.loaded.newest_opset for live in runtimes)), default=None)
    # torch's workers build it again, and a build() may draw other weights each time.
    is_shared = isinstance(source, PythonModel) and len(runners) > max(1, len(runtimes))
    weights_files: dict[str, str] = {}  # one for each choice of --let values
    made: dict[str, PreparedModel] = {}  # by the size and dtype that it was built at
    for number, row in enumerate(rows):
        built_row = replace(row, axes=(), dtype=EXPORTED_AS.get(row.dtype, row.dtype))
        stem = str(folder / str(number))
        weights_file = weights_files.setdefault(repr(row.lets), f"{stem}-weights.npz")
        model = PreparedModel(source.name, 0, source, weights_file if is_shared else "")
        if repr(built_row) in made:
            prepared.rows[row] = made[repr(built_row)]
            continue
        try:
            built = builder.build(source, built_row, model.weights_file)
        except Fault as fault:
            faults.append(fault)
            cause = fault.note.splitlines()[-1]
            prepared.rows[row] = replace(model, build_error=f"it could not be built: {cause}")
            continue
        check_dims(dict(row.dims), built.axes + other_axes, source.name)
        prepared.take_in(row, built)
        model = replace(model, bytes=built.bytes)
        if built.inputs is None:
            model = replace(model, no_graph=too_large(built))
        elif runtimes and not row.backward:
            model = _with_graph(model, builder, Export(stem, opset), "Exporting")
        prepared.rows[row] = made[repr(built_row)] = model
    if faults and len(faults) == len(rows):
        raise as_error(faults[0], source)
    return prepared


def _quantised(model: PreparedModel, builder: Builder, path: Path, seed: int) -> PreparedModel:
    if model.graph is None or "int8" in model.graph.dtypes:
        return model
    request = Quantise(model.graph, str(path), seed, narrow_weights=instructions.lacks("int8"))
    return _with_graph(replace(model, graph=None), builder, request, "Quantising")


def _with_graph(
    model: PreparedModel, builder: Builder, request: Export | Quantise, doing: str
) -> PreparedModel:
    try:
        return replace(model, graph=builder.ask(request, f"{doing} {model.name}"))
    except Fault as fault:
        if fault.status == "unsupported":
            return replace(model, no_graph=fault.note)
        return replace(model, no_graph=f"{doing.lower()} it did not finish: {fault.note}")


def signature(prepared: Prepared, runners: list[LiveTarget], seed: int, timeout: float) -> str:
    """Its first row's inputs and outputs, such as ' at batch 1: x 1x8 float32. Outputs: 1x2'.

    An output's shape shows whether the inputs left the model any work to do.
    """
    if prepared.example is None:
        return ""
    row, inputs = prepared.example
    sizes = " and ".join(f"{title} {value}" for title, value in row.axes)
    text = f"{' at ' if sizes else ''}{sizes}: {_listed(list(map(str, inputs)))}"
    # Of the runtimes, ONNX Runtime loads a model soonest.
    for live in sorted(runners, key=lambda live: live.target.backend != "onnxruntime"):
        with suppress(Fault):  # its cell will tell why
            request = OutputShapes(ModelWork(row, prepared.rows[row]), seed)
            eager = {"compile": False} if live.settings.get("compile") else {}
            shapes = live.ask(request, timeout, **eager)
            return f"{text}. Outputs: {_listed([by(shape) or 'scalar' for shape in shapes])}"
        if live.target.backend != "onnxruntime":
            break
    return text


def _listed(texts: list[str]) -> str:
    more = ["..."] if len(texts) > MOST_LISTED else []
    return ", ".join(texts[:MOST_LISTED] + more) or "none"

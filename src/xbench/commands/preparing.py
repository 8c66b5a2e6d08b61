"""Between planning and measuring: each model is made ready for each row, in every form needed."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from xbench.commands.builder import COPIES, BuilderClient, as_error, building_target, too_large
from xbench.commands.workers import LiveColumn
from xbench.importers import hub
from xbench.importers.models import check_dims
from xbench.ops.case import by
from xbench.ops.dtypes import ITEM_BYTES
from xbench.plan.options import Options
from xbench.plan.targets import Target
from xbench.protocol.inputs import Input
from xbench.protocol.messages import Export, OutputShapes, Quantise
from xbench.protocol.work import (
    Graph,
    ModelRow,
    ModelWork,
    PreparedModel,
    PythonModel,
    TorchModel,
)
from xbench.runtime import instructions, machine
from xbench.runtime.connection import Fault
from xbench.runtime.pool import LiveTarget, WorkerPool

if TYPE_CHECKING:  # onnx is slow to import
    from xbench.importers.onnx.whole import OnnxFile

# NumPy has no bfloat16 to feed a runtime with, so the runtime itself casts the model's own dtype.
EXPORTED_AS = {"bfloat16": "", "int8": "float32"}
MOST_LISTED = 6  # inputs or outputs in a note


@dataclass(frozen=True)
class OnnxFeeds:
    """An ONNX file, with its inputs at each row. Planning makes these, to refuse bad sizes."""

    file: OnnxFile
    inputs: dict[ModelRow, list[Input]]


@dataclass(frozen=True)
class PlannedModels:
    torch: Sequence[TorchModel] = ()
    onnx: Sequence[OnnxFeeds] = ()
    requirements: tuple[str, ...] = ()  # the packages that building them needs

    @property
    def onnx_dims(self) -> list[str]:
        """The names that --dim may have for the ONNX files' sake."""
        return [name for each in self.onnx for name in each.file.axes.free]


@dataclass
class Prepared:
    """One model, at every row."""

    files: list[str]  # that it is read from, its own first
    rows: dict[ModelRow, PreparedModel] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # on what its rows mean
    signature: str = ""  # its first row's inputs and outputs, in words


def prepare(
    planned: PlannedModels,
    rows: list[ModelRow],
    columns: list[LiveColumn],
    pool: WorkerPool,
    options: Options,
) -> dict[str, Prepared]:
    """Each model, by its name."""

    def runners(name: str) -> list[LiveTarget]:
        return [live for column, live in columns if column.model == name]

    models, targets = {}, [live.target for live in pool.targets]
    exports = any(live.loaded.model_format == "onnx" for live in pool.targets)
    target = building_target(targets, planned.requirements, exports)
    with closing(BuilderClient(pool, target, options.timeout)) as builder:
        for torch_model in planned.torch:
            folder, own = Path(mkdtemp(dir=pool.folder)), runners(torch_model.name)
            models[torch_model.name] = _built(
                torch_model, rows, builder, own, folder, planned.onnx_dims
            )
    for feeds in planned.onnx:
        models[feeds.file.name] = _opened(feeds, rows, runners(feeds.file.name), options)
    latest = [x for x in targets if x.backend == "onnxruntime" and not (x.version or x.python)]
    target = latest[0] if latest else Target("onnxruntime", "the ONNX Runtime that quantises")
    with closing(BuilderClient(pool, target, options.timeout)) as builder:
        for model in models.values():
            for row in (row for row in rows if row.dtype == "int8"):
                path = Path(mkdtemp(dir=pool.folder), "int8.onnx")
                model.rows[row] = _quantised(model.rows[row], builder, path, options.seed)
    return models


def notes(models: Mapping[str, Prepared]) -> Iterator[str]:
    differ = len({model.signature for model in models.values()}) > 1
    for name, model in models.items():
        if model.signature:
            yield f"Inputs{f' of {name}' if differ else ''}{model.signature}."
        yield from model.warnings


def _opened(
    feeds: OnnxFeeds, rows: list[ModelRow], runners: list[LiveTarget], options: Options
) -> Prepared:
    file = feeds.file
    prepared = Prepared(file.files, warnings=file.notices)
    for row in rows:
        inputs = feeds.inputs[row]
        size = file.bytes + 2 * sum(prod(x.shape) * ITEM_BYTES.get(x.dtype, 8) for x in inputs)
        graph = Graph(file.path, file.dtypes, inputs)
        prepared.rows[row] = PreparedModel(file.name, size, graph=graph)
    for row in rows[:1]:
        outputs, work = None, ModelWork(replace(row, dtype=""), prepared.rows[row])
        if work.model.bytes < machine.free_memory() // COPIES:
            with suppress(Fault):  # its cell will tell why
                outputs = runners[0].ask(OutputShapes(work, options.seed), options.timeout)
        prepared.signature = _signature(row, feeds.inputs[row], outputs)
    return prepared


def _built(
    torch_model: TorchModel,
    rows: list[ModelRow],
    builder: BuilderClient,
    runners: list[LiveTarget],
    folder: Path,
    other_dims: list[str],
) -> Prepared:
    """`runners` are the targets that will time it, and `other_dims` those of the ONNX files.

    A row that cannot be built costs only its own cells, unless none can be.
    """
    files = (
        [torch_model.path] if isinstance(torch_model, PythonModel) else hub.files_of(torch_model)
    )
    prepared, faults = Prepared(files=files), []
    runtimes = [live for live in runners if live.loaded.model_format == "onnx"]
    opset = min(filter(None, (live.loaded.newest_opset for live in runtimes)), default=None)
    # torch's workers build it again, and a build() may draw other weights each time.
    is_shared = isinstance(torch_model, PythonModel) and len(runners) > max(1, len(runtimes))
    weights_files: dict[str, str] = {}  # one for each choice of --let values
    made: dict[str, PreparedModel] = {}  # by the size and dtype that it was built at
    for number, row in enumerate(rows):
        built_row = replace(row, axes=(), dtype=EXPORTED_AS.get(row.dtype, row.dtype))
        stem = str(folder / str(number))
        weights_file = weights_files.setdefault(repr(row.lets), f"{stem}-weights.npz")
        model = PreparedModel(torch_model.name, 0, torch_model, weights_file if is_shared else "")
        if repr(built_row) in made:
            prepared.rows[row] = made[repr(built_row)]
            continue
        try:
            built = builder.build(
                torch_model, built_row, model.weights_file, not prepared.signature
            )
        except Fault as fault:
            faults.append(fault)
            cause = fault.note.splitlines()[-1]
            prepared.rows[row] = replace(model, build_error=f"it could not be built: {cause}")
            continue
        check_dims(dict(row.dims), built.axes + other_dims, torch_model.name)
        prepared.files += built.files
        prepared.warnings += built.warnings
        if built.inputs is not None and not prepared.signature:
            prepared.signature = _signature(row, built.inputs, built.outputs)
        model = replace(model, bytes=built.bytes)
        if built.inputs is None:
            model = replace(model, no_graph=too_large(built))
        elif runtimes and not row.backward:
            model = _with_graph(model, builder, Export(stem, opset), "Exporting")
        prepared.rows[row] = made[repr(built_row)] = model
    if faults and len(faults) == len(rows):
        raise as_error(faults[0], torch_model)
    return prepared


def _quantised(
    model: PreparedModel, builder: BuilderClient, path: Path, seed: int
) -> PreparedModel:
    if model.graph is None or "int8" in model.graph.dtypes:
        return model
    request = Quantise(model.graph, str(path), seed, narrow_weights=instructions.lacks("int8"))
    return _with_graph(replace(model, graph=None), builder, request, "Quantising")


def _with_graph(
    model: PreparedModel, builder: BuilderClient, request: Export | Quantise, doing: str
) -> PreparedModel:
    try:
        return replace(model, graph=builder.ask(request, f"{doing} {model.name}"))
    except Fault as fault:
        if fault.status == "unsupported":
            return replace(model, no_graph=fault.note)
        return replace(model, no_graph=f"{doing.lower()} it did not finish: {fault.note}")


def _signature(row: ModelRow, inputs: list[Input], outputs: list[tuple[int, ...]] | None) -> str:
    """Such as ' at batch 1: x 1x8 float32. Outputs: 1x2'.

    An output's shape shows whether the inputs left the model any work to do.
    """
    sizes = " and ".join(f"{title} {value}" for title, value in row.axes)
    text = f"{' at ' if sizes else ''}{sizes}: {_listed(list(map(str, inputs)))}"
    if outputs is None:
        return text
    return f"{text}. Outputs: {_listed([by(shape) or 'scalar' for shape in outputs])}"


def _listed(texts: list[str]) -> str:
    more = ["..."] if len(texts) > MOST_LISTED else []
    return ", ".join(texts[:MOST_LISTED] + more) or "none"

"""From the planned models to what each cell's worker is given: weights, a graph, or why not."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from itertools import product
from math import prod
from pathlib import Path
from tempfile import mkdtemp
from typing import TYPE_CHECKING

from xbench.importers import hub
from xbench.importers.models import check_dims
from xbench.ops.case import Case, by
from xbench.ops.dtypes import ITEM_BYTES
from xbench.plan.columns import Column
from xbench.plan.options import Options
from xbench.prepare.helper import (
    Helper,
    as_error,
    building_target,
    most_bytes,
    quantising_target,
    too_large,
)
from xbench.protocol.inputs import Input
from xbench.protocol.messages import Export, OutputShapes, Quantise
from xbench.protocol.work import (
    ExpressionRow,
    ExpressionWork,
    Graph,
    ModelRow,
    ModelWork,
    PreparedModel,
    PythonModel,
    Row,
    TorchModel,
    Work,
)
from xbench.runtime import instructions
from xbench.runtime.connection import Fault
from xbench.runtime.live import LiveTarget
from xbench.runtime.pool import WorkerPool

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
        return [name for feeds in self.onnx for name in feeds.file.axes.free]


@dataclass
class Preparation:
    """One model, at every row."""

    files: list[str]  # the model's own file, and then any that it reads
    rows: dict[ModelRow, PreparedModel] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)  # on what its rows mean
    signature: str = ""  # its first row's inputs and outputs, in words


Preparations = dict[str, Preparation]  # by each model's name


def prepare(
    planned: PlannedModels,
    all_rows: list[Row],
    columns: list[Column],
    pool: WorkerPool,
    options: Options,
) -> Preparations:
    """Operators and expressions need no preparing, so for them this starts nothing."""

    def runners(name: str) -> list[LiveTarget]:
        return [pool.by_label[column.target.label] for column in columns if column.model == name]

    models: Preparations = {}
    rows = [row for row in all_rows if isinstance(row, ModelRow)]
    targets = [live.target for live in pool.targets]
    exports = any(live.loaded.model_format == "onnx" for live in pool.targets)
    builder = Helper(pool, building_target(targets, planned.requirements, exports), options.timeout)
    with closing(builder):
        for model in planned.torch:
            builds = _TorchBuilds(model, builder, runners(model.name), pool.folder, planned)
            models[model.name] = builds.for_rows(rows)
    for feeds in planned.onnx:
        models[feeds.file.name] = _opened(feeds, rows, runners(feeds.file.name), options)
    with closing(Helper(pool, quantising_target(targets), options.timeout)) as quantiser:
        for preparation, row in product(models.values(), rows):
            if row.dtype == "int8":
                in_float = preparation.rows[row]
                preparation.rows[row] = _quantised(in_float, quantiser, pool.folder, options.seed)
    return models


def check_axes(planned: PlannedModels, row: ModelRow, builder: Helper) -> None:
    """For a dry run. Only a built model can tell which names --dim may have."""
    for model in planned.torch:
        try:
            built = builder.build(model, _as_built(row))
        except Fault as fault:
            raise as_error(fault, model) from None
        check_dims(dict(row.dims), built.axes + planned.onnx_dims, model.name)


def work_of(row: Row, column: Column, models: Preparations) -> Work:
    """What the worker of a cell is given."""
    if isinstance(row, Case):
        return row
    if isinstance(row, ExpressionRow):
        assert column.code
        return ExpressionWork(row, column.code)
    assert column.model
    return ModelWork(row, models[column.model].rows[row])


def notes_on(models: Preparations) -> Iterator[str]:
    signatures_differ = len({model.signature for model in models.values()}) > 1
    for name, model in models.items():
        if model.signature:
            subject = f"Inputs of {name}" if signatures_differ else "Inputs"
            yield f"{subject}{model.signature}."
        yield from model.warnings


def _opened(
    feeds: OnnxFeeds, rows: list[ModelRow], runners: list[LiveTarget], options: Options
) -> Preparation:
    """An ONNX file needs no building. The first runner calls it once, to learn its outputs."""
    file = feeds.file
    prepared = Preparation(file.files, warnings=file.notices)
    for row in rows:
        inputs = feeds.inputs[row]
        size = file.bytes + 2 * sum(prod(x.shape) * ITEM_BYTES.get(x.dtype, 8) for x in inputs)
        graph = Graph(file.path, file.dtypes, inputs)
        prepared.rows[row] = PreparedModel(file.name, size, graph=graph)
    if rows and runners:  # a shard may be empty, and a default target left out
        first = rows[0]
        outputs = None
        work = ModelWork(replace(first, dtype=""), prepared.rows[first])
        if work.model.bytes < most_bytes():
            with suppress(Fault):  # its cell will tell why
                outputs = runners[0].ask(OutputShapes(work, options.seed), options.timeout)
        prepared.signature = _signature(first, feeds.inputs[first], outputs)
    return prepared


class _TorchBuilds:
    """One torch model, built for each row and exported for the ONNX runtimes that will time it."""

    def __init__(
        self,
        model: TorchModel,
        builder: Helper,
        runners: list[LiveTarget],
        run_folder: Path,
        planned: PlannedModels,
    ) -> None:
        self._model, self._builder, self._planned = model, builder, planned
        self._folder = mkdtemp(dir=run_folder)
        self._runtimes = [live.loaded for live in runners if live.loaded.model_format == "onnx"]
        # torch's workers build it again, and a build() may draw other weights each time.
        has_torch_and_rival = len(runners) > max(1, len(self._runtimes))
        self._shares_weights = isinstance(model, PythonModel) and has_torch_and_rival
        self._weights_files: dict[str, str] = {}  # one for each choice of --let values
        files = [model.path] if isinstance(model, PythonModel) else hub.files_of(model)
        self._prepared = Preparation(files)

    def for_rows(self, rows: list[ModelRow]) -> Preparation:
        """A row that cannot be built costs only its own cells, unless none can be."""
        builds: dict[str, PreparedModel] = {}  # by the size and dtype that each was built at
        faults = []
        for number, row in enumerate(rows):
            key = repr(_as_built(row))
            try:
                if key not in builds:
                    builds[key] = self._build(row, stem=f"{self._folder}/{number}")
                self._prepared.rows[row] = builds[key]
            except Fault as fault:
                faults.append(fault)
                error = f"it could not be built: {fault.note.splitlines()[-1]}"
                unbuilt = PreparedModel(self._model.name, 0, self._model, build_error=error)
                self._prepared.rows[row] = unbuilt
        if faults and not builds:
            raise as_error(faults[0], self._model)
        return self._prepared

    def _build(self, row: ModelRow, stem: str) -> PreparedModel:
        """Its files' paths start with `stem`. Raises Fault."""
        prepared = self._prepared
        weights_file = ""
        if self._shares_weights:
            weights_file = self._weights_files.setdefault(repr(row.lets), f"{stem}-weights.npz")
        is_first = not prepared.signature
        built = self._builder.build(self._model, _as_built(row), weights_file, call=is_first)
        check_dims(dict(row.dims), built.axes + self._planned.onnx_dims, self._model.name)
        prepared.files += built.files
        prepared.warnings += built.warnings
        model = PreparedModel(self._model.name, built.bytes, self._model, weights_file)
        if built.inputs is None:
            return replace(model, no_graph=too_large(built))
        if is_first:
            prepared.signature = _signature(row, built.inputs, built.outputs)
        if row.backward or not self._runtimes:
            return model
        opsets = [runtime.newest_opset for runtime in self._runtimes if runtime.newest_opset]
        request = Export(stem, min(opsets, default=None))
        return _with_graph(model, self._builder, request, "Exporting")


def _as_built(row: ModelRow) -> ModelRow:
    """The row that torch builds. Rows that differ only in the runtime's dtype share a build."""
    return replace(row, axes=(), dtype=EXPORTED_AS.get(row.dtype, row.dtype))


def _quantised(
    model: PreparedModel, quantiser: Helper, run_folder: Path, seed: int
) -> PreparedModel:
    if model.graph is None or "int8" in model.graph.dtypes:
        return model
    path = f"{mkdtemp(dir=run_folder)}/int8.onnx"
    request = Quantise(model.graph, path, seed, narrow_weights=instructions.lacks("int8"))
    return _with_graph(replace(model, graph=None), quantiser, request, "Quantising")


def _with_graph(
    model: PreparedModel, helper: Helper, request: Export | Quantise, doing: str
) -> PreparedModel:
    try:
        return replace(model, graph=helper.ask(request, f"{doing} {model.name}"))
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

"""Between planning and measuring: each model is made ready for each row, in every form needed."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass, field, replace
from math import prod
from pathlib import Path
from typing import TYPE_CHECKING

from xbench.commands.builder import Builder, as_error, too_large
from xbench.importers.models import check_dims
from xbench.ops.case import by
from xbench.ops.dtypes import ITEM_BYTES
from xbench.runtime.connection import Fault
from xbench.runtime.pool import LiveTarget
from xbench.worker.protocol import Built, Export, OutputShapes
from xbench.workloads.cases import Graph, ModelRow, ModelWork, PreparedModel, PythonModel
from xbench.workloads.inputs import Input

if TYPE_CHECKING:  # onnx is slow to import
    from xbench.importers.onnx.whole import OnnxFile

MOST_LISTED = 6  # inputs or outputs in a note


@dataclass
class Prepared:
    """One model, at every row."""

    rows: dict[ModelRow, PreparedModel] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # that it is read from, its own first
    warnings: list[str] = field(default_factory=list)  # on what its rows mean
    example: tuple[ModelRow, list[Input]] | None = None  # the first row that has inputs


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


def prepare_python(
    source: PythonModel,
    rows: list[ModelRow],
    builder: Builder,
    runners: list[LiveTarget],
    folder: Path,
    other_axes: list[str],
) -> Prepared:
    """`runners` are the targets that will time it, and `other_axes` those of the ONNX files.

    A row that cannot be built costs only its own cells, unless none can be.
    """
    prepared, faults = Prepared(files=[source.path]), []
    runtimes = [live for live in runners if live.loaded.model_format == "onnx"]
    opsets = [live.loaded.newest_opset for live in runtimes]
    weights_files: dict[str, str] = {}  # one for each choice of --let values
    for number, row in enumerate(rows):
        stem = str(folder / str(number))
        weights_file = weights_files.setdefault(repr(row.lets), f"{stem}-weights.npz")
        model = PreparedModel(source.name, 0, source, weights_file if len(runners) > 1 else "")
        # NumPy has no bfloat16 to feed a runtime with, so the runtime itself must cast.
        exported_row = replace(row, dtype="") if row.dtype == "bfloat16" else row
        try:
            built = builder.build(source, exported_row, model.weights_file)
        except Fault as fault:
            faults.append(fault)
            cause = fault.note.splitlines()[-1]
            prepared.rows[row] = replace(model, no_graph=f"it could not be built: {cause}")
            continue
        check_dims(dict(row.dims), built.axes + other_axes, source.name)
        _take_in(prepared, row, built)
        model = replace(model, bytes=built.bytes)
        if built.inputs is None:
            model = replace(model, no_graph=too_large(built))
        elif runtimes and not row.backward:
            model = _exported(model, builder, Export(stem, min(filter(None, opsets), default=None)))
        prepared.rows[row] = model
    if faults and len(faults) == len(rows):
        raise as_error(faults[0], source)
    return prepared


def _take_in(prepared: Prepared, row: ModelRow, built: Built) -> None:
    prepared.files = list(dict.fromkeys(prepared.files + built.files))
    if built.warning:
        prepared.warnings.append(built.warning)
    if built.inputs is not None and prepared.example is None:
        prepared.example = row, built.inputs


def _exported(model: PreparedModel, builder: Builder, request: Export) -> PreparedModel:
    try:
        return replace(model, graph=builder.ask(request, f"Exporting {model.name}"))
    except Fault as fault:
        if fault.status == "unsupported":
            return replace(model, no_graph=fault.note)
        return replace(model, no_graph=f"the export did not finish: {fault.note}")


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

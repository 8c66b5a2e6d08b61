"""What a worker is given to time, as plain data.

A row of the table is an operator's Case, an ExpressionRow or a ModelRow. Work is a row together
with what its column adds: nothing, a code, or a prepared model.
"""

import ast
from dataclasses import dataclass
from typing import Any, ClassVar

from xbench.ops.case import Case, by
from xbench.protocol.inputs import Input

Named = tuple[tuple[str, Any], ...]  # names with their values, in order


@dataclass(frozen=True, eq=False)
class ExpressionRow:
    operator: ClassVar[str] = "expr"
    backward: ClassVar[bool] = False

    lets: Named
    inputs: tuple[Input, ...]
    inputs_text: str  # the --input options, as the table shows them
    dtype: str  # empty where nothing uses it
    has_rivals: bool  # there are several columns
    check: bool  # their results must agree

    def written(self) -> dict[str, Any]:
        """Its parameters, as results hold them."""
        return _written(self.lets) | _non_empty(input=self.inputs_text, dtype=self.dtype)


@dataclass(frozen=True, eq=False)
class ModelRow:
    operator: ClassVar[str] = "model"

    axes: Named = ()  # the batch, dims and lets, by their titles in the table
    batch: int | None = None
    dims: Named = ()
    lets: Named = ()
    inputs_text: str = ""
    dtype: str = ""  # empty for the model's own
    backward: bool = False
    check: bool = False

    def written(self) -> dict[str, Any]:
        given = _non_empty(input=self.inputs_text, dtype=self.dtype)
        return _written(self.axes) | given | {"pass": "backward" if self.backward else "forward"}


def _written(axes: Named) -> dict[str, Any]:
    def written(value: Any) -> Any:
        if isinstance(value, tuple):
            return by(value)
        is_number = type(value) in (int, float) and abs(value) < float("inf")
        return value if is_number else str(value)

    return {name: written(value) for name, value in axes}


def _non_empty(**texts: str) -> dict[str, str]:
    return {name: text for name, text in texts.items() if text}


@dataclass(frozen=True)
class Code:
    text: str
    setup: str = ""


def names_in(code: str) -> set[str]:
    return {node.id for node in ast.walk(ast.parse(code)) if isinstance(node, ast.Name)}


@dataclass(frozen=True)
class PythonModel:
    """A function in a user's file, which builds a torch model."""

    name: str  # as the command line gives it
    path: str
    function: str
    requirements: tuple[str, ...] = ()  # that the file declares
    revision: ClassVar[str] = ""


@dataclass(frozen=True)
class HubModel:
    """A transformers or timm model, in a folder of the hub's cache or of the user's own."""

    name: str
    path: str  # of its config.json
    revision: str  # its commit; empty for a local folder
    requirements: tuple[str, ...]  # the packages that load it


@dataclass(frozen=True)
class OnnxModel:
    name: str
    path: str
    revision: str = ""  # of its repository, if it is from the hub
    requirements: tuple[str, ...] = ()


TorchModel = PythonModel | HubModel
NamedModel = TorchModel | OnnxModel  # what a name on the command line stands for


@dataclass(frozen=True)
class Graph:
    """An ONNX file, and what to feed it."""

    path: str
    dtypes: list[str]  # that it computes in
    inputs: list[Input]
    values_file: str = ""  # holds the inputs' values, where those are not drawn
    export_ms: float = 0
    notes: tuple[str, ...] = ()  # for every cell that runs it


@dataclass(frozen=True)
class PreparedModel:
    """One model at one row, in each form that a column needs."""

    name: str
    bytes: int = 0  # of its weights and inputs
    torch_model: TorchModel | None = None  # for torch
    weights_file: str = ""  # holds the values that every build of it takes
    graph: Graph | None = None  # for the ONNX runtimes
    no_graph: str = ""  # why there is none
    build_error: str = ""  # why it has no form at all


@dataclass(frozen=True)
class ExpressionWork:
    row: ExpressionRow
    code: Code


@dataclass(frozen=True)
class ModelWork:
    row: ModelRow
    model: PreparedModel


Row = Case | ExpressionRow | ModelRow
Work = Case | ExpressionWork | ModelWork

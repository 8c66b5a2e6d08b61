"""A column of the table: a target, with the code or the model that it runs."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from xbench.errors import UsageError
from xbench.plan.targets import MOST_TARGETS, Target, numbered
from xbench.protocol.work import Code

GRAPH_RUNTIMES = ("onnxruntime", "openvino")  # they run ONNX files, and no Python code


@dataclass(frozen=True)
class Column:
    label: str
    target: Target
    code: Code | None = None
    model: str | None = None  # its name, as the command line gives it
    revision: str = ""  # of a model from the hub

    @property
    def params(self) -> dict[str, str]:
        """What it adds to every row's parameters, as results hold it."""
        if self.code is None:
            texts = {"model": self.model, "revision": self.revision}
            return {name: text for name, text in texts.items() if text}
        if self.code.setup:
            return {"code": self.code.text, "setup": self.code.setup}
        return {"code": self.code.text}


def plain_columns(targets: list[Target]) -> list[Column]:
    """For operators, where a target needs nothing more."""
    return [Column(target.label, target) for target in targets]


def crossed(targets: list[Target], columns_of: Callable[[Target], list[Column]]) -> list[Column]:
    """Each target with each of its codes or models. A label names only what tells them apart."""
    columns = [column for target in targets for column in columns_of(target)]
    if len(columns) > MOST_TARGETS:
        raise UsageError(f"over {MOST_TARGETS} columns; give fewer targets, codes or files")

    def label(column: Column) -> str:
        if len(columns) == len(targets):
            return column.target.label
        return column.label if len(targets) == 1 else f"{column.target.label}: {column.label}"

    labels = numbered(map(label, columns))
    return [replace(column, label=text) for text, column in zip(labels, columns, strict=True)]

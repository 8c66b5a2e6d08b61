"""The operators that a model calls, in torch's terms, whatever the model's format."""

from dataclasses import dataclass
from typing import Any


@dataclass
class TensorInfo:
    shape: tuple[int, ...]
    dtype: str
    weight: bool = False
    transposed: bool = False  # its last two axes are swapped in memory
    channels_last: bool = False


@dataclass
class TorchCall:
    op: str
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    arguments: dict[str, Any]  # by their names in torch's schema. A tensor is True


@dataclass(frozen=True)
class RecordedCall:
    call: TorchCall
    module: str  # the path of the module that made the call
    ns: int


@dataclass(frozen=True)
class Recording:
    calls: list[RecordedCall]  # of one pass; only those that do work
    is_steady: bool  # every pass does the same work

"""The messages between xbench and a worker: dataclasses, sent as lines of JSON on a socket.

Each request has one type of reply, or else a Failure. One request is under way at a time, and
tensors never cross.
"""

from __future__ import annotations

import json
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field, fields, is_dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

if TYPE_CHECKING:  # they need NumPy, which a worker imports only once its threads are set
    from xbench.backends.base import Kernel
    from xbench.workloads.cases import Graph, ModelRow, TorchSource, Work
    from xbench.workloads.inputs import Input

Reply = TypeVar("Reply")


class WorkerRequest(Generic[Reply]):
    pass


@dataclass(frozen=True)
class Failure:
    status: Literal["unsupported", "wrong", "failed"]
    note: str
    trace: str | None = None  # of an error in a user's own code
    missing: str | None = None  # the module that could not be imported
    is_misuse: bool = False  # the note is an error in what the user gave


# To the worker, which imports the framework and runs no op.


@dataclass(frozen=True)
class Loaded:
    framework: str
    version: str
    python: str
    numpy: str
    honours: dict[str, dict[str, Any]]  # the backend's optional settings
    allocator: str
    sees_waiting: bool
    model_format: str | None = None  # as Backend has these two
    newest_opset: int | None = None
    files: list[str] = field(default_factory=list)  # the user's own, which the backend imports
    starts_by_exec: bool = False  # its fresh processes import the framework anew


@dataclass(frozen=True)
class Load(WorkerRequest[Loaded]):
    backend: str  # a .py file, a module, or 'module:Class'
    settings: dict[str, Any]
    backward: bool
    first_path: list[str]  # goes before the interpreter's own sys.path,
    last_path: list[str]  # and this after it
    run_folder: str  # the command's temporary files, to remove if xbench is killed
    cores: list[int]  # the worker keeps to these; the best comes first
    held_cores: list[int]  # other programs keep these busy


@dataclass(frozen=True)
class Fork(WorkerRequest[int]):
    """Start a fresh process, and reply with its id. Its socket and its log come along."""

    settings: dict[str, Any]


@dataclass(frozen=True)
class End(WorkerRequest[int]):
    """Kill a fresh process, and reply with its exit code."""

    pid: int


# To a fresh process, which serves a target's cells for one round.


@dataclass(frozen=True)
class Calibration:
    """What a cell's first process found. Later processes sample it in the same way."""

    first_call_ms: float
    run_ms: float  # a rough time, for planning
    floor_ms: float  # what the timing loop and the sync add to a run
    notes: list[str]
    piece_layers: int | None = None  # the layers in a sample, where that is less than a run
    lazy: bool = False  # it computes only the results that are synced
    checksum: int = 0  # of the outputs that were checked
    keep_process: bool = False  # it is too slow to start anew in every round
    costs_ms: dict[str, float] = field(default_factory=dict)  # of exporting, loading, compiling
    peak_bytes: int | None = None  # of loading a model and calling it


@dataclass(frozen=True)
class Start(WorkerRequest[Calibration]):
    """Make a cell ready to sample. Without a calibration, check and calibrate it first."""

    cell: int
    work: Work
    seed: int
    block: bool  # sync once for each sample, not for each run
    cache_bytes: int
    may_split: bool = True
    calibration: Calibration | None = None
    outputs_file: str = ""  # for the outputs that must agree with the baseline's


@dataclass(frozen=True)
class Samples:
    runs: int  # in each sample; pieces, where a run is split
    ms: list[float]  # each sample's median time for a whole run
    mean_ms: float  # over all their runs
    waited: float  # the share of the time for which its threads had no core
    fastest_waited: float  # the same, for the fastest sample alone
    fault_share: float  # of their time, spent on page faults
    busy_cores: float  # its CPU time over the wall time


@dataclass(frozen=True)
class Sample(WorkerRequest[Samples]):
    """Warm a started cell up, and sample it for about this long."""

    cell: int
    seconds: float
    fewest: int = 2  # samples; it takes two to tell a stall from a slow spell


@dataclass(frozen=True)
class MeasureRounding(WorkerRequest[None]):
    """Add to a started cell's saved outputs how far rounding alone can move them."""

    cell: int
    outputs_file: str


@dataclass(frozen=True)
class Profiled:
    kernels: list[Kernel]  # of a typical pass


@dataclass(frozen=True)
class TakeProfile(WorkerRequest[Profiled]):
    """Run a started cell under its backend's profiler. It is not sampled afterwards."""

    cell: int
    ms: float  # its time
    stem: str  # of the files that the profiler writes


@dataclass(frozen=True)
class Description:
    gpu: str | None
    settings: dict[str, Any]  # as they took effect


@dataclass(frozen=True)
class Describe(WorkerRequest[Description]):
    pass


@dataclass(frozen=True)
class Alternatives(WorkerRequest[list[dict[str, Any]]]):
    """The changes of settings that --best may try."""

    work: Work


@dataclass(frozen=True)
class Explanation:
    kernel: str | None
    peak_bytes: int | None


@dataclass(frozen=True)
class Explain(WorkerRequest[Explanation]):
    work: Work
    seed: int


@dataclass(frozen=True)
class TimeByEvents(WorkerRequest[float | None]):
    """A run's ms by the device's own timer, where the backend has one."""

    work: Work
    seed: int


@dataclass(frozen=True)
class MeasureLimits(WorkerRequest[dict[str, Any] | None]):
    cache_bytes: int


@dataclass(frozen=True)
class OutputShapes(WorkerRequest[list[tuple[int, ...]]]):
    """Run an ONNX file once."""

    work: Work
    seed: int


# To a fresh process of a torch worker, which prepares a user's model.


@dataclass(frozen=True)
class Built:
    bytes: int  # of its weights and inputs
    axes: list[str]  # that --dim may name
    files: list[str]  # the user's own, which building it read
    warnings: list[str]  # on what the row means
    inputs: list[Input] | None  # None if it is too large, and so was not resized
    outputs: list[tuple[int, ...]] | None = None  # their shapes, if it was called


@dataclass(frozen=True)
class Build(WorkerRequest[Built]):
    """Build the model at a row's size and dtype, for the requests that follow."""

    source: TorchSource
    row: ModelRow
    most_bytes: int
    weights_file: str = ""  # where the values that every build takes are saved
    call: bool = False  # once, to learn its outputs and what it imports only then


@dataclass(frozen=True)
class Export(WorkerRequest["Graph"]):
    stem: str  # of the files to write
    newest_opset: int | None


@dataclass(frozen=True)
class Quantise(WorkerRequest["Graph"]):
    """To a worker of ONNX Runtime: make a graph's int8 form."""

    graph: Graph
    path: str
    seed: int
    narrow_weights: bool  # to 7 bits, for a CPU whose 8-bit products can overflow


@dataclass(frozen=True)
class Recording:
    calls: list[dict[str, Any]]  # the operators that do work, as importers/work.py's Call
    modules: list[str]  # the one that made each call
    shares: list[float]  # each call's part of the time of all
    is_steady: bool  # every pass does the same work


@dataclass(frozen=True)
class Record(WorkerRequest[Recording]):
    name: str  # of the model, for an error


def encode(message: Any) -> str:
    return json.dumps(_tagged(message))


def decode(line: str | bytes) -> Any:
    return json.loads(line, object_hook=_untagged)


def _tagged(value: Any) -> Any:
    """JSON has neither dataclasses nor tuples."""
    if is_dataclass(value):
        kind = f"{type(value).__module__.removeprefix('xbench.')}:{type(value).__name__}"
        return {"$type": kind} | {x.name: _tagged(getattr(value, x.name)) for x in fields(value)}
    if isinstance(value, tuple):
        return {"$tuple": list(map(_tagged, value))}
    if isinstance(value, dict):
        return {key: _tagged(item) for key, item in value.items()}
    return list(map(_tagged, value)) if isinstance(value, list) else value


def _untagged(value: dict[str, Any]) -> Any:
    if "$type" in value:
        module, _, name = value.pop("$type").partition(":")
        return getattr(import_module(f"xbench.{module}"), name)(**value)
    return tuple(value["$tuple"]) if "$tuple" in value else value


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.descriptors: list[int] = []  # those that came with the last message
        self._partial = b""

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        line = encode(message).encode() + b"\n"
        sent = socket.send_fds(self.connection, [line], descriptors) if descriptors else 0
        if sent < len(line):
            self.connection.sendall(line[sent:])

    def receive(self) -> Any:
        """Raises EOFError once the other end is gone. It may be called again after a timeout."""
        while not self._partial.endswith(b"\n"):
            try:
                data, descriptors, _, _ = socket.recv_fds(self.connection, 1 << 16, 2)
            except ConnectionError:
                raise EOFError from None
            if not data:
                raise EOFError
            self.descriptors = descriptors or self.descriptors
            self._partial += data
        line, self._partial = self._partial, b""
        return decode(line)

"""The messages between xbench and a worker: dataclasses, sent as lines of JSON on a socket.

Each request has one type of reply, or else a Failure. One request is under way at a time, and
tensors never cross.
"""

from __future__ import annotations

import json
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, Literal, TypeVar

from xbench.ops.case import Case

Reply = TypeVar("Reply")
_TYPES: dict[str, type[Message]] = {}


class Message:
    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        _TYPES[cls.__name__] = cls


class Request(Message, Generic[Reply]):
    pass


@dataclass(frozen=True)
class Failure(Message):
    status: Literal["unsupported", "wrong", "failed"]
    note: str
    trace: str | None = None  # of an error in a user's own code
    missing: str | None = None  # the module that could not be imported


# To the worker, which imports the framework and runs no op.


@dataclass(frozen=True)
class Loaded(Message):
    framework: str
    version: str
    python: str
    numpy: str
    honours: dict[str, dict[str, Any]]  # the backend's optional settings
    allocator: str
    sees_waiting: bool
    starts_by_exec: bool = False  # its fresh processes import the framework anew


@dataclass(frozen=True)
class Load(Request[Loaded]):
    backend: str  # a .py file, a module, or 'module:Class'
    settings: dict[str, Any]
    backward: bool
    path: list[str]
    cores: list[int]  # the worker keeps to these; the best comes first
    held_cores: list[int]  # other programs keep these busy


@dataclass(frozen=True)
class Fork(Request[int]):
    """Start a fresh process, and reply with its id. Its socket and its log come along."""

    settings: dict[str, Any]


@dataclass(frozen=True)
class End(Request[int]):
    """Kill a fresh process, and reply with its exit code."""

    pid: int


# To a fresh process, which serves a target's cells for one round.


@dataclass(frozen=True)
class Calibration(Message):
    """What a cell's first process found. Later processes sample it in the same way."""

    first_call_ms: float
    run_ms: float  # a rough time, for planning
    floor_ms: float  # what the timing loop and the sync add to a run
    notes: list[str]
    piece_layers: int | None = None  # the layers in a sample, where that is less than a run
    lazy: bool = False  # it computes only the results that are synced
    checksum: int = 0  # of the outputs that were checked
    changed: list[str] = field(default_factory=list)  # the inputs that a run changes
    keep_process: bool = False  # it is too slow to start anew in every round
    costs_ms: dict[str, float] = field(default_factory=dict)  # of exporting, loading, compiling


@dataclass(frozen=True)
class Start(Request[Calibration]):
    """Make a cell ready to sample. Without a calibration, check and calibrate it first."""

    cell: int
    case: Case
    seed: int
    block: bool  # sync once for each sample, not for each run
    cache_bytes: int
    may_split: bool = True
    calibration: Calibration | None = None
    outputs: str = ""  # a file for the outputs that must agree with the baseline's


@dataclass(frozen=True)
class Samples(Message):
    runs: int  # in each sample; pieces, where a run is split
    ms: list[float]  # each sample's median time for a whole run
    mean_ms: float  # over all their runs
    waited: float  # the share of the time for which its threads had no core
    fastest_waited: float  # the same, for the fastest sample alone
    fault_share: float  # of their time, spent on page faults
    busy_cores: float  # its CPU time over the wall time


@dataclass(frozen=True)
class Sample(Request[Samples]):
    """Warm a started cell up, and sample it for about this long."""

    cell: int
    seconds: float
    fewest: int = 2  # samples; it takes two to tell a stall from a slow spell


@dataclass(frozen=True)
class Description(Message):
    gpu: str | None
    settings: dict[str, Any]  # as they took effect


@dataclass(frozen=True)
class Describe(Request[Description]):
    pass


@dataclass(frozen=True)
class Alternatives(Request[list[dict[str, Any]]]):
    """The changes of settings that --best may try."""

    case: Case


@dataclass(frozen=True)
class Explanation(Message):
    kernel: str | None
    peak_bytes: int | None


@dataclass(frozen=True)
class Explain(Request[Explanation]):
    case: Case
    seed: int


@dataclass(frozen=True)
class TimeByEvents(Request[float | None]):
    """A run's ms by the device's own timer, where the backend has one."""

    case: Case
    seed: int


@dataclass(frozen=True)
class MeasureLimits(Request[dict[str, Any] | None]):
    cache_bytes: int


def _encoded(value: Message | Case) -> dict[str, Any]:
    fields = value.to_json() if isinstance(value, Case) else vars(value)
    return {"$type": type(value).__name__, **fields}


def _decoded(fields: dict[str, Any]) -> Any:
    name = fields.pop("$type", None)
    if name is None:
        return fields
    return Case.from_json(fields) if name == "Case" else _TYPES[name](**fields)


class Channel:
    def __init__(self, connection: socket.socket) -> None:
        self.connection = connection
        self.descriptors: list[int] = []  # those that came with the last message
        self._partial = b""

    def send(self, message: object, descriptors: Sequence[int] = ()) -> None:
        line = json.dumps(message, default=_encoded).encode() + b"\n"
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
        return json.loads(line, object_hook=_decoded)

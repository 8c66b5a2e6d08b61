"""The messages between xbench and a worker.

Each request has one type of reply, or else a Failure. One request is under way at a time, and
tensors never cross.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, Literal, TypeVar

from xbench.protocol.calls import Recording

if TYPE_CHECKING:  # they need NumPy, which a worker imports only once its threads are set
    from xbench.backends.base import Kernel
    from xbench.protocol.inputs import Input
    from xbench.protocol.work import Graph, ModelRow, TorchModel, Work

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
    sees_waiting: bool  # the system tells how long a thread waits for a core
    model_format: str | None = None  # of the whole models that it runs: "torch" or "onnx"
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
    code_changed: float = 0  # when any module that it had imported was last written or installed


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
class DeviceLimits:
    gflops: dict[str, float]  # by dtype
    memory_gbps: float
    cache_gbps: float | None
    cache_bytes: int


@dataclass(frozen=True)
class MeasureLimits(WorkerRequest[DeviceLimits | None]):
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

    torch_model: TorchModel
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
class RecordCalls(WorkerRequest[Recording]):
    name: str  # of the model, for an error

"""What a results file holds. docs/results.md describes each field.

Saved files must open in every later release: add fields with defaults, and change none. Where a
default is wrong for the files already saved, raise REVISION and fill the field in upgrade.py.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain, groupby, repeat
from math import isfinite
from statistics import median
from typing import Annotated, Any, Literal, NamedTuple

from msgspec import Meta, Struct, field
from msgspec.structs import replace

FORMAT = "xbench-results"
VERSION = 1  # a release refuses files of a later version
REVISION = 1  # a release upgrades files of an earlier revision

Value = int | float | str | bool
Positive = Annotated[float, Meta(gt=0, lt=1e200)]
Count = Annotated[int, Meta(ge=1)]
Status = Literal["ok", "unsupported", "wrong", "failed", "timeout"]
Verdict = Literal["baseline", "faster", "slower", "same", "unclear"]
Estimator = Literal["median", "full-speed-median", "fastest"]
# What a note is about: why there is no time, what was computed, the time, or the ratio.
NoteKind = Literal["status", "work", "time", "ratio"]


# A case's key, and how many earlier cases have that key too, as joined lists can share a case.
CaseId = tuple[tuple[object, ...], int]
CellId = tuple[CaseId, str]  # with its target's label


class Note(NamedTuple):
    kind: NoteKind
    text: str


class Interval(Struct, frozen=True):
    """An estimate, and where a second run's should land."""

    value: Positive
    low: Positive
    high: Positive

    @property
    def spread(self) -> float:
        """The farther end's distance from the value, as a share of the smaller of the two."""
        return max(self.high / self.value, self.value / self.low) - 1

    def inverse(self) -> Interval:
        return Interval(1 / self.value, 1 / self.high, 1 / self.low)


class Round(Struct, omit_defaults=True):
    """One cell's samples from one fresh process."""

    runs: Count  # in each sample
    ms: list[Positive]  # each sample's time for one run
    dropped: list[int] = []  # positions of the samples that were set aside
    median_ms: Positive | None = None  # its time, where that is not its fastest sample

    def kept(self) -> list[float]:
        return [ms for position, ms in enumerate(self.ms) if position not in self.dropped]


class Call(NamedTuple):
    """One operator that a module itself calls."""

    module: str  # its path; the whole model's is empty
    operator: str  # with the number of the call, such as "aten::relu#2"


class PlacedKernel(Struct, omit_defaults=True):
    name: str
    ms: Annotated[float, Meta(ge=0, lt=1e200)]  # under the profiler
    calls: list[Call] = []  # that it computes, the main one first
    kind: Literal["work", "layout", "overhead"] = "work"


class Profile(Struct, omit_defaults=True):
    kernels: list[PlacedKernel] = []  # of one pass, in order
    missing: str = ""  # why there are none


class Cell(Struct, omit_defaults=True):
    target: str
    status: Status
    time_ms: Interval | None = None
    ratio: Interval | None = None
    verdict: Verdict | None = None
    notes: list[str] = []
    note_kinds: list[NoteKind] = []  # one for each note
    first_call_ms: float | None = None
    best: dict[str, Value] | None = None
    kernel: str | None = None
    peak_bytes: int | None = None
    rounds: list[Round] = []
    piece_layers: int | None = None  # the layers in a sample, where that was less than a run
    mean_ms: Positive | None = None  # of all undisturbed runs
    stalls: bool = False  # some of its own calls are far slower than the others
    fault_share: float = 0.0  # of its time, spent on page faults
    disturbed: bool = False  # other programs took a part of every sample
    costs_ms: dict[str, float] = {}  # paid once for a model: its export, load and compile
    profile: Profile | None = None

    def __post_init__(self) -> None:
        if (self.status == "ok") != (self.time_ms is not None):
            raise ValueError("a cell has a time if, and only if, its status is ok")

    @property
    def samples(self) -> int:
        return sum(len(round_.kept()) for round_ in self.rounds)

    @property
    def typical_ms(self) -> float | None:
        """The median of all samples, slow spells included."""
        every = [ms for round_ in self.rounds for ms in round_.ms]
        return median(every) if every else None

    @property
    def over_fastest(self) -> float:
        """Its time over its fastest sample."""
        fastest = min((ms for round_ in self.rounds for ms in round_.ms), default=None)
        return self.time_ms.value / fastest if self.time_ms and fastest else 1.0

    def all_notes(self) -> list[Note]:
        kinds: Iterator[NoteKind] = chain(self.note_kinds, repeat("time"))
        return list(map(Note, kinds, self.notes))

    def with_notes(self, notes: Iterable[Note]) -> Cell:
        unique = dict.fromkeys(notes)
        return replace(self, notes=[x.text for x in unique], note_kinds=[x.kind for x in unique])

    def with_note(self, kind: NoteKind, text: str) -> Cell:
        return self.with_notes([*self.all_notes(), Note(kind, text)])

    def without_ratio(self) -> Cell:
        notes = [note for note in self.all_notes() if note.kind != "ratio"]
        return replace(self, ratio=None, verdict=None).with_notes(notes)

    @property
    def ratio_notes(self) -> list[str]:
        return [note.text for note in self.all_notes() if note.kind == "ratio"]

    @property
    def time_notes(self) -> list[str]:
        return [note.text for note in self.all_notes() if note.kind != "ratio"]


def with_pass(params: dict[str, Value]) -> dict[str, Value]:
    """A case that records no pass is a forward one."""
    return params | {"pass": params.get("pass", "forward")}


def case_key(operator: str, params: dict[str, Value]) -> tuple[object, ...]:
    """By repr, as 1, 1.0 and True are equal in Python and are different cases."""
    return (operator, *sorted((name, repr(value)) for name, value in with_pass(params).items()))


class Display(Struct, omit_defaults=True):
    """How to write a case, so that reports need to know no operator or parameter."""

    family: str  # the operators that a summary puts together, such as "convolution"
    name: str  # what a layer is, such as "dwconv" or "gelu"
    shape: str  # in brief, such as "64@56 k7 s2"
    beside: list[str] = []  # parameters that `shape` leaves out, and that may tell layers apart
    neutral: dict[str, Value] = {}  # values that go without saying; "= dtype" is that one's value
    bare: list[str] = []  # parameters whose value is written without their name
    binary: list[str] = []  # counts that are written as 64K or 1M
    naming: list[str] = []  # parameters that are part of a benchmark's name in any sweep
    layout_matters: bool = False  # another layout is often several times as fast
    unit: str = ""  # what a time covers, where that is not a count of layers
    check: Literal["reference", "baseline", "none"] = "reference"  # what outputs were held against
    has_weights: bool | None = None


class Result(Struct, omit_defaults=True):
    """One case. Work and bytes are those of a whole run."""

    group: int
    operator: str
    params: dict[str, Value]
    cells: list[Cell]
    implied: dict[str, str] = {}
    flops: int = 0
    useful_flops: int = 0
    bytes: int = 0
    bandwidth_bound: bool = False
    reference_ms: Interval | None = None
    parallel_reference_ms: Interval | None = None
    estimator: Estimator | None = None  # for each case, as a joined file may hold several
    slow_share: float = 0.0  # only older files have this; see upgrade.py
    saw_full_speed: bool = True
    host_slowness: Positive = 1.0  # its window's times, over the same cells' best of late
    display: Display = field(default_factory=lambda: Display("", "", ""))

    def __post_init__(self) -> None:
        for name, value in self.params.items():
            if isinstance(value, float) and not isfinite(value):  # JSON has no such number
                self.params[name] = repr(value)

    @property
    def depth(self) -> int:
        """The layers in one run."""
        depth = self.params.get("depth", 1)
        return depth if isinstance(depth, int) and depth > 0 else 1

    @property
    def dtype(self) -> str:
        return str(self.params.get("dtype", ""))

    @property
    def key(self) -> tuple[Any, ...]:
        return case_key(self.operator, self.params)

    def cell(self, target: str) -> Cell | None:
        return next((cell for cell in self.cells if cell.target == target), None)


class Machine(Struct):
    cpu: str
    cores: int
    os: str
    gpus: list[str] = []

    @property
    def hardware(self) -> tuple[Any, ...]:
        return (self.cpu, self.cores, *self.gpus)


class Limits(Struct):
    gflops: dict[str, Positive]
    memory_gbps: Positive
    cache_gbps: Positive | None
    cache_bytes: int


class RecordedTarget(Struct, omit_defaults=True):
    label: str
    backend: str
    framework: str
    version: str
    python: str
    numpy: str
    settings: dict[str, Value]
    env: dict[str, str] = {}
    gpu: str | None = None
    file_digest: str | None = None  # of a backend given as a .py file, and of a model
    limits: Limits | None = None
    held_cores: int = 0  # cores that other programs held, by which the default threads were cut
    machine: Machine | None = None  # where files from several machines were joined
    params: dict[str, str] = {}  # what its column adds to every case, such as the code or the model
    packages: dict[str, str] = {}  # the version of each that --with added
    name: str = ""  # the target's own label, if its column has another

    @property
    def own_label(self) -> str:
        return self.name or self.label

    @property
    def allocator(self) -> Value:
        return self.settings.get("allocator", "settled")

    def hardware(self, machine: Machine) -> str:
        """The name of the CPU or GPU that it ran on, given its document's machine."""
        own = self.machine or machine
        if self.gpu is None:
            return own.cpu
        return own.gpus[0] if self.gpu == "CUDA" and len(set(own.gpus)) == 1 else self.gpu


class Measurement(NamedTuple):
    """A cell, with its case and its target."""

    result: Result
    cell: Cell
    target: RecordedTarget


class Layer(Struct):
    name: str
    count: Count
    group: int
    variant: str = ""
    listing: str = ""  # the name of its Listing
    swept: dict[str, Value] = {}  # its values of the swept options, which `variant` puts in words


class Listing(Struct, omit_defaults=True):
    """A layer list or a model, and how much of it the layers cover."""

    name: str  # unique in a document
    left_out: dict[str, Count] = {}  # how many layers of each type xbench cannot time
    covered: float | None = None  # the listed layers' share of all operators' measured time
    model_ms: Positive | None = None  # one whole, warm forward pass in eager torch
    notes: list[str] = []  # sentences to show with its total
    is_model: bool = False  # read from a .py or an .onnx, which can also be timed whole
    model_target: str = ""  # the target whose interpreter and threads made that pass, if any
    variant_ms: dict[str, Positive] = {}  # model_ms for each Layer.variant, if --batch is swept
    heavy_left_out: list[str] = []  # keys of left_out whose work may be too much to ignore


class Method(Struct):
    sync: str = "run"
    precision: float = 0.01
    max_time: float | None = None
    seed: int = 0
    versus: str | None = None
    best: bool = False
    explain: bool = False
    profile: bool = False


class Document(Struct, kw_only=True):
    format: str = FORMAT
    version: int = VERSION
    complete: bool = False
    revision: int = REVISION
    xbench: str
    command: list[str]
    started: str
    machine: Machine
    method: Method = field(default_factory=Method)
    plan: str  # a digest of every case of the command, whatever the shard
    shard: tuple[int, int] = (1, 1)
    planned: int  # groups in this shard
    targets: list[RecordedTarget]
    left_out: dict[str, str] = {}  # default targets that could not run, with the reason
    layers: list[Layer] = []
    listings: list[Listing] = []
    skipped: list[str] = []
    notes: list[str] = []
    conclusion: list[str] = []  # sentences that answer the command, as --bisect gives
    parts: dict[str, Document] = {}  # where files stand side by side: each by its short name
    cases: list[Result] = []

    def __post_init__(self) -> None:
        labels = {target.label for target in self.targets}
        if not labels or any(cell.target not in labels for _, cell in self.cells()):
            raise ValueError("a cell names a target that is not listed")

    def cells(self) -> Iterator[tuple[Result, Cell]]:
        """In the sweep's order, which a resumed file's cases need not be in."""
        for result in chain.from_iterable(self.groups().values()):
            for cell in result.cells:
                yield result, cell

    @property
    def is_profiled(self) -> bool:
        """Where files were joined, any one of them may have profiles."""
        return self.method.profile or any(cell.profile for _, cell in self.cells())

    def groups(self) -> dict[int, list[Result]]:
        ordered = sorted(self.cases, key=lambda result: result.group)
        return {number: list(group) for number, group in groupby(ordered, lambda r: r.group)}

    def cases_by_id(self) -> dict[CaseId, Result]:
        by_id: dict[CaseId, Result] = {}
        seen: Counter[object] = Counter()
        for result in chain.from_iterable(self.groups().values()):
            key = result.key
            by_id[key, seen[key]] = result
            seen[key] += 1
        return by_id

    def measurements(self) -> dict[CellId, Measurement]:
        targets = {target.label: target for target in self.targets}
        return {
            (case, cell.target): Measurement(result, cell, targets[cell.target])
            for case, result in self.cases_by_id().items()
            for cell in result.cells
        }

    def relabelled(self, labels: dict[str, str]) -> Document:
        """With new labels for some columns. Their targets keep their own."""

        def cells(result: Result) -> list[Cell]:
            return [replace(c, target=labels.get(c.target, c.target)) for c in result.cells]

        return replace(
            self,
            targets=[
                replace(t, label=labels[t.label], name=t.own_label) if t.label in labels else t
                for t in self.targets
            ],
            cases=[replace(result, cells=cells(result)) for result in self.cases],
            parts={name: part.relabelled(labels) for name, part in self.parts.items()},
        )

    def without_failures(self) -> Document:
        """Without the groups in which a cell failed, timed out or was disturbed, for --resume."""
        again = {
            result.group
            for result, cell in self.cells()
            if cell.disturbed or cell.status in ("failed", "timeout")
        }
        kept = [result for result in self.cases if result.group not in again]
        return replace(self, cases=kept, complete=self.complete and not again)

"""What an adapter provides. It says how to compute one layer; the worker does all timing."""

import re
import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict, dataclass
from math import isfinite
from typing import Any, ClassVar, Literal

from xbench.backends.settings import SETTINGS, UNIVERSAL, Setting
from xbench.backends.settings import Settings as Settings
from xbench.ops import operator
from xbench.ops.case import Case, Spec
from xbench.ops.values import Array

Tensor = Any  # whatever the framework calls one
Layer = Callable[..., Tensor]


class Unsupported(Exception):
    """The framework cannot do exactly this work. The message is the cell's footnote."""


@dataclass(frozen=True)
class Kernel:
    """One step of a profiled pass. It may name a torch module, or nodes of the ONNX file."""

    name: str
    ms: float
    module: str | None = None  # its path in named_modules()
    nodes: tuple[str, ...] = ()  # by their own names, or by those of their outputs
    kind: Literal["work", "layout", "overhead"] = "work"

    def __post_init__(self) -> None:
        if not all(isinstance(x, str) for x in (self.name, self.module or "", *self.nodes)):
            raise TypeError(f"{self} needs text for its name, module and nodes")
        if self.kind not in ("work", "layout", "overhead") or not isfinite(self.ms):
            raise ValueError(f"{self} needs a finite time, and a kind that exists")


@dataclass(frozen=True)
class Profiling:
    """What `Backend.profile` is asked to do."""

    load: Callable[[], Callable[[], Any]]  # returns a function that makes one pass
    passes: int
    stem: str  # files whose paths start with this are for --keep
    restore: Callable[[], None]  # puts back what a pass changes, so call it before each
    modules: dict[str, Any]  # a torch model's named_modules()


def _has_image(case: Case) -> bool:
    return operator(case.operator).result(case).image


class Backend(ABC):
    """One instance serves one cell. Several with equal settings may share a process.

    An operator is a method with the operator's name. It takes the case and returns a function
    of the operands, which computes one layer. It never sees the data, so nothing can be folded.
    """

    framework: ClassVar[str]
    version: ClassVar[str]
    # Its optional settings: a built-in one by name, or a declaration. Any other is refused.
    honours: ClassVar[tuple[str | Setting, ...]] = ()
    default_weights: ClassVar[str] = "input"  # an inference runtime is deployed with "constant"
    default_compile: ClassVar[bool] = False
    devices: ClassVar[tuple[str, ...]] = ("cpu", "cuda")  # the kinds that it may be asked for
    nhwc_ranks: ClassVar[tuple[int, ...]] = (4, 5)
    tensor_type: ClassVar[type | None] = None  # of its tensors, if `upload` gives only one kind
    newest_opset: ClassVar[int | None] = None  # if `onnx_model` cannot load later ones
    missing_dtypes: ClassVar[dict[str, str]] = {}  # each with the reason that a footnote gives
    # The errors with which the framework declines a case: a pattern, and the footnote.
    refusals: ClassVar[dict[str, str]] = {}
    # The name prefix of the framework's own compute thread, if it does not compute in the caller's.
    lead_thread: str | None = None
    # False if it has more spinning threads than thread affinity can keep on separate cores.
    placeable = True
    # True spares it the probes whose logits are all far below 0.
    softmax_starts_at_zero: ClassVar[bool] = False
    # True if each call waits for an accelerator, so that a run has more than its one sync.
    waits_in_call = False
    # Why the last case's values may drift, if the adapter knows. The check guesses no cause.
    inexact: str | None = None

    def __init__(self, settings: Settings) -> None:
        defaults = {name: setting["default"] for name, setting in self.declared().items()}
        values = defaults | vars(settings)
        if values["weights"] == "auto":
            values["weights"] = self.default_weights
        if values["compile"] is None:
            values["compile"] = self.default_compile
        self.settings = Settings(**values)
        self.nhwc = settings.layout == "nhwc"
        self.notes: list[str] = []
        self._case: Case | None = None  # the last one built, which uploads and downloads are for

    # Settings, the process and the device

    @classmethod
    def declared(cls) -> dict[str, dict[str, Any]]:
        """Its optional settings, as the xbench process receives them."""
        declared = {}
        for entry in cls.honours:
            setting = SETTINGS.get(entry) if isinstance(entry, str) else entry
            if setting is None:
                continue
            reserved = setting.name in ("gpu", "label", "python")
            if reserved or SETTINGS.get(setting.name, setting) != setting:
                raise ValueError(f"xbench has a setting '{setting.name}'; give yours another name")
            declared[setting.name] = asdict(setting)
        return declared

    def recorded(self) -> dict[str, Any]:
        """Every setting that it has, as it is in effect."""
        values = vars(self.settings) | self.in_effect()
        return {name: values[name] for name in [*UNIVERSAL, *self.declared()]}

    def in_effect(self) -> dict[str, Any]:
        """The settings that the framework can read back."""
        return {}

    def apply_settings(self) -> None:  # noqa: B027
        """Set the framework's process-wide switches again, as a user's file has changed them."""

    @classmethod  # noqa: B027
    def preload(cls, settings: Settings, backward: bool) -> None:
        """Import, once, what every fresh process would. No op may run here: it is then forked."""

    def gpu_name(self) -> str:
        """The card's name. Raises Unsupported, with the reason, if it cannot be used."""
        raise Unsupported("this backend has no CUDA support")

    def rest(self) -> None:  # noqa: B027
        """Return once this instance's own threads are idle: another's turn follows."""

    def keep_tuning(self) -> None:  # noqa: B027
        """Save tuned algorithms in the folder XBENCH_SCRATCH: this process will be killed."""

    # Tensors

    @abstractmethod
    def upload(self, array: Array, spec: Spec) -> Tensor:
        """A copy on the device, in the spec's dtype and the target's layout."""

    @abstractmethod
    def download(self, tensor: Tensor, spec: Spec) -> Array:
        """The values in NCHW order, with bfloat16 widened to float32."""

    @abstractmethod
    def dtype(self, tensor: Tensor) -> str: ...

    @abstractmethod
    def sync(self, result: Tensor) -> None:
        """Return once the device has finished all its work, of which `result` is the last."""

    def overwrite(self, tensor: Tensor, array: Array, spec: Spec) -> bool:
        """Put new values in an uploaded tensor's memory, unnoticed by the framework, if it can be.

        A kernel that remembers its result then gives a stale one.
        """
        return False

    def consumed(self, tensor: Tensor) -> bool:
        """Whether an in-place op took over this tensor's memory, leaving it unreadable."""
        return False

    def device_of(self, tensor: Tensor) -> str | None:
        """As --device writes it, if the framework can tell."""
        return None

    def require(self, *dtypes: str) -> None:
        """Raise Unsupported if the framework lacks one of these, or would quietly change it."""
        for dtype, reason in self.missing_dtypes.items():
            if dtype in dtypes:
                raise Unsupported(reason)

    # Operators

    def build(self, case: Case) -> Layer:
        """One layer of the case, with its backward pass if it has one."""
        self.require(*case.dtypes)
        layer = self.forward(case)
        if not case.backward:
            return layer
        operands = operator(case.operator).forward_operands(case)
        count = sum(spec.differentiable for spec in operands)
        if count == len(operands):
            return self.differentiate(layer)
        self.differentiate(layer)  # so that a backend without gradients declines now

        def step(*tensors: Tensor) -> Tensor:
            *fixed, upstream = tensors[count:]
            return self.differentiate(lambda *free: layer(*free, *fixed))(
                *tensors[:count], upstream
            )

        return step

    def forward(self, case: Case) -> Layer:
        if not hasattr(self, case.operator):
            raise Unsupported(f"this backend has no {case.operator}")
        self._case = case
        if self.nhwc:
            self._check_layout(case)
        layer: Layer = getattr(self, case.operator)(case)
        return layer

    def _check_layout(self, case: Case) -> None:
        if not _has_image(case):
            self.notes.append("no operand is an image, so layout=nhwc changes nothing")
            return
        definition = operator(case.operator)
        specs = [*definition.operands(case), definition.result(case)]
        ranks = {len(spec.shape) for spec in specs if spec.image or not spec.weight}
        if len(ranks) > 1 or not ranks <= set(self.nhwc_ranks):
            axes = " or ".join(map(str, self.nhwc_ranks))
            raise Unsupported(f"layout=nhwc needs operands that all have {axes} axes")

    def dwconv(self, case: Case) -> Layer:
        return self.conv2d(case)

    def conv2d(self, case: Case) -> Layer:
        raise Unsupported(f"this backend has no {case.operator}")

    def differentiate(self, layer: Layer) -> Layer:
        """A function of the operands and an upstream gradient: the output, then each gradient."""
        raise Unsupported(f"{self.framework} has no backward pass")

    def composed(self, how: str) -> None:
        """Mark the cell as made of several native calls."""
        self.notes.append(f"composed from {how}")

    def refusal(self, error: Exception) -> str | None:
        """The reason, if the error is the framework declining a case rather than failing."""
        for pattern, reason in self.refusals.items():
            if match := re.search(pattern, f"{type(error).__name__}: {error}"):
                return reason.format(match[0][:200])
        return None

    # Expressions and models

    def names(self, dtype: str) -> dict[str, Any]:
        """What an expression sees: `xp` for the array module, and the framework's usual names."""
        module = sys.modules.get(self.framework)
        return {"xp": module, self.framework: module} if module else {}

    def prepare(self, seed: int, dtypes: list[str]) -> None:  # noqa: B027
        """Before an expression's inputs and set-up: seed the framework's own generator."""

    def on_device(self) -> AbstractContextManager[object]:
        """An expression's set-up runs within this, which puts new tensors on the device."""
        return nullcontext()

    def record_gradients(self, wanted: bool) -> None:  # noqa: B027
        """Switch autograd for the whole process, if the framework records unasked."""

    def expression(self, run: Callable[[], Any], scope: dict[str, Any]) -> Callable[[], Any]:
        """The code as the framework's users would run it. It reads its names from `scope`."""
        if self.settings.compile:
            raise Unsupported("this backend cannot compile an expression")
        return run

    @classmethod
    def model_format(cls) -> str | None:
        """The kind of whole model that this very class runs. An inherited method would time the
        stock framework under the name of a user's kernel.
        """
        if "torch_model" in vars(cls):
            return "torch"
        return "onnx" if "onnx_model" in vars(cls) else None

    def torch_model(self, model: Callable[..., Any]) -> Callable[..., Any]:
        """A whole torch model, as this target calls it. A class defines this or `onnx_model`."""
        raise NotImplementedError

    def onnx_model(
        self, path: str, inputs: dict[str, Array], held: list[str], dtype: str
    ) -> Callable[[], Any]:
        """One inference, which returns the outputs. `held` has the dtypes that the file computes
        in, and `dtype` is that of --dtype, if any.
        """
        raise NotImplementedError

    def after_first_call(self) -> None:  # noqa: B027
        """Add the notes that only a call of an expression or a model can bring."""

    def rounds_to(self) -> list[str]:
        """The dtypes whose rounding its settings let into float32 work."""
        return ["float16"] if self.in_effect().get("tf32") else []  # they have the same digits

    # --profile, --best, --explain and doctor

    def profile(self, task: Profiling) -> Iterable[list[Kernel]]:
        """The kernels of each pass of a model or an expression, in the order in which they ran."""
        raise Unsupported("this backend has no profiler")

    def alternatives(self, case: Case) -> list[dict[str, Any]]:
        """Changes of settings that keep the result the same, for --best to race."""
        return [{"layout": "nhwc"}] if "layout" in self.honours and _has_image(case) else []

    def kernel(self, case: Case, run: Callable[[], Tensor], operands: list[Tensor]) -> str | None:
        """The name of the kernel that `run` uses, if the framework can tell."""
        return None

    def gpu_peak_bytes(self, run: Callable[[], Tensor]) -> int | None:
        """The most device memory in use during one more call, if the framework can tell."""
        return None

    def event_ms(self, run: Callable[[], Tensor]) -> float | None:
        """One call's time by the device's own timer, if it has one."""
        return None

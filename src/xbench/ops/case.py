"""A case, and the declarations that it is made from."""

from __future__ import annotations

from dataclasses import dataclass, field
from math import prod
from typing import Any, Literal

from xbench.ops.dtypes import DTYPES, ITEM_BYTES


class Impossible(ValueError):
    """These values describe no computation, such as a kernel larger than the padded input."""


@dataclass(frozen=True)
class Param:
    """One parameter. Its flag, suite key and table column all follow from this.

    A name means the same in every operator.
    """

    name: str
    # A size is one length for every spatial axis, or one for each; a shape is taken as written.
    kind: Literal["count", "size", "shape", "word", "dtype", "switch"]
    default: str | None
    help: str
    words: tuple[str, ...] = ()
    minimum: int = 1
    cuda_default: str | None = None
    # The written value that asks for nothing special, such as stride 1, and that a heading leaves
    # out. "= dtype" means equal to that parameter.
    neutral: int | str | None = None
    short: str | None = None  # its part of a layer's brief shape: " k{}" in "64@56 k7"

    def written(self, value: Any) -> Any:
        """The value as results hold it: a square size is 7, any other '51x5'."""
        if not isinstance(value, tuple):
            return value
        is_square = self.kind == "size" and len(set(value)) == 1
        return value[0] if is_square or len(value) == 1 else by(value)


DTYPE = Param("dtype", "dtype", "float32", "Element type.", DTYPES)
DEPTH = Param("depth", "count", "1", "Layers in one run.")
PASS = Param(
    "pass",
    "word",
    "forward",
    "backward is the forward plus the gradients of the operands.",
    ("forward", "backward"),
)
BATCH = Param("batch", "count", "1", "Images in the input.", cuda_default="64")


@dataclass(frozen=True)
class Case:
    """An operator with every parameter resolved. Read a parameter as `case.kernel`."""

    operator: str
    params: dict[str, Any]
    # Parameters that followed from others, with the word for the rule: padding "same".
    implied: dict[str, str] = field(default_factory=dict, compare=False)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["params"][name]
        except KeyError:
            raise AttributeError(name) from None

    def __hash__(self) -> int:
        return hash((self.operator, *self.params.values()))

    @property
    def backward(self) -> bool:
        return self.params.get("pass") == "backward"

    @property
    def dtypes(self) -> set[str]:
        """Its dtype, and that of an elementwise op's second operand or a cast's result."""
        return {self.dtype, self.params.get("other_dtype", self.dtype)}


@dataclass(frozen=True)
class Spec:
    """One operand or output. Images are NCHW and weights OIHW, whatever the target's layout."""

    name: str
    shape: tuple[int, ...]
    dtype: str
    # A host operand is a NumPy array. An index may have any integer type of 32 bits or more.
    role: Literal["data", "weight", "bias", "host", "index"] = "data"
    groups: int = 1
    image: bool = False  # its axes are NC... or OI..., so a target's layout applies to it
    differentiable: bool = True  # an operator lists its differentiable operands first

    @property
    def weight(self) -> bool:
        """Whether a deployed model holds it as a constant."""
        return self.role in ("weight", "bias")

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def bytes(self) -> int:
        return self.size * ITEM_BYTES[self.dtype]


def flag(name: str) -> str:
    """A parameter or an option as the command line spells it."""
    return "--" + name.replace("_", "-")


def by(lengths: tuple[int, ...]) -> str:
    """A shape as the command line spells it: '8x512'."""
    return "x".join(map(str, lengths))


def in_units(count: int) -> str:
    for unit, size in (("M", 1 << 20), ("K", 1 << 10)):
        if count % size == 0:
            return f"{count // size}{unit}"
    return str(count)


def per_axis(name: str, size: tuple[int, ...], dims: int) -> tuple[int, ...]:
    if len(size) not in (1, dims):
        raise Impossible(f"{flag(name)} {by(size)} has {len(size)} axes; give 1 or {dims}")
    return size * (dims // len(size))

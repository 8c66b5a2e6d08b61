"""A sweep is an operator with a list of values for some of its parameters."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import product
from math import prod
from typing import Any

from xbench.errors import UsageError
from xbench.ops import OPERATORS, operator
from xbench.ops.case import PASS, Impossible, Param, flag
from xbench.plan import syntax
from xbench.plan.options import naming
from xbench.results.document import Listing

Shape = tuple[int, ...]
Values = dict[str, Any]  # one value for each parameter, by its name


@dataclass
class ListedLayer:
    """What a layer list says of a sweep, beyond its shapes."""

    name: str
    count: int
    place: str  # file and line, for a message
    listing: str = ""  # the name of its list


@dataclass
class Sweep:
    operator: str
    given: dict[str, list[Any]]
    layer: ListedLayer | None = None
    tags: tuple[str, ...] = ()
    # The value of each swept option that is already part of its sizes, as a model's --batch is.
    variant: Values = field(default_factory=dict)
    original: Sweep | None = None  # as its source wrote it, before the command line's overrides
    overrides: tuple[str, ...] = ()  # the parameters that differ from the original

    def overridden(self, given: Mapping[str, list[Any]]) -> Sweep:
        if not given:
            return self
        return replace(
            self,
            given={**self.given, **given},
            original=self.original or self,
            overrides=(*self.overrides, *given),
        )

    def axes(self, *, cuda: bool) -> dict[str, list[Any]]:
        """Every parameter's values: those given, else the default."""
        definition = operator(self.operator)
        try:
            unused = definition.unused(set(self.given))
        except Impossible as error:
            raise UsageError(f"{self.prefix}{error}") from None
        axes = {}
        for param in definition.params:
            if param.name in unused:
                continue
            text = param.cuda_default if cuda and param.cuda_default else param.default
            values = self.given.get(param.name) or syntax.parse(param, text or "")
            if param.name in definition.optional and values == syntax.parse(param, text or ""):
                continue
            axes[param.name] = values
        return axes

    def size(self, *, cuda: bool) -> int:
        return prod(map(len, self.axes(cuda=cuda).values()))

    def combinations(self, *, cuda: bool) -> Iterator[Values]:
        axes = self.axes(cuda=cuda)
        return (dict(zip(axes, chosen, strict=True)) for chosen in product(*axes.values()))

    @property
    def prefix(self) -> str:
        """How an error about it begins."""
        return f"{self.layer.place}: " if self.layer else ""


@dataclass
class Source:
    """One SOURCE of `xbench run`: a suite, a layer list or a model, as sweeps."""

    sweeps: list[Sweep]
    listing: Listing | None = None  # a suite has none
    notices: list[str] = field(default_factory=list)
    description: str = ""  # of a suite
    options: dict[str, str] = field(default_factory=dict)  # a suite's timing options
    free_axes: list[str] = field(default_factory=list)  # the names that a model gives --dim


@cache
def params_of(name: str) -> dict[str, Param]:
    return {param.name: param for param in operator(name).params}


@cache
def every_param() -> dict[str, Param]:
    """Each name that some operator has, with the first declaration of it.

    Operators share only a name's spelling, and whether it is a switch. Read a value, or a
    column's title, with the declaration of the operator that it is for.
    """
    params: dict[str, Param] = {}
    for name in OPERATORS:
        params |= {key: param for key, param in params_of(name).items() if key not in params}
    return params


def parse_given(name: str, texts: Mapping[str, str], place: str = "") -> dict[str, list[Any]]:
    """The values of those texts that are the operator's parameters."""
    params = params_of(name)
    given = {}
    for key, text in texts.items():
        with naming(f"{place}, key '{key}' =" if place else flag(key), text):
            if key in params:
                given[key] = syntax.parse(params[key], text)
            elif key == PASS.name and syntax.parse(PASS, text) != ["forward"]:
                raise syntax.BadValue(f"{name} has only a forward pass")
    return given


def refuse_if_many(count: int, name: str) -> None:
    if count > syntax.MOST_CASES:
        raise UsageError(
            f"{name} lists over {syntax.MOST_CASES:,} cases, which is the most; split it"
        )


def variant_title(swept: Mapping[str, Any]) -> str:
    """What tells one total of a list from the others: 'batch 8, dtype float16'."""
    return ", ".join(f"{name} {value}" for name, value in swept.items())

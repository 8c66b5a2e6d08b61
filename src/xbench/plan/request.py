"""What a timing command asks for. The command line and the Python API both make one of these."""

import keyword
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from typing import Any

from xbench.errors import UsageError
from xbench.ops.case import BATCH, DTYPE, PASS, Param, flag
from xbench.ops.dtypes import EPSILON
from xbench.plan import syntax
from xbench.plan.inputs import ANY_DTYPE, SHAPE
from xbench.plan.options import OPTIONS, Options, naming
from xbench.plan.sweeps import Sweep, every_param, params_of, parse_given
from xbench.plan.syntax import BadValue

# The options of each command, beside the shared OPTIONS and `with`. An operator's are its params.
OWN_OPTIONS = {
    "run": ["tag", "dim", "pass"],
    "expr": ["input", "let", "setup", "dtype", "no_check"],
    "model": ["batch", "dim", "let", "input", "dtype", "pass", "no_check"],
}
REPEATED = ("input", "let", "setup", "with")  # their values cannot be joined by commas
BEFORE_NAME = r",(?=[^,]*=)"  # a comma that starts another NAME=VALUES
# As in uv, a comma starts another requirement unless it stands in a version range or extras.
BEFORE_REQUIREMENT = r",(?=\s*\w)(?![^[]*])"
MOST_SIZES = 100  # a model is built again at each
WHOLE = Param("let", "count", None, "", minimum=-(2**63))
MODEL_DTYPE = replace(DTYPE, words=(*EPSILON, "int8"))


@dataclass(frozen=True)
class Sizes:
    """A model's --batch and --dim."""

    batches: list[int]  # empty for the model's own batch
    dims: dict[str, list[int]]

    def combinations(self) -> list[tuple[int | None, dict[str, int]]]:
        axes: list[Sequence[Any]] = [self.batches or [None], *self.dims.values()]
        if prod(map(len, axes)) > MOST_SIZES:
            raise UsageError(f"--batch and --dim give over {MOST_SIZES} sizes; shorten a list")
        return [(batch, dict(zip(self.dims, dims, strict=True))) for batch, *dims in product(*axes)]


@dataclass(frozen=True)
class Sources:
    """The suites, lists and models of `run`."""

    names: list[str]
    overrides: dict[str, str]  # left as text, which only each layer's operator can parse
    sizes: Sizes


@dataclass(frozen=True)
class Expressions:
    codes: list[str]
    setups: list[str]
    inputs: list[str]  # left as text, as each row fills in its --let values
    lets: dict[str, list[Any]]
    dtypes: list[str]  # empty unless --dtype is given
    check: bool


@dataclass(frozen=True)
class Models:
    names: list[str]
    sizes: Sizes
    inputs: list[str]  # left as text, as only the ONNX files know their dtypes
    lets: dict[str, list[Any]]
    dtypes: list[str]
    passes: list[str]
    check: bool


@dataclass(frozen=True)
class OutputFiles:
    """The files that the command writes."""

    save: str | None = None
    force: bool = False
    resume: bool = False
    plot: str | None = None
    keep: str | None = None  # a folder


@dataclass(frozen=True)
class Request:
    subject: Sweep | Sources | Expressions | Models
    options: Options
    requirements: tuple[str, ...] = ()  # of --with
    # The command line and the API set the rest themselves.
    command: Sequence[str] = ()  # the words that rerun it
    outputs: OutputFiles = OutputFiles()
    bisect: bool = False
    fail_over: float | None = None


def options_of(name: str) -> list[str]:
    """The names of the options that say what a command times, and how."""
    own = OWN_OPTIONS.get(name) or [*params_of(name), "pass"]
    return [*(every_param() if name == "run" else ()), *own, *OPTIONS, "with"]


def parse_request(
    name: str, arguments: Sequence[str], given: Mapping[str, Sequence[str]]
) -> Request:
    """`given` has the text of each use of each option of the command `name`."""
    texts = {key: ",".join(uses) for key, uses in given.items() if uses and key not in REPEATED}
    subject = _subject(name, list(arguments), texts, given)
    requirements = [
        requirement.strip()
        for text in given.get("with", ())
        for requirement in re.split(BEFORE_REQUIREMENT, text)
    ]
    return Request(subject, Options.parse(texts), tuple(requirements))


def _subject(
    name: str, arguments: list[str], texts: dict[str, str], given: Mapping[str, Sequence[str]]
) -> Sweep | Sources | Expressions | Models:
    """`texts` has each option's uses joined by commas. The REPEATED ones are only in `given`."""

    def values(param: Param) -> list[Any]:
        with naming(flag(param.name), texts.get(param.name)):
            return syntax.parse(param, texts[param.name]) if param.name in texts else []

    if name not in OWN_OPTIONS:
        return Sweep(name, parse_given(name, texts))
    if name == "run":
        overrides = {key: text for key, text in texts.items() if key not in OPTIONS}
        return Sources(arguments, overrides, Sizes(values(BATCH), _dims(texts.get("dim"))))
    with naming("--no-check", texts.get("no_check")):
        check = not syntax.switch(texts.get("no_check", "off"))
    inputs = list(given.get("input", ()))
    lets = _lets(given.get("let", ()))
    if name == "expr":
        setups = list(given.get("setup", ()))
        return Expressions(arguments, setups, inputs, lets, values(ANY_DTYPE), check)
    sizes = Sizes(values(BATCH), _dims(texts.get("dim")))
    return Models(arguments, sizes, inputs, lets, values(MODEL_DTYPE), values(PASS), check)


def _dims(text: str | None) -> dict[str, list[int]]:
    """--dim len=64,128,past=8 has two names."""
    dims: dict[str, list[int]] = {}
    if text is None:
        return dims
    with naming("--dim", text):
        for item in re.split(BEFORE_NAME, text):
            name, _, sizes = (part.strip() for part in item.rpartition("="))
            if not name or name in dims:
                raise BadValue("write NAME=N once for each name, such as len=128")
            dims[name] = syntax.parse(BATCH, sizes)
    return dims


def refuse_taken(lets: Collection[str], taken: Collection[str]) -> None:
    for name in lets:
        if name in taken:
            raise UsageError(f"--let {name}: the name '{name}' is taken; choose another")


def _lets(texts: Sequence[str]) -> dict[str, list[Any]]:
    axes: dict[str, list[Any]] = {}
    for text in texts:
        with naming("--let", text):
            for item in re.split(BEFORE_NAME, text):
                name, _, values = (part.strip() for part in item.partition("="))
                if not (name.isidentifier() and values) or keyword.iskeyword(name):
                    raise BadValue("write NAME=VALUES, such as n=1K..64K:x4")
                refuse_taken([name], axes)
                axes[name] = _let_values(values)
    return axes


def _let_values(text: str) -> list[Any]:
    """Whole numbers and shapes have the sweep syntax. Anything else is a literal or a word."""
    if re.search(r"\d[kmg]? ?\.\.", text, re.I):
        return syntax.parse(WHOLE, text)
    values = [_let_value(item.strip()) for item in text.split(",") if item.strip()]
    if not values:
        raise BadValue("no value is given")
    return list({repr(value): value for value in values}.values())


def _let_value(text: str) -> Any:
    if re.fullmatch(r"[+-]?\d+[kmg]?", text, re.I):
        return syntax.whole_number(text, WHOLE.minimum)
    if re.fullmatch(r"\d+[kmg]?(x\d+[kmg]?)+", text, re.I):
        return syntax.parse(SHAPE, text)[0]
    with suppress(ValueError):
        return float(text)
    if re.search(r"[\s()\[\]]", text):
        raise BadValue(f"'{text}' is not a number, a word or a shape such as 4x4")
    return {"True": True, "False": False, "None": None}.get(text, text.strip("'\""))

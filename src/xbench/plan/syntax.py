"""The sweep syntax: `7,17,27`, `3..31:2`, `16..256:x2`, `51x5`, `64K`."""

import re
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from xbench.errors import OTHER_WORK, suggest
from xbench.ops.case import Param
from xbench.ops.dtypes import ALIASES, OTHER_DTYPES

MOST_CASES = 100_000
MOST_AXES = 8
UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30}
SWITCH = {
    **dict.fromkeys(("on", "true", "yes", "1"), True),
    **dict.fromkeys(("off", "false", "no", "0"), False),
}


class BadValue(ValueError):
    """Says what is wrong with a value. The caller says where it stood."""


@lru_cache(maxsize=128)  # the layers of a list share their defaults, and sweeps a suite's keys
def parse(param: Param, text: str) -> list[Any]:
    """Every value that the text lists, in order and once each. The list must not be changed."""
    tight = re.sub(r"\s+", " ", text.lower().replace("×", "x"))
    if param.kind in ("count", "size", "shape"):
        tight = re.sub(r"(?<=\d) (?=[kmg]\b)", "", tight)  # as in 64 K
        tight = re.sub(r" ?(\.\.|:|x) ?", r"\1", tight)  # as in 3 .. 9 and 51 x 5
    values: list[Any] = []
    for item in dict.fromkeys(tight.replace(",", " ").split()):
        values += _item(param, item)
        _refuse_if_many(len(values))
    if not values:
        raise BadValue("no value is given")
    return list(dict.fromkeys(values))


def _item(param: Param, item: str) -> Sequence[Any]:
    if param.kind == "switch":
        return [switch(item)]
    word = ALIASES.get(item, item) if param.kind == "dtype" else item.replace("_", "-")
    if word in param.words:
        return [word]
    if param.kind in ("word", "dtype"):
        raise _unknown(param, item, word)
    if ".." in item:
        numbers = _range(item, param.minimum)
        return numbers if param.kind == "count" else [(number,) for number in numbers]
    if param.kind == "count":
        return [whole_number(item, param.minimum)]
    lengths = item.split("x")
    if len(lengths) > MOST_AXES:
        raise BadValue(f"'{item}' has more than {MOST_AXES} axes")
    # For an empty length, as in '5x', the error quotes the whole item.
    return [tuple(whole_number(length or item, param.minimum) for length in lengths)]


def _unknown(param: Param, item: str, word: str) -> BadValue:
    if param.kind == "dtype" and OTHER_DTYPES.fullmatch(word):  # uint8 is no stand-in for int8
        return BadValue(
            f"{word} is not among {', '.join(param.words)}. `xbench model` times a quantised "
            "model, and the set-up of `xbench expr` can make a tensor of any dtype."
        )
    pointer = f" {OTHER_WORK}" if param.name == "op" else ""
    return BadValue(f"'{item}' is unknown. {suggest(item, param.words)}{pointer}")


def switch(text: str) -> bool:
    word = text.strip().lower()
    if word not in SWITCH:
        raise BadValue(f"'{text}' is neither on nor off")
    return SWITCH[word]


def whole_number(text: str, minimum: int = 1) -> int:
    match = re.fullmatch(r"([+-]?[0-9]+)(?:\.0+)?([kmg]?)", text.strip().lower())
    if not match:
        raise BadValue(f"'{text}' is not a whole number, such as 7 or 64K")
    if len(match[1]) > 15:
        raise BadValue(f"'{text}' is too large")
    number = int(match[1]) * UNITS[match[2]]
    if number < minimum:
        raise BadValue(f"{text} is too small; the least is {minimum}")
    return number


def _range(item: str, minimum: int) -> Sequence[int]:
    ends, _, step = item.partition(":")
    first, _, last = ends.partition("..")
    if not first or not last or "x" in ends:
        raise BadValue(f"'{item}' is not a range, such as 3..31:2 or 16..256:x2")
    geometric = step.startswith("x")
    start = whole_number(first, max(minimum, 1) if geometric else minimum)
    stop = whole_number(last, 0)
    if stop < start:
        raise BadValue(f"the range runs backward; write {last}..{first}")
    if not geometric:
        stride = whole_number(step or "1")
        _refuse_if_many((stop - start) // stride + 1)
        return range(start, stop + 1, stride)
    factor = whole_number(step[1:], 2)
    numbers = [start]
    while numbers[-1] * factor <= stop:
        numbers.append(numbers[-1] * factor)
    return numbers


def _refuse_if_many(count: int) -> None:
    if count > MOST_CASES:
        raise BadValue(
            f"that is {count:,} values, and the most is {MOST_CASES:,}; "
            "use a step, as in 16..4096:x2"
        )


def as_builtin(value: Any) -> Any:
    """An array or a scalar of NumPy's, or of a library like it, as Python's own list or number."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_text(value: object) -> str:
    """A suite's or a Python caller's value, as it would be typed."""
    value = as_builtin(value)
    if isinstance(value, bool):
        return "on" if value else "off"
    if isinstance(value, range) and value.step > 0 and value:
        return f"{value[0]}..{value[-1]}:{value.step}"
    if isinstance(value, list | tuple):
        if any(isinstance(as_builtin(item), list | tuple | dict) for item in value):
            raise BadValue('a list cannot hold lists; write a size as "51x5"')
        return ",".join(map(as_text, value))
    return str(value)

"""The options that every timing command shares. Flags, suite keys and the API read them here."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from typing import Any

from xbench.errors import UsageError, suggest
from xbench.ops.case import Param, flag
from xbench.plan import syntax
from xbench.plan.syntax import BadValue

MOST_THREADS = 1024


@contextmanager
def naming(place: str, text: object) -> Iterator[None]:
    """Turns a bad value into the message that names where it stood and what it was."""
    try:
        yield
    except BadValue as error:
        shown = str(text) if len(str(text)) <= 80 else f"{str(text)[:77]}..."
        raise UsageError(f"{place} {shown}: {str(error)[:400]}") from None


def one_of(*words: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        word = text.strip().lower()
        if word not in words:
            raise BadValue(f"'{text}' is unknown. {suggest(word, words)}")
        return word

    return parse


def list_of(parse: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def parse_all(text: str) -> list[Any]:
        items = text.replace(",", " ").split()
        if not items:
            raise BadValue("no value is given")
        return list(dict.fromkeys(map(parse, items)))

    return parse_all


def device(text: str) -> str:
    match = re.fullmatch(r"auto|cpu|mps(:0)?|(cuda|xpu)(:[0-9]{1,3})?", text.strip().lower())
    if not match:
        raise BadValue(f"'{text}' is not auto, cpu, cuda[:N], xpu[:N] or mps")
    return f"{match[0]}:0" if match[0] in ("cuda", "xpu", "mps") else match[0]


def thread_counts(text: str) -> list[int]:
    counts = syntax.parse(Param("threads", "count", None, ""), text)
    if max(counts) > MOST_THREADS:
        raise BadValue(f"the most is {MOST_THREADS}")
    return counts


def percentage(text: str) -> float:
    """'10%' or '0.1'. A bare 10 could be either, so it is refused."""
    match = re.fullmatch(r"([0-9]*\.?[0-9]+) *(%?)", text.strip())
    if not match or (not match[2] and float(match[1]) >= 1):
        raise BadValue("write a percentage, such as 2%")
    return float(match[1]) / (100 if match[2] else 1)


def seconds(text: str) -> float:
    match = re.fullmatch(r"([0-9]{0,9}\.?[0-9]{1,30}) *(ms|s|m|min|h|)", text.strip().lower())
    if not match or float(match[1]) == 0:
        raise BadValue("write a time above zero, such as 5, 500ms or 2m")
    return float(match[1]) * {"ms": 1e-3, "m": 60, "min": 60, "h": 3600}.get(match[2], 1)


def _seed(text: str) -> int:
    seed = syntax.whole_number(text, 0)
    if seed >= 2**32:
        raise BadValue("a seed is below 2^32")
    return seed


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r" *([0-9]{1,9}) */ *([0-9]{1,9}) *", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise BadValue("write K/N with K from 1 to N, such as 2/8")
    return int(match[1]), int(match[2])


def key(text: str) -> str:
    """An option's name, however it was spelt."""
    return text.strip().lower().lstrip("-").replace("-", "_")


@dataclass(frozen=True)
class Option:
    parse: Callable[[str], Any]
    default: str | None
    metavar: str | None  # None for a flag that takes no value
    help: str
    section: str
    is_list: bool = False


def _option(*arguments: Any, is_list: bool = False) -> Any:
    """A field of Options. The arguments are those of the Option that it carries."""
    return field(metadata={"option": Option(*arguments, is_list=is_list)})  # type: ignore[misc]


def _list(parse: Callable[[str], Any], default: str | None, metavar: str, text: str) -> Any:
    """Each value of the list makes another target."""
    return _option(parse, default, metavar, text, "Targets", is_list=True)


def _switch(text: str, section: str) -> Any:
    return _option(syntax.switch, "off", None, text, section)


@dataclass(frozen=True)
class Options:
    backend: str | None = _list(
        str,
        None,
        "TARGET,...",
        "NAME[==VERSION][:setting=value]... or a .py file. The first is the baseline.",
    )
    device: list[str] = _list(
        list_of(device),
        "auto",
        "LIST",
        "cpu, cuda[:N], xpu[:N], mps, or auto for CUDA if every target can use it.",
    )
    threads: list[int] | None = _list(
        thread_counts,
        None,
        "LIST",
        "Threads for each target.  [default: the performance cores of one socket]",
    )
    layout: list[str] | None = _list(
        list_of(one_of("nchw", "nhwc")), None, "LIST", "nchw or nhwc.  [default: nchw]"
    )
    versus: str | None = _option(
        key, None, "AXIS", "Put the values of a row axis side by side, such as dtype.", "Targets"
    )
    best: bool = _switch("Race each target's settings and time the winner.", "Targets")
    no_install: bool = _switch("Never build an environment for a framework.", "Targets")
    sync: str = _option(
        one_of("run", "block"),
        "run",
        "run|block",
        "Wait for the device after each run, or once after a block of runs.",
        "Measurement",
    )
    precision: float = _option(
        percentage,
        "10%",
        "PERCENT",
        "A time is confirmed once its three fastest rounds agree this well.",
        "Measurement",
    )
    max_time: float | None = _option(
        seconds,
        None,
        "SECONDS",
        "Stop a case after this long.  [default: 1 to 2 for each ratio]",
        "Measurement",
    )
    timeout: float = _option(
        seconds, "300", "SECONDS", "Give up a cell whose worker is silent so long.", "Measurement"
    )
    seed: int = _option(_seed, "0", "N", "Seed of the inputs and of the order.", "Measurement")
    shard: tuple[int, int] = _option(
        _shard, "1/1", "K/N", "Time only the K-th of N shares of the cases.", "Measurement"
    )
    explain: bool = _switch("Add kernels, rates, memory, crossovers and cliffs.", "Measurement")
    profile: bool = _switch(
        "Say where the time goes: each runtime's own profile, module by module.", "Measurement"
    )

    given: frozenset[str] = frozenset()  # the names of the options that the command line sets

    @property
    def case_axis(self) -> str | None:
        """--versus, unless it names an axis whose values are columns already."""
        return None if self.versus in ("backend", "device", "threads", "layout") else self.versus

    @classmethod
    def parse(cls, texts: Mapping[str, str]) -> Options:
        parsed = {name: _parsed(name, texts.get(name, OPTIONS[name].default)) for name in OPTIONS}
        return cls(**parsed, given=frozenset(texts))

    def over(self, suite: Mapping[str, str]) -> Options:
        """With a suite's options wherever the command line has none."""
        unset = suite.keys() - self.given
        return replace(self, **{name: _parsed(name, suite[name]) for name in unset})


def _parsed(name: str, text: str | None) -> Any:
    with naming(flag(name), text):
        return None if text is None else OPTIONS[name].parse(text)


OPTIONS: dict[str, Option] = {
    item.name: item.metadata["option"] for item in fields(Options) if item.metadata
}

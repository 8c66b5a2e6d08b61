"""A benchdnn input file: descriptors, and the options that hold for those after them."""

import re
from itertools import product
from math import inf, prod
from typing import NamedTuple

from xbench.errors import UsageError
from xbench.importers.collector import LayerCollector, first_few
from xbench.importers.layer_work import LayerWork, LeftOut
from xbench.importers.onednn.descriptors import (
    DESCRIPTOR,
    DRIVERS,
    Descriptor,
    Malformed,
    one_dtype,
)
from xbench.plan.sweeps import ListedLayer, Source, refuse_if_many

WORD = re.compile(r'#.*|(?:"[^"]*"|[^\s#"])+|"')
# What may follow a descriptor: n"NAME*COUNT".
LABEL = re.compile(r'(?:[nN]"?(?P<name>[^"]*?)(?:\*(?P<count>[1-9][0-9]{0,8}))?"?)?')
FOLLOWED = ("mb", "dt", "dir", "alg", "bia-dt", "stag", "wtag")
# These choose how benchdnn runs, checks or stores a problem. The work stays the same.
HARMLESS = re.compile(
    r"mode.*|engine|verbose|d?tag|.*impl|perf-template|max-ms-per-prb|fix-times-per-prb|allow-.*"
    r"|canonical|mem.*|fast-ref.*|cold-cache|runtime-.*|bia-mask|ctx-.*|cpu-isa-hints|summary"
    r"|repeats-per-prb|attr-(scratchpad|deterministic|same-pd-check)"
)
NEUTRAL = {"", "strict", "::"}  # the values at which any other option does nothing
GUESSED = "Descriptors without 'oc' are read as pooling; --alg in the file chooses which."


def is_benchdnn(text: str) -> bool:
    start = text[:100_000]
    # A table may have descriptors as the names of its rows.
    if re.search(r"^[^#\n=]*[,;\t|][0-9]+[,;\t|]", start, re.M):
        return False
    first_words = re.findall(r"(?m)^[^\S\n]*(\S+)", start)
    return any(DESCRIPTOR.match(word) or re.match(r"--[a-zA-Z]", word) for word in first_words)


def read_benchdnn(text: str, name: str) -> Source:
    lines = text.split("\n")
    refuse_if_many(sum(1 for line in lines if line.partition("#")[0].strip()), name)
    reader = Reader(name)
    for number, line in enumerate(lines, 1):
        for word in WORD.finditer(line.removesuffix("\\")):
            try:
                if word[0].startswith("--"):
                    reader.option(word[0], number)
                elif not re.match(r"#|-v[0-9]+$", word[0]):
                    reader.problem(word[0], number)
            except Malformed as error:
                column = word.start() + error.offset + 1
                raise UsageError(f"{name}, line {number}, column {column}: {error}") from None
    notices = []
    if reader.ignored:
        notices.append(f"Ignored, as they do not change the work: {first_few(reader.ignored)}.")
    if reader.guessed_pool:
        notices.append(GUESSED)
    _add_problems(reader.layers, reader.problems)
    return reader.layers.source(notices)


class Problem(NamedTuple):
    """A descriptor, at one value of each option."""

    work: LayerWork
    layer: ListedLayer
    variant: dict[str, str]  # the options that have several values
    is_repeat: bool  # of the descriptor's work at earlier values


def _add_problems(layers: LayerCollector, problems: list[Problem]) -> None:
    """A value that changes no layer's work, such as a memory format, gets no total.

    Any other value's total has every layer, including those that the value does not change.
    """
    with_total: set[tuple[str, str]] = set()
    for problem in problems:
        if not problem.is_repeat:
            with_total.update(problem.variant.items())
    for problem in problems:
        if with_total.issuperset(problem.variant.items()):
            layers.add(problem.work, problem.layer).variant = problem.variant


class Reader:
    def __init__(self, name: str) -> None:
        self.layers = LayerCollector(name)
        self.driver = ""
        self.options: dict[str, list[str]] = {}  # the values of those in FOLLOWED
        self.unfollowed: dict[str, None] = {}  # options that change the work in some other way
        self.ignored: list[str] = []
        self.guessed_pool = False
        self.problems: list[Problem] = []
        self._combinations = 0

    def option(self, word: str, line: int) -> None:
        name, has_value, text = word[2:].lower().partition("=")
        name = "dt" if name == "cfg" else name.replace("_", "-")
        if not has_value:  # --reset, or a driver such as --conv
            if name != "reset":
                self.driver = name
            self.options.clear()
            self.unfollowed.clear()
        elif name == "batch":
            self.layers.leave_out("file included by --batch", line=line, cost=inf)
        elif name in FOLLOWED:
            self.options[name] = list(dict.fromkeys(text.split(",")))
            if name == "mb" and not re.fullmatch(r"[0-9]{0,9}(,[0-9]{1,9})*", text):
                raise Malformed(f"'{word[:40]}' is not a whole number")
        elif HARMLESS.fullmatch(name):
            self.ignored.append(f"--{name}")
        elif set(text.split(",")) & NEUTRAL:
            self.unfollowed.pop(f"--{name}", None)
        else:
            self.unfollowed[f"--{name}"] = None

    def problem(self, word: str, line: int) -> None:
        if self.driver and self.driver not in DRIVERS:
            self.layers.leave_out(self.driver, line=line)
            return
        descriptor = Descriptor.parse(word)
        label = LABEL.fullmatch(descriptor.rest)
        if not label or descriptor.rest == word:
            rest = descriptor.rest
            raise Malformed(f"cannot read '{rest[:20]}'", len(word) - len(rest))
        driver = self.driver or descriptor.driver()
        if driver == "pool" and not self.driver:
            self.guessed_pool = True
        place = f"{self.layers.name}, line {line}"
        layer = ListedLayer(label["name"] or "", int(label["count"] or 1), place)
        self._combinations += prod(map(len, self.options.values()))
        refuse_if_many(self._combinations, self.layers.name)
        swept = [name for name, values in self.options.items() if len(values) > 1]
        seen = []
        for values in product(*self.options.values()):
            chosen = dict(zip(self.options, values, strict=True))
            try:
                work = _work(descriptor, driver, chosen)
                if self.unfollowed:
                    raise LeftOut(f"with {next(iter(self.unfollowed))}")
            except LeftOut as why:
                self.layers.leave_out(DRIVERS[driver], why, layer.count, line)
                continue
            variant = {name: chosen[name] for name in swept}
            self.problems.append(Problem(work, layer, variant, is_repeat=work in seen))
            seen.append(work)


def _work(descriptor: Descriptor, driver: str, options: dict[str, str]) -> LayerWork:
    direction = options.get("dir") or "fwd_b"
    has_bias_type = options.get("bia-dt", "") not in ("", "undef")
    work = descriptor.work(
        driver,
        options.get("alg") or "max",
        bias=has_bias_type or (direction == "fwd_b" and driver != "matmul"),
        transposed=_is_transposed(options.get("wtag", "")),
    )
    if driver == "matmul" and _is_transposed(options.get("stag", "")):
        raise LeftOut("with its first operand transposed")
    if not direction.startswith("fwd"):  # xbench's backward pass is the forward and both gradients
        raise LeftOut(direction.upper())
    batch = int(options.get("mb") or 0)  # 0 leaves the descriptor's own
    if batch and driver != "matmul":
        work.given["rows" if driver == "ip" else "batch"] = batch
    types = re.findall(r"[a-z]+[0-9]+", options.get("dt") or "f32")
    work.given["dtype"] = one_dtype(types or [""])
    return work


def _is_transposed(tag: str) -> bool:
    """ba, acb, abdc: the last two axes are swapped."""
    in_order = sorted(tag)
    return len(tag) > 1 and tag.endswith(in_order[-1] + in_order[-2])

"""What the readers share: the layers that were read, and a count of those that were not."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from xbench.errors import UsageError
from xbench.ops import operator
from xbench.ops.case import Case, Impossible
from xbench.plan import syntax
from xbench.plan.sweeps import ListedLayer, Source, Sweep, params_of, refuse_if_many
from xbench.results.document import Listing

MOST_NAMED = 5  # places in one notice


class LeftOut(Exception):
    """The layer is well formed, but no case does its work. The text says why, in a few words."""


class Work(NamedTuple):
    """What one layer computes: an operator, and a value for some of its parameters."""

    operator: str
    given: dict[str, Any]
    changes: tuple[str, ...] = ()  # how that differs from the layer as it was written

    def with_values(self, given: dict[str, Any]) -> Work:
        return self._replace(given=self.given | given)

    def sweep(self, layer: ListedLayer | None = None) -> Sweep:
        """A list describes a network, so the command line's convenient defaults do not apply."""
        params = params_of(self.operator)
        try:
            unused = operator(self.operator).unused(set(self.given))
        except Impossible:  # the plan says why
            unused = set()
        chosen = {k: v for k, v in _listed_defaults(self.operator).items() if k not in unused}
        chosen |= {name: [value] for name, value in self.given.items() if name in params}
        return Sweep(self.operator, chosen, layer)

    def case(self) -> Case:
        """Raises Impossible."""
        return operator(self.operator).resolve(next(self.sweep().combinations(cuda=False)))

    def checked(self, dtype: str, elements: int) -> Work:
        """For a model's layer: its case must give the output that the model itself gave."""
        try:
            case = self.case()
        except Impossible:
            raise LeftOut("of a shape that xbench lacks") from None
        definition = operator(self.operator)
        result = definition.result(case)
        if result.dtype != dtype or definition.undefined(case):
            raise LeftOut("of a dtype that xbench lacks")
        if result.size != elements:
            raise LeftOut("of a shape that xbench lacks")
        return self


@cache
def _listed_defaults(name: str) -> dict[str, list[Any]]:
    params = params_of(name).values()
    return {p.name: syntax.parse(p, p.listed_default) for p in params if p.listed_default}


class Layers:
    """Collects one list. With `merge`, layers that do the same work become one, with a count."""

    def __init__(self, name: str, merge: bool = False) -> None:
        self.name, self._merge = name, merge
        self._sweeps: dict[object, Sweep] = {}
        self._left_out: Counter[str] = Counter()
        self._changes: Counter[str] = Counter()
        self._places: dict[str, None] = {}

    def add(self, work: Work, layer: ListedLayer, fixed: dict[str, Any] | None = None) -> None:
        for change in work.changes:
            self._changes[change] += layer.count
        key = (work.operator, *sorted(work.given.items())) if self._merge else len(self._sweeps)
        known = self._sweeps.get(key)
        if known and known.layer:
            more = replace(known.layer, count=known.layer.count + layer.count)
            self._sweeps[key] = replace(known, layer=more)
        else:
            self._sweeps[key] = replace(work.sweep(layer), fixed=fixed or {})
            refuse_if_many(len(self._sweeps), self.name)

    def leave_out(self, kind: str, why: object = "", count: int = 1, line: int = 0) -> None:
        self._left_out[f"{kind} ({why})" if str(why) else kind] += count
        self._places |= {str(line): None} if line else {}
        refuse_if_many(len(self._left_out), self.name)

    def source(self, notices: Iterable[str] = (), notes: Iterable[str] = ()) -> Source:
        """Notices are said once, before the run. Notes stay with the total."""
        if not self._sweeps:
            left_out = tally("Left out", self._left_out)
            raise UsageError(
                " ".join([f"{self.name} has no layer that xbench can time.", *left_out])
            )
        listing = Listing(
            self.name,
            dict(self._left_out.most_common()),
            notes=[*notes, *tally("Changed", self._changes)],
        )
        lines = [f"Lines with a layer left out: {some(self._places)}."] if self._places else []
        return Source(list(self._sweeps.values()), notices=[*notices, *lines], listings=[listing])


def tally(what: str, counts: Counter[str]) -> list[str]:
    """A sentence such as 'Left out: 3 Gather, 1 Resize.', if there is anything to say."""
    items = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    return [f"{what}: {items}."] if counts else []


def some(items: Iterable[str]) -> str:
    every = list(items)
    more = f" and {len(every) - MOST_NAMED} more" if len(every) > MOST_NAMED else ""
    return ", ".join(every[:MOST_NAMED]) + more

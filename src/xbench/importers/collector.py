"""Collect the layers that a reader finds, and count those that it leaves out."""

import re
import shlex
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable

from xbench.errors import UsageError
from xbench.importers.layer_work import LayerWork, LeftOut
from xbench.plan.sweeps import ListedLayer, Source, Sweep, refuse_if_many
from xbench.results.document import Listing

MOST_NAMED = 5  # places in one notice
MOST_LEFT_OUT = 0.2  # of the estimated work
# The types of layer that sum products, and so take most of a network's time.
PRODUCTS = re.compile(
    r"conv(?!ert)|matmul|gemm|^linear|^dense|^fc|product|attention|einsum|lstm|gru|rnn", re.I
)


class LayerCollector:
    """Collects one list. With `merge`, layers that do the same work become one, with a count.

    A layer's `cost` estimates its work, to tell whether much of that is left out. Where a reader
    gives none, each convolution or other product costs 1, and any other layer nothing.
    """

    def __init__(self, name: str, *, merge: bool = False, is_model: bool = False) -> None:
        self.name = name
        self._merge = merge
        self._is_model = is_model
        self._sweeps: dict[Hashable, Sweep] = {}
        self._left_out: Counter[str] = Counter()
        self._changes: Counter[str] = Counter()
        self._left_out_lines: list[int] = []
        self._timed_cost = 0.0
        self._left_out_cost: dict[str, float] = defaultdict(float)

    def add(self, work: LayerWork, layer: ListedLayer, cost: float | None = None) -> Sweep:
        self._timed_cost += _cost(cost, work.operator, layer.count)
        self._changes.update(dict.fromkeys(work.changes, layer.count))
        key = (work.operator, *sorted(work.given.items())) if self._merge else len(self._sweeps)
        if key not in self._sweeps:
            self._sweeps[key] = work.sweep(layer)
            refuse_if_many(len(self._sweeps), self.name)
        elif earlier := self._sweeps[key].layer:
            earlier.count += layer.count
        return self._sweeps[key]

    def leave_out(
        self,
        kind: str,
        why: LeftOut | None = None,
        count: int = 1,
        line: int = 0,
        cost: float | None = None,
    ) -> None:
        title = f"{kind} ({why})" if why and why.args else kind
        self._left_out[title] += count
        self._left_out_cost[title] += _cost(cost, kind, count)
        if line:
            self._left_out_lines.append(line)
        refuse_if_many(len(self._left_out), self.name)

    def source(
        self, notices: Iterable[str] = (), notes: Iterable[str] = (), covered: float | None = None
    ) -> Source:
        """Notices are said once, before the run. Notes stay with the total."""
        if not self._sweeps:
            message = [f"{self.name} has no layer that xbench can time."]
            message += tally("Left out", self._left_out)
            if self._is_model:
                message.append(f"Time it whole with: xbench model {shlex.quote(self.name)}")
            raise UsageError(" ".join(message))
        listing = Listing(
            self.name,
            dict(self._left_out.most_common()),
            covered=covered,
            notes=list(notes),
            is_model=self._is_model,
            heavy_left_out=self._heavy(),
        )
        if self._changes:
            changes = [f"{how} ({count})" for how, count in self._changes.most_common()]
            listing.notes.append(f"Changed: {', '.join(changes)}.")
        source = Source(list(self._sweeps.values()), listing, list(notices))
        if self._left_out_lines:
            lines = first_few(self._left_out_lines)
            source.notices.append(f"Lines with a layer left out: {lines}.")
        return source

    def _heavy(self) -> list[str]:
        """The costliest kinds of left-out layer. The other kinds add up to too little to matter."""
        negligible = self._timed_cost * MOST_LEFT_OUT / (1 - MOST_LEFT_OUT)
        heavy = []
        total = 0.0
        for title, cost in sorted(self._left_out_cost.items(), key=lambda item: item[1]):
            total += cost
            if total > negligible:
                heavy.append(title)
        return heavy[::-1]


def _cost(given: float | None, kind: str, count: int) -> float:
    if given is not None:
        return given
    return count if PRODUCTS.search(kind) else 0


def tally(what: str, counts: Counter[str]) -> list[str]:
    """A sentence such as 'Left out: 3 Gather, 1 Resize.', if there is anything to say."""
    items = ", ".join(f"{count} {kind}" for kind, count in counts.most_common())
    return [f"{what}: {items}."] if counts else []


def first_few(items: Iterable[object]) -> str:
    """The first few distinct items, and a count of the rest."""
    distinct = list(dict.fromkeys(map(str, items)))
    named = ", ".join(distinct[:MOST_NAMED])
    more = len(distinct) - MOST_NAMED
    return f"{named} and {more} more" if more > 0 else named

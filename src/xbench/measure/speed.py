"""Which visits were made while the machine ran at full speed.

A cell's own times never decide that, or a kernel that is itself slow now and then would be
flattered. The evidence is the speed probe on both sides of a visit, and the cells next to it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from xbench.measure.samples import Visit

DISTURBED = 0.05  # the share of its time that a visit may lose to another program
PROBE_MARGIN = 1.10  # at full speed the probe varies by a few percent; a spell adds 20% or more
CELL_MARGIN = 1.20
PROBE_QUANTILE, CELL_QUANTILE = 0.03, 0.25  # of their times, which stands for full speed


@dataclass(frozen=True)
class JudgedVisit:
    visit: Visit
    slowness: float  # of the machine, where 1 is full speed
    in_spell: bool

    @property
    def undisturbed(self) -> bool:
        return self.visit.lost <= DISTURBED

    @property
    def at_full_speed(self) -> bool:
        return self.undisturbed and not self.in_spell


def fastest_probe_ms(visits: Sequence[Visit]) -> float:
    return _quantile([visit.probe_ms for visit in visits], PROBE_QUANTILE)


def judge(visits: Sequence[Visit], usual_probe_ms: float) -> list[JudgedVisit]:
    """`visits` are a window's, in order. Earlier windows tell of a spell that fills this one."""
    if not visits:
        return []
    level = fastest_probe_ms(visits)
    if level > PROBE_MARGIN * usual_probe_ms:
        level = usual_probe_ms
    by_probe = [visit.probe_ms / level for visit in visits]
    by_cells = _slowness_of_neighbours(visits, [each <= PROBE_MARGIN for each in by_probe])
    return [
        JudgedVisit(visit, max(probe, cells, 1), probe > PROBE_MARGIN or cells > CELL_MARGIN)
        for visit, probe, cells in zip(visits, by_probe, by_cells, strict=True)
    ]


def _slowness_of_neighbours(visits: Sequence[Visit], probe_was_fast: list[bool]) -> list[float]:
    """The probe misses some spells, such as one in memory. They show in the cells on both sides."""
    times = [median(visit.samples.ms) for visit in visits]
    calm: dict[int, list[float]] = defaultdict(list)
    for visit, ms, fast in zip(visits, times, probe_was_fast, strict=True):
        calm[visit.cell] += [ms] * fast
    usual = {cell: _quantile(own, CELL_QUANTILE) for cell, own in calm.items() if own}
    pairs = [(v.cell, ms / usual.get(v.cell, ms)) for v, ms in zip(visits, times, strict=True)]
    before, after = _last_of_another_cell(pairs), _last_of_another_cell(reversed(pairs))[::-1]
    return list(map(min, before, after))


def _last_of_another_cell(pairs: Iterable[tuple[int, float]]) -> list[float]:
    found, last_cell, last, last_other = [], None, 1.0, 1.0
    for cell, slowness in pairs:
        if cell != last_cell:
            last_cell, last_other = cell, last
        found.append(last_other)
        last = slowness
    return found


def _quantile(values: list[float], share: float) -> float:
    return sorted(values)[int(share * len(values))]

"""Which visits were made while the machine ran at full speed.

A cell's own times never decide that, or a kernel that is itself slow now and then would be
flattered. The evidence is the speed probe on both sides of a visit, and the cells next to it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from xbench.measure.samples import Probe, Visit

DISTURBED = 0.05  # the share of its time that a visit may lose to another program


@dataclass(frozen=True)
class Signal:
    """One kind of evidence: a time that a slow spell lengthens."""

    quantile: float  # of a window's times, which stands for full speed
    margin: float  # a time this many times as long shows a spell

    def level(self, times: Sequence[float]) -> float:
        return sorted(times)[int(self.quantile * len(times))]

    def slowness(self, times: Sequence[float], usual: float) -> list[float]:
        """Each time over that at full speed. A spell that fills the window shows by `usual`."""
        level = self.level(times)
        level = usual if level > self.margin * usual else level
        return [ms / level if level else 1 for ms in times]


COMPUTE = Signal(0.03, 1.20)
TRANSFER = Signal(0.15, 1.50)
THROTTLING = Signal(0, 1.03)
OTHER_CELLS = Signal(0.25, 1.20)


@dataclass(frozen=True)
class JudgedVisit:
    visit: Visit
    slowness: float  # the most by which the machine may have slowed it
    in_spell: bool

    @property
    def undisturbed(self) -> bool:
        return self.visit.lost <= DISTURBED

    @property
    def at_full_speed(self) -> bool:
        return self.undisturbed and not self.in_spell


def fastest_probe(visits: Sequence[Visit]) -> Probe:
    return Probe(COMPUTE.level(_computes(visits)), TRANSFER.level(_transfers(visits)))


def shortfall(visits: Sequence[Visit], usual: Probe) -> float:
    """The window's full speed may be this many times slower than the machine's recent best.

    A busy host lowers its clock for minutes on end, by too little to count as a spell.
    """
    if not visits:
        return 1.0
    return min(max(1.0, fastest_probe(visits).compute_ms / usual.compute_ms), COMPUTE.margin)


def judge(visits: Sequence[Visit], usual: Probe) -> list[JudgedVisit]:
    """`visits` are a window's, in order."""
    if not visits:
        return []
    evidence = {
        COMPUTE: COMPUTE.slowness(_computes(visits), usual.compute_ms),
        TRANSFER: TRANSFER.slowness(_transfers(visits), usual.transfer_ms),
        THROTTLING: [visit.throttling for visit in visits],
    }

    def in_spell(at: int) -> bool:
        return any(seen[at] > signal.margin for signal, seen in evidence.items())

    def slowness(at: int) -> float:
        return max(1, *(seen[at] for seen in evidence.values()))

    calm = [not in_spell(at) for at in range(len(visits))]
    evidence[OTHER_CELLS] = _slowness_of_neighbours(visits, calm)
    return [JudgedVisit(visit, slowness(at), in_spell(at)) for at, visit in enumerate(visits)]


def _computes(visits: Sequence[Visit]) -> list[float]:
    """One fast reading amid slow ones is luck, and no end to the spell."""
    times = [visit.probe.compute_ms for visit in visits]
    return list(map(max, times, _smoothed(times)))


def _transfers(visits: Sequence[Visit]) -> list[float]:
    """One reading is noisy, and the cores stay where they are for many visits."""
    return _smoothed([visit.probe.transfer_ms for visit in visits])


def _smoothed(times: list[float]) -> list[float]:
    return [median(times[max(0, at - 2) : at + 3]) for at in range(len(times))]


def _slowness_of_neighbours(visits: Sequence[Visit], probe_was_fast: list[bool]) -> list[float]:
    """The probe misses some spells, such as one in memory. They show in the cells on both sides."""
    times = [median(visit.samples.ms) for visit in visits]
    calm: dict[int, list[float]] = defaultdict(list)
    for visit, ms, fast in zip(visits, times, probe_was_fast, strict=True):
        calm[visit.cell] += [ms] * fast
    usual = {cell: OTHER_CELLS.level(own) for cell, own in calm.items() if own}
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

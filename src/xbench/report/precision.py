"""How precise a run's times are: said once for the run, and marked where a cell is worse."""

from collections.abc import Iterable
from math import ceil
from statistics import median

from xbench.analysis.estimator import CONFIRMING
from xbench.analysis.grid import distinct
from xbench.report import words
from xbench.results.document import Cell, Document

NEVER_MARKED = 0.10  # a time with a smaller spread gets no mark
CLEARLY_WORSE = 1.5  # the logarithm of an interval's width, over the run's median
NOISY = 0.25  # a run with a larger spread gets a warning


def mark_above(cells: Iterable[Cell]) -> float:
    """The spread above which a time is clearly less precise than the rest of its run."""
    usual = median([cell.time_ms.spread for cell in cells if cell.time_ms] or [0.0])
    return max(NEVER_MARKED, float((1 + usual) ** CLEARLY_WORSE) - 1)


def sentence(document: Document, *, only_warning: bool = False) -> list[str]:
    """One sentence, or none if nothing was timed. It allows for a host that was slow."""
    timed = [cell for _, cell in document.cells() if cell.time_ms]
    if not timed:
        return []
    spreads = [cell.time_ms.spread for cell in timed if cell.time_ms]
    limit = mark_above(timed)
    spread = max(unmarked for unmarked in spreads if unmarked <= limit)
    unless = ", unless marked" if max(spreads) > limit else ""
    slowness, cause = _slow_host(document)
    if not cause and spread <= NOISY:
        return [] if only_warning else [f"Each time is good to {words.plus_minus(spread)}{unless}."]
    remedy = "; a longer --max-time goes on until it recovers" if cause else ""
    if not cause:
        is_short = median(len(cell.rounds) for cell in timed) < CONFIRMING
        cause = "The run had few rounds" if is_short else "The host was noisy"
    factor = max(ceil(round(10 * (1 + spread), 6)) / 10, slowness)
    return [f"{cause}, so each time is good only to a factor of {factor:.1f}{unless}{remedy}."]


def _slow_host(document: Document) -> tuple[float, str]:
    """How many times slower than lately the host was at worst, and that in words."""
    timed = [
        (name, result)
        for name, part in (document.parts or {"": document}).items()
        for result in part.cases
        if any(cell.time_ms for cell in result.cells)
    ]
    slow = [
        (name, r.host_slowness) for name, r in timed if r.host_slowness > 1 and not r.saw_full_speed
    ]
    if not slow:
        return 1.0, ""
    factors = {round(slowness, 1) for _, slowness in slow}
    up_to = "up to " if len(factors) > 1 else ""
    text = f"The host was {up_to}{max(factors):.1f}× slower than lately"
    if document.parts:
        text += f" in {words.listed(distinct(name for name, _ in slow))}"
    elif len(slow) < len(timed):
        text += f" in {len(slow)} of {len(timed)} cases"
    return max(factors), text

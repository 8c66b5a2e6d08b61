"""How fast the host was during a window. This never changes a time or an interval.

A slow spell that fills a window cannot be seen in the window's own samples, so its times are held
against the same cells' earlier ones. A fixed workload cannot stand in for the cells: a busy sibling
hyperthread doubles the time of one that the kernels beside it hardly notice.
"""

from collections.abc import Mapping, Sequence
from statistics import median, median_high

SLOW = 1.3
HELD_READINGS = 15  # one reading can catch a burst of speed too short for any operator


def slowness(times: Mapping[str, float], earlier: Mapping[str, float]) -> float:
    """How many times as long as before the cells took: the worst, if half of them were slow."""
    ratios = [ms / earlier[key] for key, ms in times.items() if key in earlier]
    typical = median_high(ratios or [1.0])
    return max(ratios) if typical > SLOW else max(1.0, typical)


def held(times: Sequence[float]) -> float:
    """The fastest time of a reference workload that lasted: its best median in a row."""
    starts = range(max(1, len(times) - HELD_READINGS + 1))
    return min(median(times[start : start + HELD_READINGS]) for start in starts)

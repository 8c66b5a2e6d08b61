"""What sampling a window leaves behind. It is plain data, which only window.py adds to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from xbench.worker.protocol import Samples


class Probe(NamedTuple):
    """The speed probe's times."""

    compute_ms: float
    transfer_ms: float  # from core to core; 0 for one thread
    reference_ms: float = 0.0  # for `compare`


@dataclass(frozen=True)
class Visit:
    """One cell's turn: a warm-up, and then a few samples in a row."""

    cell: int
    round: int
    samples: Samples
    seconds: float
    probe: Probe  # just before or just after, whichever computed slower
    lost: float = 0.0  # the share of its time for which another program had its cores
    throttling: float = 1.0  # how many times slower its card's clock was held, just after
    serial_probe_ms: float | None = None  # taken only now and then

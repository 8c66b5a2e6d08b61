"""Start workers at fixed addresses.

Where a library lands decides conflicts in the caches and the branch predictor, by up to 3% for a
small case. Every round inherits that from its worker, so no interval would show it.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterator
from contextlib import contextmanager

ASK, ADDR_NO_RANDOMIZE = 0xFFFFFFFF, 0x40000


@contextmanager
def fixed_addresses() -> Iterator[bool]:
    """Applies to the programs that this thread starts meanwhile. Yields whether it is allowed."""
    personality = getattr(ctypes.CDLL(None), "personality", lambda _: -1)
    usual = personality(ASK)
    allowed = usual != -1 and personality(usual | ADDR_NO_RANDOMIZE) != -1
    try:
        yield allowed
    finally:
        if allowed:
            personality(usual)

"""Time that passes while xbench is awake."""

from time import monotonic

TICK = 0.1  # seconds; no wait for a worker is longer
PAUSE = 1.0  # a longer gap between two readings means that xbench was suspended


class Clock:
    """Ctrl-Z must not use up a budget or a timeout, and spoils the sample under way."""

    def __init__(self) -> None:
        self.pauses = 0
        self._awake = 0.0
        self._last = monotonic()

    def now(self) -> float:
        gap, self._last = monotonic() - self._last, monotonic()
        if gap > PAUSE:
            self.pauses += 1
        else:
            self._awake += gap
        return self._awake

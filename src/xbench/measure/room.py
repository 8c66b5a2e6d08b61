"""Whether cases fit in the host's memory and in their cards', alone and as a window."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass

from xbench.measure import kinds
from xbench.measure.cells import WindowGroup
from xbench.ops import operator
from xbench.ops.case import Case
from xbench.protocol.work import ModelWork
from xbench.runtime import machine
from xbench.runtime.connection import Fault
from xbench.runtime.live import LiveTarget

CONTEXT_BYTES = 500_000_000  # what a process takes on a card before any tensor
WINDOW_SHARE, WINDOW_HOST_BYTES = 0.25, 2 << 30  # frameworks need room for their workspaces
HOST = ""  # the key of the host's memory, beside the cards' ids


@dataclass(frozen=True)
class Room:
    free: dict[str, int]  # bytes, on the host and on each card that reports them

    @classmethod
    def now(cls, targets: list[LiveTarget]) -> Room:
        cards = {live.card.uuid: live.card.free_bytes() for live in targets if live.card}
        known = {uuid: free for uuid, free in cards.items() if free is not None}
        return cls({HOST: machine.free_memory(), **known})

    def window_share(self, group: WindowGroup) -> float:
        """How much of the memory that a window may fill this group takes."""
        room = {place: WINDOW_SHARE * free for place, free in self.free.items()}
        room[HOST] = min(room[HOST], WINDOW_HOST_BYTES)
        return max(needed / max(room[place], 1) for place, needed in self._needs(group).items())

    def refuse_hopeless(self, group: WindowGroup) -> None:
        """Gives a fault to each cell that no worker need try."""
        needs = self._needs(group)
        for live in {cell.live for cell in group.cells}:
            if live.card and live.card.uuid in needs:
                needs[live.card.uuid] += CONTEXT_BYTES
        for cell in group.cells:
            row, card = cell.row, cell.live.card
            if isinstance(row, Case) and (reason := operator(row.operator).undefined(row)):
                cell.fault = Fault("unsupported", reason)
            if isinstance(cell.work, ModelWork) and cell.work.model.build_error:
                cell.fault = Fault("failed", cell.work.model.build_error)
            for place in needs.keys() & {HOST, card.uuid if card else HOST}:
                if needs[place] > self.free[place]:
                    cell.fault = Fault(
                        "unsupported",
                        f"this case needs about {needs[place] / 1e9:,.1f} GB of "
                        f"{'memory' if place == HOST else 'memory on the card'}, and "
                        f"{self.free[place] / 1e9:,.1f} GB is free; "
                        f"use {kinds.shrinking_options(row, memory=True)}",
                    )

    def _needs(self, group: WindowGroup) -> Counter[str]:
        needs: Counter[str] = Counter()
        for cell in group.cells:
            live, card = cell.live, cell.live.card
            is_cold = live.settings.get("cache") == "cold"
            copies_to_cycle = 2 * machine.cache_bytes(live.device) if is_cold else 0
            needs[HOST] += kinds.needed_bytes(cell.work, on_card=False) + copies_to_cycle
            if card and card.uuid in self.free:
                needs[card.uuid] += kinds.needed_bytes(cell.work, on_card=True) + copies_to_cycle
                if not kinds.shares_process(cell.work):
                    needs[card.uuid] += CONTEXT_BYTES
        return needs

"""Which device each target runs on. A backend itself says whether it has the one named."""

from __future__ import annotations

from xbench.runtime import machine
from xbench.runtime.host.connection import Fault
from xbench.runtime.targets.launch import cuda_remedy
from xbench.runtime.targets.live import LiveTarget
from xbench.worker.protocol import Describe


def choose_devices(targets: list[LiveTarget]) -> list[str]:
    """`auto` is CUDA only if every such target can use it. Returns a note where one cannot."""
    undecided = [live for live in targets if live.target.settings.get("device", "auto") == "auto"]
    reasons: list[str] = []
    remedies: list[str] = []
    for live in undecided if machine.may_have_gpu() else ():
        try:
            live.ask(Describe(), device="cuda:0")
        except Fault as fault:
            reasons.append(f"{live.target.label} cannot use CUDA: {fault.note}")
            remedies += filter(None, [cuda_remedy(live)])
    auto = "cuda:0" if machine.may_have_gpu() and not reasons else "cpu"
    for live in targets:
        live.device = auto if live in undecided else live.target.settings["device"]
    return [f"Timed on the CPU, as {'; '.join(reasons)}.", *remedies] if reasons else []

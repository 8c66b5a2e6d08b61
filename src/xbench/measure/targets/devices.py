"""Which device each target runs on."""

from __future__ import annotations

from xbench.errors import XbenchError
from xbench.measure import machine
from xbench.measure.host.connection import Fault
from xbench.measure.targets.live import LiveTarget
from xbench.plan.targets import Target
from xbench.worker.protocol import Describe


def refuse_absent_devices(targets: list[Target]) -> None:
    for target in targets:
        if target.settings.get("device", "").startswith("cuda") and not machine.may_have_gpu():
            raise XbenchError(
                f"{target.label} cannot run on {target.settings['device']}: this machine has "
                "no NVIDIA GPU, or no driver for it. Use --device cpu"
            )


def choose_devices(targets: list[LiveTarget]) -> list[str]:
    """`auto` is CUDA only if every such target can use it. Returns a note where one cannot."""
    undecided = [live for live in targets if live.target.settings.get("device", "auto") == "auto"]
    reasons = []
    for live in undecided if machine.may_have_gpu() else ():
        try:
            live.ask(Describe(), device="cuda:0")
        except Fault as fault:
            reasons.append(f"{live.target.label} cannot use CUDA: {fault.note}")
    auto = "cuda:0" if machine.may_have_gpu() and not reasons else "cpu"
    for live in targets:
        live.device = auto if live in undecided else live.target.settings["device"]
    return [f"Timed on the CPU, as {'; '.join(reasons)}."] if reasons else []

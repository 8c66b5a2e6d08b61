"""What --explain measures, outside the timed samples."""

from contextlib import suppress

from msgspec.structs import replace

from xbench.measure.cells import WindowCell
from xbench.plan.options import Options
from xbench.protocol.messages import Explain, MeasureLimits
from xbench.results.document import Cell, Limits
from xbench.runtime import machine
from xbench.runtime.connection import Fault
from xbench.runtime.live import LiveTarget


def explained(cell: Cell, sampled: WindowCell, options: Options) -> Cell:
    if not cell.time_ms:
        return cell
    request = Explain(sampled.work, options.seed)
    try:
        found = sampled.live.ask(request, options.timeout, **sampled.changes)
    except Fault as fault:
        return cell.with_note("work", f"--explain found no kernel or memory: {fault.note}")
    return replace(cell, kernel=found.kernel, peak_bytes=found.peak_bytes)


def measure_limits(targets: list[LiveTarget]) -> None:
    """Targets that have the same limits share one measurement."""
    known: dict[object, Limits | None] = {}
    keys = [(live.device, live.threads, bool(live.settings.get("tf32"))) for live in targets]
    for key, live in zip(keys, targets, strict=True):
        if known.get(key) is None:
            with suppress(Fault):
                limits = live.ask(MeasureLimits(machine.cache_bytes(live.device)))
                known[key] = Limits(**vars(limits)) if limits else None
    for key, live in zip(keys, targets, strict=True):
        live.limits = known.get(key)

"""A recording's calls as layers, and the share of the model's time that they cover."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from dataclasses import replace
from math import prod

from msgspec import structs

from xbench.importers.layer import Layers, LeftOut
from xbench.importers.torch.calls import Call, call_work
from xbench.plan.sweeps import ListedLayer, Source

WORTH_NAMING = 0.02  # of the model's time


def read_recording(data: bytes, name: str) -> Source:
    recording = json.loads(data)
    layers, covered_ms = Layers(name, merge=True), 0.0
    lacking_ms = defaultdict(float, {"work outside torch": recording["outside_ms"]})
    channels_last: Counter[bool] = Counter()
    for call in (Call(**fields) for fields in recording["calls"]):
        try:
            work = call_work(call)
            work = work.checked(call.outputs[0]["dtype"], prod(call.outputs[0]["shape"]))
        except LeftOut as why:
            layers.leave_out(call.op, why)
            lacking_ms[call.op] += call.ms
            continue
        title = call.module or call.op
        layers.add(work, ListedLayer(title, 1, f"{name}, layer '{title}'"))
        covered_ms += call.ms
        if "resolution" in work.given:
            channels_last[any(tensor["channels_last"] for tensor in call.tensors())] += 1
    total_ms = covered_ms + sum(lacking_ms.values())
    notes = []
    if channels_last[True]:
        notes.append(
            f"{channels_last[True]} of its {channels_last.total()} convolutions and pools ran "
            "channels-last; --layout nhwc times them so."
        )
    ranked = sorted(lacking_ms.items(), key=lambda item: -item[1])
    large = [(op, ms) for op, ms in ranked[:3] if ms > WORTH_NAMING * total_ms]
    if large:
        shares = ", ".join(f"{op} {ms / total_ms:.0%}" for op, ms in large)
        notes.append(f"The largest shares of its time that are left out: {shares}.")
    source = layers.source(notes=notes)
    measured = {"covered": covered_ms / total_ms, "model_ms": recording["model_ms"]}
    return replace(source, listings=[structs.replace(source.listings[0], **measured)])

"""Read the events of ONNX Runtime's profiler: which nodes ran, where, and for how long."""

import re
from collections.abc import Iterator
from typing import Any

from xbench.backends.base import Kernel

# What ONNX Runtime adds to the name of a node, or of its output, to name the fused node.
FUSED_SUFFIX = re.compile(r"(_quant)?((_bn|_mul)?_nchwc)?(_token_\d+)?$")
LAYOUT_NODES = ("ReorderInput", "ReorderOutput")
MOST_SHAPE_BYTES = 128  # a node whose output is no larger is taken to compute a shape


def passes(events: list[dict[str, Any]], graph: Any) -> Iterator[list[Kernel]]:
    """The kernels of each run of the session, given its optimised ONNX graph."""
    events = sorted(events, key=lambda x: (x["ts"], -x["dur"]))
    for whole in (event for event in events if event["name"] == "model_run"):
        end = whole["ts"] + whole["dur"]
        yield list(_kernels([x for x in events if whole["ts"] <= x["ts"] < end], graph))


def _kernels(events: list[dict[str, Any]], graph: Any) -> Iterator[Kernel]:
    """Of one run of the optimised graph. A loop's or a branch's time holds that of its nodes."""
    named = {each.name: each for each in graph.node}
    unnamed, nested_until = [each for each in graph.node if not each.name], 0
    for event in events:
        if not event["name"].endswith("_kernel_time") or event["ts"] < nested_until:
            continue
        kind, name = event["args"]["op_name"], event["name"].removesuffix("_kernel_time")
        if kind in ("If", "Loop", "Scan"):
            nested_until = event["ts"] + event["dur"]
        ran = named.get(name) or next((each for each in unnamed if each.op_type == kind), None)
        if ran and not ran.name:
            unnamed.remove(ran)
        names = (name, FUSED_SUFFIX.sub("", name), *(ran.output if ran else ()))
        if kind in LAYOUT_NODES:
            yield Kernel(kind, event["dur"] / 1e3, kind="layout")
        else:
            yield Kernel(kind, event["dur"] / 1e3, nodes=names)


def nodes_on_cpu(events: list[dict[str, Any]]) -> list[str]:
    """The type of each profiled node that ran there, but for those that only compute shapes."""
    return [
        facts["op_name"]
        for facts in (event["args"] for event in events)
        if facts.get("provider") == "CPUExecutionProvider"
        and int(facts.get("output_size", 0)) > MOST_SHAPE_BYTES
    ]

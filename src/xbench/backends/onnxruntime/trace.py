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
    for run in events:
        if run["name"] == "model_run":
            end = run["ts"] + run["dur"]
            yield list(_kernels([x for x in events if run["ts"] <= x["ts"] < end], graph))


def _kernels(events: list[dict[str, Any]], graph: Any) -> Iterator[Kernel]:
    """The kernels of one run. A loop's or a branch's time includes that of its nodes."""
    named = {node.name: node for node in graph.node}
    unnamed = [node for node in graph.node if not node.name]
    nested_until = 0
    for event in events:
        if not event["name"].endswith("_kernel_time") or event["ts"] < nested_until:
            continue
        kind = event["args"]["op_name"]
        name = event["name"].removesuffix("_kernel_time")
        if kind in ("If", "Loop", "Scan"):
            nested_until = event["ts"] + event["dur"]
        executed = named.get(name) or next((node for node in unnamed if node.op_type == kind), None)
        if executed and not executed.name:
            unnamed.remove(executed)
        names = (name, FUSED_SUFFIX.sub("", name), *(executed.output if executed else ()))
        if kind in LAYOUT_NODES:
            yield Kernel(kind, event["dur"] / 1e3, kind="layout")
        else:
            yield Kernel(kind, event["dur"] / 1e3, nodes=names)


def nodes_on_cpu(events: list[dict[str, Any]]) -> list[str]:
    """The type of each profiled node that ran on the CPU, unless it only computes a shape."""
    return [
        args["op_name"]
        for args in (event["args"] for event in events)
        if args.get("provider") == "CPUExecutionProvider"
        and int(args.get("output_size", 0)) > MOST_SHAPE_BYTES
    ]

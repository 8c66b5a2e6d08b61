"""One flat record for each cell: the rows of the CSV, and what the Python API returns."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

from xbench.results import findings
from xbench.results.compare import Comparison
from xbench.results.document import Cell, Document, Interval, Layer, Result
from xbench.results.grid import param_names

Record = dict[str, Any]

MEASURED = (
    *("target", "status", "time_ms", "low_ms", "high_ms", "ratio", "ratio_low", "ratio_high"),
    *("verdict", "samples", "gflops", "gbps", "note"),
)


def _ends(interval: Interval | None) -> tuple[float | None, ...]:
    return (interval.value, interval.low, interval.high) if interval else (None,) * 3


def _ms(cell: Cell | None) -> float | None:
    return cell.time_ms.value if cell and cell.time_ms else None


def _case(result: Result, names: list[str]) -> Record:
    return {"operator": result.operator, **{name: result.params.get(name) for name in names}}


def _listed(layers: list[Layer]) -> dict[int, Record]:
    """For each group, its first layer's name and the count of all its layers."""
    sharing = defaultdict(list)
    for layer in layers:
        sharing[layer.group].append(layer)
    return {
        group: {
            "name": first.name,
            "count": sum(x.count for x in (first, *others) if x.variant == first.variant),
        }
        for group, (first, *others) in sharing.items()
    }


def case_records(results: list[Result], layers: list[Layer]) -> list[Record]:
    names, listed = param_names(results), _listed(layers)
    return [_case(result, names) | listed.get(result.group, {}) for result in results]


def cell_records(document: Document) -> list[Record]:
    names, listed = param_names(document.cases), _listed(document.layers)
    unlisted = {"name": None, "count": None} if listed else {}
    return [
        _case(result, names)
        | _measured(result, cell)
        | listed.get(result.group, unlisted)
        | (_explained(document, result, cell) if document.method.explain else {})
        for result, cell in document.cells()
    ]


def _measured(result: Result, cell: Cell) -> Record:
    values = (
        *(cell.target, cell.status, *_ends(cell.time_ms), *_ends(cell.ratio)),
        *(cell.verdict, cell.samples),
        *(findings.rate(result.flops, cell), findings.rate(result.bytes, cell)),
        "; ".join(cell.notes),
    )
    return dict(zip(MEASURED, values, strict=True))


def _explained(document: Document, result: Result, cell: Cell) -> Record:
    target = next(target for target in document.targets if target.label == cell.target)
    share, bound = findings.share_of_limit(result, cell, target) or (None, None)
    return {
        "kernel_name": cell.kernel,
        "share_of_limit": share,
        "bound": bound,
        "peak_bytes": cell.peak_bytes,
        "first_call_ms": cell.first_call_ms,
    }


def change_records(comparison: Comparison) -> list[Record]:
    names = param_names([change.result for change in comparison.changes])
    return [
        _case(change.result, names)
        | {
            "target": change.target,
            "old_ms": _ms(change.old),
            "new_ms": _ms(change.new),
            **dict(zip(("ratio", "ratio_low", "ratio_high"), _ends(change.ratio), strict=True)),
            "machine_ratio": change.machine,
            "verdict": change.verdict,
            "regressed": change.regressed,
        }
        for change in comparison.changes
    ]

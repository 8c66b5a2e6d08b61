"""One flat record for each cell: the rows of the CSV, and what the Python API returns."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from xbench.analysis import findings, machines, totals
from xbench.analysis.compare import Comparison
from xbench.analysis.grid import TARGET, Grid, Row, grids, param_names, variant_axes
from xbench.report import words
from xbench.results.document import Cell, Document, Interval, Layer, Listing, RecordedTarget, Result

Record = dict[str, Any]

MEASURED = (
    *("target", "status", "time_ms", "low_ms", "high_ms", "ratio", "ratio_low", "ratio_high"),
    *("verdict", "samples", "gflops", "gbps", "note"),
)
WHERE = ("typical_ms", "framework", "version", "device", "threads", "hardware")
SAME_TARGET = (
    *("file", "same_target_ratio", "same_target_low", "same_target_high", "same_target_verdict"),
)
EXPLAINED = ("kernel_name", "share_of_limit", "bound", "peak_bytes", "first_call_ms")
FIELDS = ("operator", *MEASURED, *EXPLAINED, *WHERE, *SAME_TARGET, "mean_ms")


def _ends(interval: Interval | None) -> tuple[float | None, ...]:
    return (interval.value, interval.low, interval.high) if interval else (None,) * 3


def _ms(cell: Cell | None) -> float | None:
    return cell.time_ms.value if cell and cell.time_ms else None


def _case(result: Result, names: list[str], target: RecordedTarget | None = None) -> Record:
    """A parameter that the user has named like another column, such as `samples`, gets a _."""
    params = result.params | (target.params if target else {})
    taken = {"operator", *MEASURED, *WHERE, "mean_ms"}
    return {"operator": result.operator} | {n + "_" * (n in taken): params.get(n) for n in names}


def _names(results: list[Result], targets: list[RecordedTarget]) -> list[str]:
    return list(dict.fromkeys([*param_names(results), *(n for t in targets for n in t.params)]))


def _listed(layers: list[Layer]) -> dict[int, dict[str, Record]]:
    """For each group and each list that has it: the first layer's name, and the count of all."""
    sharing = defaultdict(list)
    for layer in layers:
        sharing[layer.group, layer.listing].append(layer)
    found: dict[int, dict[str, Record]] = defaultdict(dict)
    for (group, listing), (first, *others) in sharing.items():
        count = sum(x.count for x in (first, *others) if x.variant == first.variant)
        found[group][listing] = {"name": first.name, "count": count}
    return found


def case_records(results: list[Result], layers: list[Layer]) -> list[Record]:
    names, listed = param_names(results), _listed(layers)
    several = len({layer.listing for layer in layers}) > 1
    return [
        _case(result, names) | layer | ({"listing": listing} if several else {})
        for result in results
        for listing, layer in listed.get(result.group, {"": {}}).items()
    ]


def cell_records(document: Document) -> list[Record]:
    """Programs read these by position too, so a new field goes after all the others."""
    names, listed = _names(document.cases, document.targets), _listed(document.layers)
    unlisted: dict[str, Record] = {"": {"name": None, "count": None} if listed else {}}
    targets = {target.label: target for target in document.targets}
    listings = {listing.name: listing for listing in document.listings}
    same_target = _same_target(document) if document.parts else {}
    return [
        _case(result, names, targets[cell.target])
        | _measured(result, cell, targets[cell.target])
        | layer
        | (_explained(result, cell, targets[cell.target]) if document.method.explain else {})
        | _where(cell, targets[cell.target], document)
        | (_covered(listings.get(listing)) if listings else {})
        | same_target.get((result.key, cell.target), {})
        | {"mean_ms": cell.mean_ms}
        for result, cell in document.cells()
        for listing, layer in listed.get(result.group, unlisted).items()
    ]


def total_records(document: Document) -> list[Record]:
    """One for each list, each value of the swept options, and each target."""
    lists = [grid for grid in grids(document) if grid.is_layers]
    sums = zip(lists, totals.by_variant(lists).rows, strict=True) if lists else ()
    records = [record for grid, row in sums for record in _totals(grid, row, document)]
    names = dict.fromkeys(name for case, _ in records for name in case)
    return [names | case | measured for case, measured in records]


def _totals(grid: Grid, row: Row, document: Document) -> Iterator[tuple[Record, Record]]:
    axis = document.method.versus
    targets = {target.label: target for target in document.targets}
    params = {name: v for name, v in row.params.items() if name not in (totals.LIST, TARGET)}
    for title, entry in zip(grid.columns, row.entries, strict=True):
        target = targets[str(grid.variant.get(TARGET, title))]
        cell = entry.cell if entry else Cell(target.label, "failed")
        compared = (
            variant_axes(f"{axis} {title.removeprefix(f'{words.title(axis)} ')}") if axis else {}
        )
        measured = _measured(Result(0, row.operator, {}, []), cell, target) | _where(
            cell, target, document
        )
        for name in ("samples", "gflops", "gbps", "typical_ms"):
            del measured[name]
        yield (
            {"listing": grid.list_name} | params | compared,
            measured
            | {"status": cell.status if entry else "missing"}
            | {"layers": totals.layer_count(grid.rows)}
            | _covered(grid.listing or Listing(grid.list_name))
            | {"model_ms": totals.model_ms(grid)},
        )


def _where(cell: Cell, target: RecordedTarget, document: Document) -> Record:
    settings = target.settings
    values = (
        *(cell.typical_ms if cell.time_ms else None, target.framework, target.version),
        *(settings.get("device"), settings.get("threads"), target.hardware(document.machine)),
    )
    return dict(zip(WHERE, values, strict=True))


def _covered(listing: Listing | None) -> Record:
    if listing is None:
        return dict.fromkeys(("listing", "covered", "left_out"))
    left_out = "; ".join(f"{count} {kind}" for kind, count in listing.left_out.items())
    return {"listing": listing.name, "covered": listing.covered, "left_out": left_out or None}


def _same_target(document: Document) -> dict[tuple[object, str], Record]:
    return {
        (key, f"{name} {label}"): dict(
            zip(SAME_TARGET, (name, *_ends(cell.ratio), cell.verdict), strict=True)
        )
        for (key, name, label), cell in machines.same_target_cells(document).items()
    }


def _measured(result: Result, cell: Cell, target: RecordedTarget) -> Record:
    values = (
        *(target.own_label, cell.status, *_ends(cell.time_ms), *_ends(cell.ratio)),
        *(cell.verdict, cell.samples),
        *(findings.rate(result.flops, cell), findings.rate(result.bytes, cell)),
        "; ".join(cell.notes),
    )
    return dict(zip(MEASURED, values, strict=True))


def _explained(result: Result, cell: Cell, target: RecordedTarget) -> Record:
    share, bound = findings.share_of_limit(result, cell, target) or (None, None)
    found = (cell.kernel, share, bound, cell.peak_bytes, cell.first_call_ms)
    return dict(zip(EXPLAINED, found, strict=True))


def change_records(comparison: Comparison) -> list[Record]:
    changes = comparison.changes
    names = _names([change.result for change in changes], [change.target for change in changes])
    return [
        _case(change.result, names, change.target)
        | {
            "target": change.target.own_label,
            "old_ms": _ms(change.old),
            "new_ms": _ms(change.new),
            **dict(zip(("ratio", "ratio_low", "ratio_high"), _ends(change.ratio), strict=True)),
            "machine_ratio": change.machine,
            "verdict": change.verdict,
            "regressed": change.regressed,
            "may_hide": change.may_hide,
        }
        for change in changes
    ]

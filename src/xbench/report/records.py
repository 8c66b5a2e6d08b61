"""One flat record for each cell: the rows of the CSV, and what the Python API returns."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from xbench.analysis import findings, machines, totals
from xbench.analysis.compare import Change, Comparison
from xbench.analysis.grid import TARGET, grids, grouped, param_names, variant_axes
from xbench.report import page_faults, words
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
CHANGED = (
    *("target", "old_ms", "new_ms", "ratio", "ratio_low", "ratio_high", "machine_ratio"),
    *("verdict", "regressed", "may_hide"),
)
OF_CELLS_ONLY = ("samples", "gflops", "gbps", "typical_ms")
FIELDS = ("operator", *MEASURED, *EXPLAINED, *WHERE, *SAME_TARGET, "mean_ms")


def _ends(interval: Interval | None) -> tuple[float | None, ...]:
    return (interval.value, interval.low, interval.high) if interval else (None,) * 3


def _record(result: Result, names: list[str], own: Mapping[str, str], fields: Record) -> Record:
    """A parameter that the user has named like a field, such as `count`, gets a _."""
    params = {**result.params, **own}
    return (
        {"operator": result.operator}
        | {n + "_" * (n in fields): params.get(n) for n in names}
        | fields
    )


def _names(results: list[Result], targets: list[RecordedTarget]) -> list[str]:
    return list(dict.fromkeys([*param_names(results), *(n for t in targets for n in t.params)]))


def _listed(layers: list[Layer]) -> dict[int, dict[str, Record]]:
    """For each group and each list that has it: the first layer's name, and the count of all."""
    found: dict[int, dict[str, Record]] = defaultdict(dict)
    for (group, listing), own in grouped(layers, lambda x: (x.group, x.listing)).items():
        count = sum(layer.count for layer in own if layer.variant == own[0].variant)
        found[group][listing] = {"name": own[0].name, "count": count}
    return found


def case_records(results: list[Result], layers: list[Layer]) -> list[Record]:
    names, listed = param_names(results), _listed(layers)
    several = len({layer.listing for layer in layers}) > 1
    return [
        _record(result, names, {}, layer | ({"listing": listing} if several else {}))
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
    records = []
    for result, cell in document.cells():
        target = targets[cell.target]
        for listing, layer in listed.get(result.group, unlisted).items():
            fields = _measured(result, cell, target) | layer
            fields |= _explained(result, cell, target) if document.method.explain else {}
            fields |= _where(cell, target, document)
            fields |= _covered(listings.get(listing)) if listings else {}
            fields |= same_target.get((result.key, cell.target), {}) | {"mean_ms": cell.mean_ms}
            records.append(_record(result, names, target.params, fields))
    return records


def total_records(document: Document) -> list[Record]:
    """One for each list, each value of the swept options, and each target."""
    document = page_faults.with_footnote(document)
    lists, axis = [grid for grid in grids(document) if grid.is_layers], document.method.versus
    rows = totals.by_variant(lists).rows if lists else []
    names = dict.fromkeys(n for row in rows for n in row.params if n not in (totals.LIST, TARGET))
    targets, records = {target.label: target for target in document.targets}, []
    for grid, row in zip(lists, rows, strict=True):
        for title, entry in zip(grid.columns, row.entries, strict=True):
            target = targets[str(grid.variant.get(TARGET, title))]
            cell = entry.cell if entry else Cell(target.label, "failed")
            record: Record = {"listing": grid.list_name} | {n: row.params.get(n) for n in names}
            if axis:
                record |= variant_axes(f"{axis} {title.removeprefix(f'{words.title(axis)} ')}")
            record |= _measured(Result(0, "", {}, []), cell, target) | _where(
                cell, target, document
            )
            record["status"] = cell.status if entry else "missing"
            record["layers"] = totals.layer_count(grid.rows)
            record |= _covered(grid.listing or Listing(grid.list_name))
            record["model_ms"] = totals.model_ms(grid)
            records.append({name: v for name, v in record.items() if name not in OF_CELLS_ONLY})
    return records


def _where(cell: Cell, target: RecordedTarget, document: Document) -> Record:
    values = (
        *(cell.typical_ms if cell.time_ms else None, target.framework, target.version),
        *map(target.settings.get, ("device", "threads")),
    )
    return dict(zip(WHERE, (*values, target.hardware(document.machine)), strict=True))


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
    notes = cell.notes
    if cell.fault_share >= page_faults.LARGE_SHARE:
        notes = [*notes, page_faults.note([cell.fault_share], [target])]
    values = (
        *(target.own_label, cell.status, *_ends(cell.time_ms), *_ends(cell.ratio)),
        *(cell.verdict, cell.samples),
        *(findings.rate(result.flops, cell), findings.rate(result.bytes, cell)),
        "; ".join(notes),
    )
    return dict(zip(MEASURED, values, strict=True))


def _explained(result: Result, cell: Cell, target: RecordedTarget) -> Record:
    share, bound = findings.share_of_limit(result, cell, target) or (None, None)
    found = (cell.kernel, share, bound, cell.peak_bytes, cell.first_call_ms)
    return dict(zip(EXPLAINED, found, strict=True))


def change_records(comparison: Comparison) -> list[Record]:
    changes = comparison.changes
    names = _names([change.result for change in changes], [change.target for change in changes])
    return [_record(x.result, names, x.target.params, _changed(x)) for x in changes]


def _changed(change: Change) -> Record:
    old, new = (_ends(cell.time_ms if cell else None)[0] for cell in (change.old, change.new))
    values = (change.target.own_label, old, new, *_ends(change.ratio), change.machine)
    return dict(
        zip(CHANGED, (*values, change.verdict, change.regressed, change.may_hide), strict=True)
    )

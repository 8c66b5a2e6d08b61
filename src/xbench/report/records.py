"""One flat record for each cell: the rows of the CSV, and what the Python API returns."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from xbench.analysis import findings, machines, parts, totals
from xbench.analysis.arrange import grids
from xbench.analysis.compare import CellChange, RunComparison
from xbench.analysis.grid import TARGET, grouped, merged_order
from xbench.report import page_faults
from xbench.results.document import (
    Cell,
    CellId,
    Document,
    Interval,
    Layer,
    Listing,
    Measurement,
    RecordedTarget,
    Result,
)

Record = dict[str, Any]

TIME = ("time_ms", "low_ms", "high_ms")
RATIO = ("ratio", "ratio_low", "ratio_high")
SAME_TARGET_RATIO = ("same_target_ratio", "same_target_low", "same_target_high")
MEASURED = ("target", "status", *TIME, *RATIO, "verdict", "samples", "gflops", "gbps", "note")
WHERE = ("typical_ms", "framework", "version", "device", "threads", "hardware")
EXPLAINED = ("kernel_name", "share_of_limit", "bound", "peak_bytes", "first_call_ms")
COLUMNS = ["operator", *MEASURED, *WHERE, "mean_ms"]  # those that every run's CSV has
FIELDS = (*COLUMNS, *EXPLAINED, "file", *SAME_TARGET_RATIO, "same_target_verdict", "items_per_s")


def _ends(names: tuple[str, ...], interval: Interval | None) -> Record:
    if interval is None:
        return dict.fromkeys(names)
    return dict(zip(names, (interval.value, interval.low, interval.high), strict=True))


def _record(
    result: Result, names: list[str], of_target: Mapping[str, str], fields: Record
) -> Record:
    """A parameter that the user has named like a field, such as `count`, gets a _."""
    params = {**result.params, **of_target}
    record: Record = {"operator": result.operator}
    for name in names:
        record[f"{name}_" if name in fields else name] = params.get(name)
    return record | fields


def _param_names(results: list[Result], targets: list[RecordedTarget]) -> list[str]:
    of_targets = [name for target in targets for name in target.params]
    return list(dict.fromkeys(merged_order(result.params for result in results) + of_targets))


def _listed(layers: list[Layer]) -> dict[int, dict[str, Record]]:
    """For each group and each list that has it: the first layer's name, and the count of all."""
    by_group: dict[int, dict[str, Record]] = defaultdict(dict)
    for (group, listing), alike in grouped(layers, lambda x: (x.group, x.listing)).items():
        count = totals.count_in_one_variant(alike)
        by_group[group][listing] = {"name": alike[0].name, "count": count}
    return by_group


def case_records(results: list[Result], layers: list[Layer]) -> list[Record]:
    names = _param_names(results, [])
    listed = _listed(layers)
    several = len({layer.listing for layer in layers}) > 1
    return [
        _record(result, names, {}, layer | ({"listing": listing} if several else {}))
        for result in results
        for listing, layer in listed.get(result.group, {"": {}}).items()
    ]


def main_records(document: Document) -> list[Record]:
    return part_records(document) if document.is_profiled else cell_records(document)


def part_records(document: Document) -> list[Record]:
    """One for each case, target and part. All that belongs to no module is one part."""
    names = _param_names(document.cases, document.targets)
    rows = [row for grid in grids(document) for row in grid.rows]
    records = []
    for row in rows:
        for split in parts.splits(row, with_missing=True):
            for column, (result, _, target) in split.cells.items():
                for part in parts.with_one_other(split.parts):
                    fields = {
                        "part": part.name,
                        "target": target.own_label,
                        "time_ms": part.ms(column),
                        "share": part.ms(column) / row.ms(column),
                        "kernels": "; ".join(part.kernels(column)),
                    }
                    records.append(_record(result, names, target.params, fields))
    return records


def missing_profiles(document: Document, *, timed_only: bool = False) -> list[str]:
    """Why cells have no parts, which the records of parts have no place to say."""
    if not document.is_profiled:
        return []
    reasons = []
    for _, cell in document.cells():
        if cell.time_ms and (reason := parts.why_missing(cell)):
            reasons.append(f"{cell.target} has no profile: {reason.removesuffix('.')}.")
        elif not (cell.time_ms or timed_only):
            reasons.append(f"{cell.target} has no time ({cell.status}): {'; '.join(cell.notes)}")
    return list(dict.fromkeys(reasons))


def cell_records(document: Document) -> list[Record]:
    """Programs read these by position too, so a new field goes after all the others."""
    names = _param_names(document.cases, document.targets)
    listed = _listed(document.layers)
    unlisted: dict[str, Record] = {"": {"name": None, "count": None} if listed else {}}
    listings = {listing.name: listing for listing in document.listings}
    same_target = _same_target(document) if document.parts else {}
    has_model = any(result.display.family == "model" for result in document.cases)
    records = []
    for key, measured in document.measurements().items():
        for listing, layer in listed.get(measured.result.group, unlisted).items():
            fields = _measured(measured) | layer
            if document.method.explain:
                fields |= _explained(measured)
            fields["typical_ms"] = measured.cell.typical_ms if measured.cell.time_ms else None
            fields |= _where(measured.target, document)
            if listings:
                fields |= _covered(listings.get(listing))
            fields |= same_target.get(key, {})
            fields["mean_ms"] = measured.cell.mean_ms
            if has_model:
                fields["items_per_s"] = findings.items_per_second(measured)
                fields["peak_bytes"] = measured.cell.peak_bytes
            records.append(_record(measured.result, names, measured.target.params, fields))
    return records


def total_records(document: Document) -> list[Record]:
    """One for each list, each value of the swept options, and each target."""
    lists = [grid for grid in grids(page_faults.with_footnote(document)) if grid.is_layers]
    rows = totals.as_rows(lists).rows if lists else []
    names = dict.fromkeys(n for row in rows for n in row.params if n not in (totals.LIST, TARGET))
    targets = {target.label: target for target in document.targets}
    records = []
    for grid, row in zip(lists, rows, strict=True):
        for column, key in enumerate(grid.columns):
            target = targets[key.target or str(grid.swept[TARGET])]
            total = row.cell(column)
            record: Record = {"listing": grid.list_name} | {n: row.params.get(n) for n in names}
            if axis := document.method.versus:
                record[axis] = key.versus.value if key.versus else None
            record |= _outcome(total, target)
            record["note"] = "; ".join(total.notes) if total else ""
            record |= _where(target, document)
            record["layers"] = totals.layer_count(grid.rows)
            record |= _covered(grid.listing or Listing(grid.list_name))
            record["model_ms"] = totals.model_ms(grid)
            records.append(record)
    return records


def _outcome(cell: Cell | None, target: RecordedTarget) -> Record:
    return {
        "target": target.own_label,
        "status": cell.status if cell else "missing",
        **_ends(TIME, cell.time_ms if cell else None),
        **_ends(RATIO, cell.ratio if cell else None),
        "verdict": cell.verdict if cell else None,
    }


def _measured(measured: Measurement) -> Record:
    result, cell, target = measured
    notes = cell.notes
    if cell.fault_share >= page_faults.LARGE_SHARE:
        notes = [*notes, page_faults.note([cell.fault_share], [target])]
    return _outcome(cell, target) | {
        "samples": cell.samples,
        "gflops": findings.rate(result.flops, cell),
        "gbps": findings.rate(result.bytes, cell),
        "note": "; ".join(notes),
    }


def _explained(measured: Measurement) -> Record:
    cell = measured.cell
    share, bound = findings.share_of_limit(measured) or (None, None)
    values = (cell.kernel, share, bound, cell.peak_bytes, cell.first_call_ms)
    return dict(zip(EXPLAINED, values, strict=True))


def _where(target: RecordedTarget, document: Document) -> Record:
    return {
        "framework": target.framework,
        "version": target.version,
        "device": target.settings.get("device"),
        "threads": target.settings.get("threads"),
        "hardware": target.hardware(document.machine),
    }


def _covered(listing: Listing | None) -> Record:
    if listing is None:
        return dict.fromkeys(("listing", "covered", "left_out"))
    left_out = "; ".join(f"{count} {kind}" for kind, count in listing.left_out.items())
    return {"listing": listing.name, "covered": listing.covered, "left_out": left_out or None}


def _same_target(document: Document) -> dict[CellId, Record]:
    fields = {}
    for name, measurements in machines.against_first_file(document).items():
        for (case, label), (_, cell, _) in measurements.items():
            fields[case, machines.joined_label(name, label)] = {
                "file": name,
                **_ends(SAME_TARGET_RATIO, cell.ratio),
                "same_target_verdict": cell.verdict,
            }
    return fields


def change_records(comparison: RunComparison) -> list[Record]:
    changes = comparison.changes
    names = _param_names([x.result for x in changes], [x.target for x in changes])
    return [_record(x.result, names, x.target.params, _changed(x)) for x in changes]


def _changed(change: CellChange) -> Record:
    def ms(cell: Cell | None) -> float | None:
        return cell.time_ms.value if cell and cell.time_ms else None

    return {
        "target": change.target.own_label,
        "old_ms": ms(change.old),
        "new_ms": ms(change.new),
        **_ends(RATIO, change.ratio),
        "machine_ratio": change.drift,
        "verdict": change.verdict,
        "regressed": change.regressed,
        "may_hide": change.may_hide,
    }

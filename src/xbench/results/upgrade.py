"""Fills in what the files of earlier releases leave unsaid. No other module knows of such files."""

import re
from math import isfinite
from statistics import fmean, median

from xbench.results.document import Cell, Display, Document, Layer, Listing, Result, Value

# Settings that went unrecorded, with the value that was in effect.
UNRECORDED: dict[str, dict[str, Value]] = {
    "jax": {"compile": True},
    "onnxruntime": {"weights": "input"},
}
FAMILIES = {"dwconv": "convolution", "conv2d": "convolution", "pool": "pooling"}
NEUTRAL: dict[str, Value] = {
    "stride": 1,
    "dilation": 1,
    "groups": 1,
    "padding": "same",
    "bias": False,
    "broadcast": "none",
    "other_shape": "= shape",
    "other_dtype": "= dtype",
}
OFTEN_SLOW = 1 / 3


def upgrade(document: Document) -> None:
    """Changes a document that has no `revision` in place. Its times and ratios stay as they are."""
    for part in document.parts.values():
        upgrade(part)
    for target in document.targets:
        for name, value in UNRECORDED.get(target.backend, {}).items():
            target.settings.setdefault(name, value)
    for layer in document.layers:
        layer.swept = _swept(layer.variant)
    for listing in document.listings:
        _upgrade_listing(listing, document.layers)
    for result in document.cases:
        _upgrade_result(result)
    document.notes += _on_slow_spells(document.cases)


def _swept(variant: str) -> dict[str, Value]:
    """The values in a text such as 'kernel 7, dtype float16'."""
    values: dict[str, Value] = {}
    for phrase in filter(None, variant.split(", ")):
        name, _, text = phrase.partition(" ")
        if re.fullmatch("[0-9]{1,18}", text):
            values[name] = int(text)
        else:
            values[name] = {"True": True, "False": False}.get(text, text)
    return values


def _upgrade_listing(listing: Listing, layers: list[Layer]) -> None:
    # A model's time was saved for each batch, whatever else was swept.
    for variant, ms in list(listing.variant_ms.items()):
        for layer in layers:
            if layer.listing == listing.name and _swept(variant).items() <= layer.swept.items():
                listing.variant_ms[layer.variant] = ms
    # Setting is_model would take away the ratio that the total showed.
    if not listing.is_model and (listing.model_ms or listing.name.endswith(".onnx")):
        listing.notes.append("No sum of layers ranks the runtimes: use xbench model for that.")


def _upgrade_result(result: Result) -> None:
    result.estimator = result.estimator or "median"
    if not result.display.family:
        result.display = _display(result)
    if result.display.has_weights is None:
        result.display.has_weights = result.operator in ("conv2d", "dwconv", "linear", "norm")
    if result.operator == "expr":
        result.params = {name: _as_number(value) for name, value in result.params.items()}
    for cell in result.cells:
        _upgrade_cell(cell, by_median=result.estimator != "fastest")


def _display(result: Result) -> Display:
    op = result.params.get("op")
    return Display(
        family=FAMILIES.get(result.operator, result.operator),
        name=f"{op} pool" if result.operator == "pool" else str(op or result.operator),
        shape="",
        beside=[name for name in result.params if name != "op"],
        neutral=NEUTRAL,
        bare=["op", "dtype", "pass"],
        binary=["size"],
        naming=["op", "kernel"],
        layout_matters=result.operator == "dwconv",
    )


def _as_number(value: Value) -> Value:
    """A float of --let was saved as its repr."""
    try:
        number = float(value)
    except (ValueError, OverflowError):
        return value
    return number if isfinite(number) and repr(number) == value else value


def _upgrade_cell(cell: Cell, by_median: bool) -> None:
    if not cell.note_kinds:
        cell.note_kinds = ["ratio" if x.startswith("unclear") else "time" for x in cell.notes]
    cell.disturbed = bool(cell.time_ms) and any("; run again" in note for note in cell.notes)
    for round_ in cell.rounds:
        if by_median and round_.kept():
            round_.median_ms = median(round_.kept())


def _on_slow_spells(results: list[Result]) -> list[str]:
    """Files whose times are medians say that the machine was slow, but not by how much."""
    timed = [r for r in results if r.estimator != "fastest" and any(c.time_ms for c in r.cells)]
    notes = []
    if timed and (share := fmean(result.slow_share for result in timed)) > OFTEN_SLOW:
        notes.append(
            f"The machine was slow for {share:.0%} of the run. "
            "typical_ms in --format csv covers all of it."
        )
    if slow := sum(not result.saw_full_speed for result in timed):
        where = f" in {slow} of {len(timed)} cases" if slow < len(timed) else ""
        notes.append(f"The machine never reached full speed{where}, so the times may be too high.")
    return notes

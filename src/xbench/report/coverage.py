"""What a total leaves out, and so what it can and cannot decide."""

from __future__ import annotations

from collections.abc import Iterator
from math import floor

from xbench.analysis import totals
from xbench.analysis.grid import Grid
from xbench.report import words
from xbench.results import legacy
from xbench.results.document import Document, Layer, Listing


def sentences(listing: Listing, layers: list[Layer]) -> list[str]:
    share = totals.coverage(listing, layers)
    shown = f"{floor(round(share * 100, 6))}%"  # so that 79.9% does not read as enough
    said = []
    if listing.covered is not None:
        said.append(f"The total covers {shown} of the measured time of {listing.name}.")
    elif listing.left_out:
        listed = totals.listed_count(listing, layers)
        whole = listed + sum(listing.left_out.values())
        said.append(
            f"The total covers {listed:,} of the {whole:,} layers of {listing.name}, {shown} by "
            "count; their share of its time is not known."
        )
    if listing.left_out:
        kinds = sorted(listing.left_out.items(), key=lambda item: -item[1])
        texts = [f"{count:,} {kind}" for kind, count in kinds]
        said.append(f"Left out: {words.listed(texts, most=len(texts))}.")
    if share < totals.ENOUGH_COVERED:
        said.append(f"A total that covers under {totals.ENOUGH_COVERED:.0%} names no winner.")
    elif listing.heavy_left_out:
        heavy = words.listed(listing.heavy_left_out)
        said.append(f"{heavy} may be much of the work, so the total names no winner.")
    if legacy.is_model(listing):
        said.append(f"To see which runtime runs {listing.name} fastest, use xbench model.")
    return [" ".join(said)] * bool(said) + listing.notes


def of_document(document: Document) -> list[str]:
    said = [text for listing in document.listings for text in sentences(listing, document.layers)]
    return said + list(_limits_of_a_sum(document) if document.layers else ())


def of_list(grid: Grid, document: Document) -> list[str]:
    own = sentences(grid.listing, document.layers) if grid.listing else []
    return [*own, *_limits_of_a_sum(document)]


def _limits_of_a_sum(document: Document) -> Iterator[str]:
    yield "A total is the sum of its layers, each timed alone: not a whole-model time."
    if compiled := [
        target.label for target in document.targets if target.settings.get("compile") is True
    ]:
        yield f"On {words.listed(compiled)}, each layer was compiled alone, so none were fused."


def model_time(grid: Grid) -> list[str]:
    """The time of the model itself, to hold against the total."""
    ms = totals.model_ms(grid)
    if not (grid.listing and ms):
        return []
    where = grid.listing.model_target or "torch"
    return [f"The whole model took {words.digits(ms)} ms on {where}, in one eager pass."]

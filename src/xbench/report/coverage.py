"""What a total leaves out, and so what it can and cannot decide."""

from math import floor

from xbench.analysis import totals
from xbench.analysis.arrange import grids
from xbench.analysis.grid import Grid
from xbench.report import words
from xbench.results.document import Document, Layer, Listing


def sentences(listing: Listing, layers: list[Layer]) -> list[str]:
    share = totals.coverage(listing, layers)
    shown = f"{floor(round(share * 100, 6))}%"  # so that 79.9% does not read as enough
    texts = []
    if listing.covered is not None:
        what = listing.name if listing.model_ms else f"the operators in {listing.name}"
        texts.append(f"The total covers {shown} of the measured time of {what}.")
    elif listing.left_out:
        listed = totals.listed_count(listing, layers)
        whole = listed + sum(listing.left_out.values())
        texts.append(
            f"The total covers {listed:,} of the {whole:,} layers of {listing.name}, {shown} by "
            "count; their share of its time is not known."
        )
    if listing.left_out:
        kinds = sorted(listing.left_out.items(), key=lambda item: -item[1])
        counts = [f"{count:,} {kind}" for kind, count in kinds]
        texts.append(f"Left out: {words.listed(counts, most=None)}.")
    if share < totals.ENOUGH_COVERED:
        texts.append(f"A total that covers under {totals.ENOUGH_COVERED:.0%} names no winner.")
    elif listing.heavy_left_out:
        heavy = words.listed(listing.heavy_left_out)
        texts.append(f"{heavy} may be much of the work, so the total names no winner.")
    if listing.is_model:
        texts.append("No sum of layers ranks the runtimes: use xbench model for that.")
    return [" ".join(texts), *listing.notes] if texts else listing.notes


def of_document(document: Document) -> list[str]:
    lists = [grid for grid in grids(document) if grid.is_layers] if document.layers else []
    texts: list[str] = []
    for listing in document.listings:
        whole = [_whole_model(listing, grid) for grid in lists if grid.listing is listing]
        texts += dict.fromkeys(text for text in whole if text)
        texts += sentences(listing, document.layers)
    if document.layers:
        texts.append("A total is the sum of its layers, each timed alone: not a whole-model time.")
        if compiled := [x.label for x in document.targets if x.settings.get("compile") is True]:
            texts.append(f"On {words.listed(compiled)}, each layer was compiled alone, not fused.")
    return texts


def _whole_model(listing: Listing, grid: Grid) -> str:
    """The time of the model itself, beside that of its layers on the same target."""
    label = listing.model_target
    ms = totals.model_ms(grid)
    if ms is None:
        return ""
    text = f"Run whole and eagerly on {label or 'torch'}, {listing.name} took {words.digits(ms)} ms"
    if listing.variant_ms:
        text += f" at {grid.title}"
    if label in grid.titles and (total := totals.total_time(grid.rows, grid.titles.index(label))):
        text += f"; its layers sum to {words.digits(total.value)} ms"
    return f"{text}."

"""How much of a model its total covers, in words."""

from __future__ import annotations

from math import floor

from xbench.analysis import totals
from xbench.report import words
from xbench.results.document import Document, Layer, Listing

NO_WINNER = (
    f"That is under {totals.ENOUGH_COVERED:.0%}, so the total cannot name a winner for the model."
)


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
    if share < totals.ENOUGH_COVERED:
        said.append(NO_WINNER)
    if listing.left_out:
        kinds = sorted(listing.left_out.items(), key=lambda item: -item[1])
        texts = [f"{count:,} {kind}" for kind, count in kinds]
        said.append(f"Left out: {words.listed(texts, most=len(texts))}.")
    return [" ".join(said)] * bool(said) + listing.notes


def of_document(document: Document) -> list[str]:
    return [text for listing in document.listings for text in sentences(listing, document.layers)]

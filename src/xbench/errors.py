"""The errors that a user sees as one message, without a traceback."""

from collections.abc import Iterable

OTHER_WORK = "`xbench expr` times any other operator, and `xbench model` a whole model."


class XbenchError(Exception):
    """Something cannot run. The message names the cause and the remedy."""

    exit_code = 1


class UsageError(XbenchError):
    """A bad option or a bad input file."""

    exit_code = 2


def suggest(word: str, choices: Iterable[str]) -> str:
    """The sentence that follows an unknown name: the nearest valid one, then all of them."""
    from difflib import get_close_matches

    known = list(choices)
    nearest = get_close_matches(word[:100], known, n=1, cutoff=0.5)
    hint = f"Did you mean '{nearest[0]}'? " if nearest else ""
    return f"{hint}Choose from: {', '.join(known)}."

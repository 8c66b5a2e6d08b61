"""A framework's error, short enough for a footnote."""

import re

MOST_CHARACTERS = 400
# Where in its own source a C++ runtime raised the error, which comes before the reason.
SOURCE_PLACE = re.compile(
    r"(Exception from |Check '.*?' failed at )?\S+\.(cc|cpp|h|hpp):\d+:? ?"
    r"(([\w:<>,*& ]+ )?\w+(::~?\w+)+\(.*?\)( const)? )?"  # the function's signature
)


def reason(text: str) -> str:
    """Its first line that says something. The middle of a long one is left out, never the end."""
    lines = [line for raw in text.splitlines() if (line := SOURCE_PLACE.sub("", raw).strip())]
    said = ""
    for line in lines:  # a line that ends in a colon only announces the next
        said = f"{said} {line}".strip()
        if not said.endswith(":"):
            break
    half = MOST_CHARACTERS // 2
    return said if len(said) <= MOST_CHARACTERS else f"{said[:half]} ... {said[-half:]}"


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {reason(str(error))}"

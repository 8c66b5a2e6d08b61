"""A framework's error, short enough for a footnote."""

import re

MOST_CHARACTERS = 400
# Where in its own source a C++ runtime raised the error, which comes before the reason.
SOURCE_PLACE = re.compile(
    r"(Exception from |Check '.*?' failed at )?\S+\.(cc|cpp|h|hpp):\d+:? ?"
    r"(([\w:<>,*& ]+ )?\w+(::~?\w+)+\(.*?\)( const)? )?"  # the function's signature
)


def reason(text: str) -> str:
    """The first line that says something. The middle of a long one is left out, never the end."""
    message = ""
    for line in text.splitlines():
        message = f"{message} {SOURCE_PLACE.sub('', line).strip()}".strip()
        if message and not message.endswith(":"):  # a colon only announces the next line
            break
    if len(message) <= MOST_CHARACTERS:
        return message
    half = MOST_CHARACTERS // 2
    return f"{message[:half]} ... {message[-half:]}"


def summary(error: BaseException) -> str:
    return f"{type(error).__name__}: {reason(str(error))}"

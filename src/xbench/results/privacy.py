"""Results are shared, and a path under the home folder holds the user's name."""

import os
import re


def without_home(text: str) -> str:
    home = os.path.expanduser("~").rstrip("/")
    return re.sub(rf"(?<![\w./~-]){re.escape(home)}/", "~/", text) if home else text

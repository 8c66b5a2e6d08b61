"""The threads of NumPy's OpenBLAS. A worker imports NumPy with one, as a pool does not survive
a fork. Other BLAS libraries read their environment variables.
"""

import ctypes
import sys
from itertools import product
from typing import Any


def set_threads(count: int) -> None:
    if function := _openblas("set_num_threads"):
        function(count)


def threads() -> int | None:
    function = _openblas("get_num_threads")
    return int(function()) if function else None


def _openblas(function: str) -> Any:
    """That function of the library, or None. NumPy's wheels decorate the names."""
    core = sys.modules.get("numpy._core._multiarray_umath")
    library = ctypes.CDLL((core or sys.modules["numpy.core._multiarray_umath"]).__file__)
    for prefix, suffix in product(("scipy_", ""), ("64_", "")):
        if symbol := getattr(library, f"{prefix}openblas_{function}{suffix}", None):
            return symbol
    return None

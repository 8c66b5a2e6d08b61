"""The outputs of code that has no reference. A worker saves them, and xbench compares them."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from xbench.ops.values import Array


@dataclass
class Outputs:
    arrays: list[Array] = field(default_factory=list)
    # Each array's dtype in the framework, as NumPy has no bfloat16; empty for a Python number.
    dtypes: list[str] = field(default_factory=list)
    computed_in: list[str] = field(default_factory=list)  # other dtypes whose rounding reached them
    unchecked: str = ""  # why they cannot be compared, such as "its result is random"
    model_name: str = ""  # between different models, a difference is not judged
    # A few values of each tensor that the code was given, to tell whether two columns got the same.
    given: dict[str, list[float]] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)  # names in `given` that the code cannot reach
    is_view: bool = False  # of an input
    drift: float = 0  # the relative L2 distance that rounding may add up to in a deep network
    # For each array, once rounding has been measured: the error that it explains in any element,
    # and how many elements it tips over a step, such as that of a round() or a sort.
    rounding: list[float] = field(default_factory=list)
    tipped: list[int] = field(default_factory=list)
    # With those come the tensors that the code was given, if an integer array may index them.
    operands: list[Array] = field(default_factory=list)

    @property
    def is_blank(self) -> bool:
        """Whether all its floats are NaN or infinite, as those of any other work might be."""
        floats = [array for array in self.arrays if array.dtype.kind in "fc" and array.size]
        return bool(floats) and not any(np.isfinite(array).any() for array in floats)

    def save(self, path: str) -> None:
        counts = {"arrays": len(self.arrays), "operands": len(self.operands)}
        np.savez(path, *self.arrays, *self.operands, facts=json.dumps(vars(self) | counts))

    @classmethod
    def load(cls, path: Path | str) -> Outputs:
        with np.load(path, allow_pickle=False) as file:
            facts = json.loads(str(file["facts"]))
            count = facts.pop("arrays")
            saved = [file[f"arr_{n}"] for n in range(count + facts.pop("operands"))]
        return cls(arrays=saved[:count], operands=saved[count:], **facts)

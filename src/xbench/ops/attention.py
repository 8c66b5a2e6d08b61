"""Scaled dot-product attention, with an optional causal mask and grouped key and value heads."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from xbench.ops.base import Operator
from xbench.ops.case import BATCH, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec
from xbench.ops.dtypes import is_float


class Attention(Operator):
    params = (
        replace(BATCH, help="Sequences.", cuda_default="8", columns=("b", "batchsize", "mb", "bs")),
        Param(
            "heads",
            "count",
            "12",
            "Query heads.",
            columns=("numheads", "nheads", "nhead", "qheads"),
            short=" h{}",
        ),
        Param(
            "kv_heads",
            "count",
            "heads",
            "Key and value heads; each serves an equal share of the query heads.",
            ("heads",),
            neutral="= heads",
            columns=("numkvheads", "nkvheads", "numkeyvalueheads"),
            short="/{}",
        ),
        Param(
            "length",
            "count",
            "128,512",
            "Queries in a sequence.",
            columns=("seq", "seqlen", "sequencelength", "qlen", "querylength"),
            short=" len {}",
            shrinks="extent",
        ),
        Param(
            "kv_length",
            "count",
            "length",
            "Keys and values in a sequence.",
            ("length",),
            neutral="= length",
            columns=("kvlen", "kvseqlen", "keylength"),
            short="/{}",
            shrinks="extent",
        ),
        Param(
            "head_size",
            "count",
            "64",
            "Width of each query, key and value.",
            columns=("headdim", "dhead"),
            short=" d{}",
        ),
        Param(
            "causal",
            "switch",
            "off",
            "Query i sees only keys 0 to i. Leave it off for one new token.",
            neutral=False,
            columns=("iscausal",),
        ),
        DEPTH,
        DTYPE,
        PASS,
    )
    examples = ("--length 128..1024:x2 --causal", "--length 1 --kv-length 2K --kv-heads 12,4")
    family = "attention"

    def resolve(self, chosen: dict[str, Any]) -> Case:
        params, implied = dict(chosen), {}
        for own in ("heads", "length"):
            if params[f"kv_{own}"] == own:
                implied[f"kv_{own}"], params[f"kv_{own}"] = f"= {own}", params[own]
        case = Case(self.name, params, implied)
        if case.heads % case.kv_heads:
            raise Impossible(f"--kv-heads {case.kv_heads} does not divide --heads {case.heads}")
        return case

    def forward_operands(self, case: Case) -> list[Spec]:
        keys = (case.batch, case.kv_heads, case.kv_length, case.head_size)
        return [
            replace(self.result(case), name="query"),
            Spec("key", keys, case.dtype),
            Spec("value", keys, case.dtype),
        ]

    def result(self, case: Case) -> Spec:
        return Spec("output", (case.batch, case.heads, case.length, case.head_size), case.dtype)

    def flops(self, case: Case) -> int:
        return _flops(case, case.length * case.kv_length)

    def useful_flops(self, case: Case) -> int:
        if not case.causal:
            return self.flops(case)
        side = min(case.length, case.kv_length)
        return _flops(case, side * (side + 1) // 2 + (case.length - side) * side)

    def undefined(self, case: Case) -> str | None:
        return None if is_float(case.dtype) else "attention is defined on floats"

    def chain(self, case: Case) -> int:
        return 1


def _flops(case: Case, pairs: int) -> int:
    """Two products, over this many pairs of a query and a key in each head."""
    return int(4 * case.batch * case.heads * pairs * case.head_size * (3 if case.backward else 1))

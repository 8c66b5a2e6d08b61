"""Scaled dot-product attention, with an optional causal mask and grouped key and value heads."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np
from numpy.random import RandomState

from xbench.ops import attention_reference, values
from xbench.ops.attention_reference import PERIODS
from xbench.ops.base import Operator
from xbench.ops.case import BATCH, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec
from xbench.ops.dtypes import is_float, reach
from xbench.ops.reference import Part
from xbench.ops.values import Array, around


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
        return 1  # the reference needs queries that repeat, and an output's rows do not

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        return self._random(case, rng, PERIODS[0])

    def probes(self, case: Case, rng: RandomState) -> Iterator[list[Array]]:
        # Equal scores that overflow a plain exp, and few values, so that a missed key shows.
        query, key, _, *upstream = self._random(case, rng, PERIODS[0])
        query[..., 0], query[..., 1:] = 32, 0
        key[..., 0] = 4 * round(sqrt(case.head_size))
        spec = self.operands(case)[2]
        few = values.signs(spec, rng, 4 / case.kv_length, around(spec.shape, 2))
        yield [query, key, few, *upstream]
        query, key, _, *upstream = self._random(case, rng, PERIODS[1])
        large = values.scaled(spec, rng, 2.0 ** (reach(case.dtype) * 0.25))
        yield [query, key, large, *upstream]

    def _random(self, case: Case, rng: RandomState, period: int) -> list[Array]:
        """Each head's queries and upstream gradients repeat with this period."""
        query, key, value, *upstream = self.operands(case)
        rows = replace(query, shape=(case.batch, case.heads, period, case.head_size))
        repeat = np.arange(case.length) % period
        queries, *flows = (values.random(rows, rng).take(repeat, 2) for _ in (query, *upstream))
        return [queries, values.random(key, rng), values.random(value, rng), *flows]

    def reference(
        self, case: Case, inputs: list[Array], output: Spec, actual: Array
    ) -> Iterator[Part]:
        return attention_reference.parts(case, inputs, output)


def _flops(case: Case, pairs: int) -> int:
    """Two products, over this many pairs of a query and a key in each head."""
    return int(4 * case.batch * case.heads * pairs * case.head_size * (3 if case.backward else 1))

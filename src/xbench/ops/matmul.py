"""Matrix products: of two data tensors, and of data with a layer's weight."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from xbench.ops.base import Operator
from xbench.ops.case import BATCH, BIAS, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec

SIDES = ("m", "n", "k")


def _side(name: str, text: str, short: str) -> Param:
    return Param(name, "count", "size", text, ("size",), short=short, shrinks="extent")


class Matmul(Operator):
    params = (
        replace(
            BATCH,
            help="Products, each with its own two matrices.",
            cuda_default=None,
            columns=("b", "batchsize", "batchcount", "mb", "bs"),
        ),
        Param("size", "count", "128,512,1024", "Each of m, n and k that is not given."),
        _side("m", "Rows of the first matrix.", " m{}"),
        _side("n", "Columns of the second matrix.", " n{}"),
        _side("k", "Terms in each sum.", " k{}"),
        Param(
            "transpose",
            "word",
            "none",
            "With b, the second matrix is stored as (n, k).",
            ("none", "b"),
            neutral="none",
        ),
        DEPTH,
        DTYPE,
        PASS,
    )
    examples = ("--size 64..1024:x2", "--batch 12 --m 197 --n 197 --k 64 --transpose none,b")
    family = "matrix product"
    shorthands = ("size",)

    def unused(self, given: set[str]) -> set[str]:
        return {"size"} if given >= set(SIDES) else set()

    def resolve(self, chosen: dict[str, Any]) -> Case:
        params = dict(chosen)
        size = params.pop("size", None)
        following = [name for name in SIDES if params[name] == "size"]
        if following and size is None:
            raise Impossible("--m, --n and --k are all given, so none of them can be 'size'")
        params |= dict.fromkeys(following, size)
        implied = dict.fromkeys(following[1:], f"= {following[0]}") if following else {}
        return Case(self.name, params, implied)

    def forward_operands(self, case: Case) -> list[Spec]:
        second = (case.n, case.k) if case.transpose == "b" else (case.k, case.n)
        return [
            Spec("input", (case.batch, case.m, case.k), case.dtype),
            Spec("other", (case.batch, *second), case.dtype),
        ]

    def result(self, case: Case) -> Spec:
        return Spec("output", (case.batch, case.m, case.n), case.dtype)

    def flops(self, case: Case) -> int:
        return int(2 * self.result(case).size * case.k * (3 if case.backward else 1))


class Linear(Operator):
    params = (
        Param(
            "rows",
            "count",
            "1,16,256",
            "Rows of the input: the batch times the tokens.",
            listed_default="1",
            columns=("tokens",),
            short=" {}",
            shrinks="extent",
        ),
        Param(
            "in_features",
            "count",
            "768",
            "Width of the input.",
            columns=("inputfeatures", "indim", "fanin"),
            short="x{}",
            shrinks="extent",
        ),
        Param(
            "out_features",
            "count",
            "in-features",
            "Width of the output.",
            ("in-features",),
            columns=("outputfeatures", "outdim", "fanout", "units"),
            short=">{}",
            shrinks="extent",
        ),
        BIAS,
        DEPTH,
        DTYPE,
        PASS,
    )
    examples = ("--rows 1..256:x4", "--rows 197 --in-features 768 --out-features 3072 --bias")
    family = "matrix product"

    def resolve(self, chosen: dict[str, Any]) -> Case:
        if chosen["out_features"] != "in-features":
            return Case(self.name, chosen)
        params = chosen | {"out_features": chosen["in_features"]}
        return Case(self.name, params, {"out_features": "= in features"})

    def forward_operands(self, case: Case) -> list[Spec]:
        return [
            Spec("input", (case.rows, case.in_features), case.dtype),
            Spec("weight", (case.out_features, case.in_features), case.dtype, "weight"),
            *([Spec("bias", (case.out_features,), case.dtype, "bias")] if case.bias else []),
        ]

    def result(self, case: Case) -> Spec:
        return Spec("output", (case.rows, case.out_features), case.dtype)

    def flops(self, case: Case) -> int:
        products, bias = (3, 2) if case.backward else (1, 1)
        return int(self.result(case).size * (2 * case.in_features * products + case.bias * bias))

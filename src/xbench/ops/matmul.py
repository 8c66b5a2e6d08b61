"""Matrix products: of two data tensors, and of data with a layer's weight."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import RandomState

from xbench.ops import products, values
from xbench.ops.base import Operator
from xbench.ops.case import BATCH, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec
from xbench.ops.dtypes import HALVES
from xbench.ops.params import BIAS
from xbench.ops.reference import Part, sum_over
from xbench.ops.values import Array, View, around

SIDES = ("m", "n", "k")
ROUNDINGS = 64  # room for Strassen-like methods; TF32 is still a hundred times too coarse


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

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        return _inputs(self.operands(case), self.chain(case), rng)

    def probes(self, case: Case, rng: RandomState) -> Iterator[list[Array]]:
        specs = self.operands(case)
        return _probes(case, specs, around(specs[1].shape, 2 if case.transpose == "b" else 1), rng)

    def reference(
        self, case: Case, inputs: list[Array], output: Spec, actual: Array
    ) -> Iterator[Part]:
        return _parts(inputs[0], inputs[1], case.transpose == "b", None, inputs[-1], output, actual)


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

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        specs, layers = self.operands(case), self.chain(case)
        arrays = _inputs(specs, layers, rng)
        if case.bias and layers > 1:
            arrays[2] = values.small(specs[2], rng, 1 / layers)
        return arrays

    def probes(self, case: Case, rng: RandomState) -> Iterator[list[Array]]:
        specs = self.operands(case)
        return _probes(case, specs, around(specs[1].shape, 1), rng)

    def reference(
        self, case: Case, inputs: list[Array], output: Spec, actual: Array
    ) -> Iterator[Part]:
        if output.name == "bias gradient":
            fields = sum_over(inputs[-1], "ab->b", case.dtype)
            return iter([Part(output.shape, (slice(None),), **fields)])
        first, weight, upstream = inputs[0][None], inputs[1][None], inputs[-1][None]
        bias = inputs[2] if case.bias else None
        return _parts(first, weight, True, bias, upstream, output, actual[None])


def _inputs(specs: list[Spec], layers: int, rng: RandomState) -> list[Array]:
    terms = specs[0].shape[-1]
    arrays = products.ordinary(specs, terms, rng)
    if layers > 1:
        arrays[1] = products.steady(specs[1], terms, layers, rng)
        arrays[1][..., range(terms), range(terms)] = 1
    return arrays


def _probes(case: Case, specs: list[Spec], second: View, rng: RandomState) -> Iterator[list[Array]]:
    first = around(specs[0].shape, -1)
    gradient_terms = max(specs[-1].shape[-2:]) if case.backward else 1
    yield from products.probes(case, specs, rng, first[1], gradient_terms, (first, second))
    if case.dtype in HALVES:  # a sum that is kept in 16 bits stalls on terms of one sign
        arrays = products.ordinary(specs, first[1], rng)
        yield [np.abs(arrays[0]), np.abs(arrays[1]), *arrays[2:]]


def _parts(
    first: Array,
    second: Array,
    transposed: bool,
    bias: Array | None,
    upstream: Array,
    output: Spec,
    actual: Array,
) -> Iterator[Part]:
    """Each gradient of a product is a product too. Every array has a batch axis."""
    if transposed:
        second = second.swapaxes(1, 2)
    if output.name == "output":
        return _product(first, second, bias, output.dtype, actual)
    if output.name == "input gradient":
        return _product(upstream, second.swapaxes(1, 2), None, output.dtype, actual)
    left, right = (upstream, first) if transposed else (first, upstream)
    return _product(left.swapaxes(1, 2), right, None, output.dtype, actual)


def _product(
    left: Array, right: Array, bias: Array | None, dtype: str, actual: Array
) -> Iterator[Part]:
    if actual.shape[:2] == (1, 1):
        batches = rows = np.zeros(1, int)
    else:
        fold = products.folding(right.shape[2])
        expected = np.einsum("bmk,bk->bm", left, np.einsum("bkn,n->bk", right, fold))
        expected += 0 if bias is None else bias @ fold
        batches, rows = products.suspects(np.einsum("bmn,n->bm", actual, fold), expected, dtype)
    for batch in set(batches.tolist()):
        own = rows[batches == batch]
        fields = products.rows_of(left[batch, own], right[batch], bias, dtype)
        yield Part(
            actual.shape, (batch, own), roundings=4 if dtype in HALVES else ROUNDINGS, **fields
        )

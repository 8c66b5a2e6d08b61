"""Matrix products: of two data tensors, and of data with a layer's weight."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import RandomState

from xbench.ops import products
from xbench.ops.base import Operator
from xbench.ops.case import BATCH, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec
from xbench.ops.dtypes import HALVES
from xbench.ops.params import BIAS
from xbench.ops.reference import Regions, sum_over
from xbench.ops.values import Array, Probes, around

SIDES = ("m", "n", "k")
ROUNDINGS = 64  # room for Strassen-like methods; TF32 is still a hundred times too coarse


def _side(name: str, text: str, short: str) -> Param:
    return Param(name, "count", "size", text, ("size",), short=short)


class MatrixProduct(Operator):
    """Its operands are two factors, then any bias. A `linear` has no batch axis."""

    family = "matrix product"

    def flops(self, case: Case) -> int:
        outputs = self.result(case).size
        terms = self.operands(case)[0].shape[-1]
        return products.flops(case, outputs * terms, outputs)

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        specs = self.operands(case)
        terms = specs[0].shape[-1]
        diagonal = (..., range(terms), range(terms))
        return products.inputs(specs, terms, rng, self.chain(case), diagonal)

    def probes(self, case: Case, rng: RandomState) -> Probes:
        specs = self.operands(case)
        views = around(specs[0].shape, -1), around(specs[1].shape, -1 if _transposed(case) else -2)
        terms = specs[0].shape[-1]
        gradient_terms = max(self.result(case).shape[-2:])
        yield from products.probes(case, specs, rng, terms, gradient_terms, views)
        if case.dtype in HALVES:  # a sum that is kept in 16 bits stalls on terms of one sign
            first, second, *rest = products.inputs(specs, terms, rng)
            yield [np.abs(first), np.abs(second), *rest]

    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        """Each gradient of a product is a product too."""
        if output.name == "bias gradient":
            return iter([sum_over(inputs[-1], "ab->b", case.dtype)])
        arrays = (*inputs[:2], inputs[-1], actual)
        first, second, upstream, actual = (x[None] if x.ndim == 2 else x for x in arrays)
        if _transposed(case):
            second = second.swapaxes(1, 2)
        if output.name == "output":
            bias = inputs[2] if case.params.get("bias") else None
            return _product(first, second, bias, case.dtype, actual)
        if output.name == "input gradient":
            return _product(upstream, second.swapaxes(1, 2), None, case.dtype, actual)
        left, right = (upstream, first) if _transposed(case) else (first, upstream)
        return _product(left.swapaxes(1, 2), right, None, case.dtype, actual)


class Matmul(MatrixProduct):
    params = (
        replace(BATCH, help="Products, each with its own two matrices.", cuda_default=None),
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
    shorthands = ("size",)

    def unused(self, given: set[str]) -> set[str]:
        return {"size"} if given >= set(SIDES) else set()

    def resolve(self, chosen: dict[str, Any]) -> Case:
        params = dict(chosen)
        size = params.pop("size", None)
        following = [name for name in SIDES if params[name] == "size"]
        if following and size is None:
            raise Impossible("--m, --n and --k are all given, so none of them can be 'size'")
        implied = {}
        for name in following:
            params[name] = size
            if name != following[0]:
                implied[name] = f"= {following[0]}"
        return Case(self.name, params, implied)

    def forward_operands(self, case: Case) -> list[Spec]:
        second = (case.n, case.k) if case.transpose == "b" else (case.k, case.n)
        return [
            Spec("input", (case.batch, case.m, case.k), case.dtype),
            Spec("other", (case.batch, *second), case.dtype),
        ]

    def result(self, case: Case) -> Spec:
        return Spec("output", (case.batch, case.m, case.n), case.dtype)


class Linear(MatrixProduct):
    params = (
        Param(
            "rows",
            "count",
            "1,16,256",
            "Rows of the input: the batch times the tokens.",
            short=" {}",
        ),
        Param("in_features", "count", "768", "Width of the input.", short="x{}"),
        Param(
            "out_features",
            "count",
            "in-features",
            "Width of the output.",
            ("in-features",),
            short=">{}",
        ),
        BIAS,
        DEPTH,
        DTYPE,
        PASS,
    )
    examples = ("--rows 1..256:x4", "--rows 197 --in-features 768 --out-features 3072 --bias")

    def forward_operands(self, case: Case) -> list[Spec]:
        operands = [
            Spec("input", (case.rows, case.in_features), case.dtype),
            Spec("weight", (case.out_features, case.in_features), case.dtype, "weight"),
        ]
        if case.bias:
            operands.append(Spec("bias", (case.out_features,), case.dtype, "bias"))
        return operands

    def result(self, case: Case) -> Spec:
        return Spec("output", (case.rows, case.out_features), case.dtype)


def _transposed(case: Case) -> bool:
    """Whether the second factor is stored as (n, k), as a weight always is."""
    return bool(case.params.get("transpose", "b") == "b")


def _product(left: Array, right: Array, bias: Array | None, dtype: str, actual: Array) -> Regions:
    if actual.shape[:2] == (1, 1):  # one row needs no checksum
        batches = rows = np.zeros(1, int)
    else:
        fold = products.folding(right.shape[2])
        expected = np.einsum("bmk,bk->bm", left, np.einsum("bkn,n->bk", right, fold))
        if bias is not None:
            expected += bias @ fold
        batches, rows = products.suspects(np.einsum("bmn,n->bm", actual, fold), expected, dtype)
    for batch in set(batches.tolist()):
        batch_rows = rows[batches == batch]
        region = products.rows_of(left[batch, batch_rows], right[batch], bias, dtype)
        roundings = 4 if dtype in HALVES else ROUNDINGS
        yield replace(region, view=actual.shape, index=(batch, batch_rows), roundings=roundings)

"""Scaled dot-product attention, with an optional causal mask and grouped key and value heads."""

from dataclasses import replace
from math import sqrt
from typing import Any

import numpy as np
from numpy.random import RandomState

from xbench.ops import values
from xbench.ops.base import Operator
from xbench.ops.case import BATCH, DEPTH, DTYPE, PASS, Case, Impossible, Param, Spec
from xbench.ops.dtypes import HALVES, reach
from xbench.ops.reference import (
    CLAMPED_EXP,
    Region,
    Regions,
    Sized,
    bias_of_equal_terms,
    exactly,
    slices,
)
from xbench.ops.values import Array, Probes, around

PERIODS = (5, 7)  # primes, so that no block of rows lines up with another


class Attention(Operator):
    params = (
        replace(BATCH, help="Sequences.", cuda_default="8"),
        Param("heads", "count", "12", "Query heads.", short=" h{}"),
        Param(
            "kv_heads",
            "count",
            "heads",
            "Key and value heads; each serves an equal share of the query heads.",
            ("heads",),
            neutral="= heads",
            short="/{}",
        ),
        Param("length", "count", "128,512", "Queries in a sequence.", short=" len {}"),
        Param(
            "kv_length",
            "count",
            "length",
            "Keys and values in a sequence.",
            ("length",),
            neutral="= length",
            short="/{}",
        ),
        Param("head_size", "count", "64", "Width of each query, key and value.", short=" d{}"),
        Param(
            "causal",
            "switch",
            "off",
            "Query i sees only keys 0 to i. Leave it off for one new token.",
            neutral=False,
        ),
        DEPTH,
        DTYPE,
        PASS,
    )
    examples = ("--length 128..1024:x2 --causal", "--length 1 --kv-length 2K --kv-heads 12,4")
    family = "attention"
    floats_only = True

    def resolve(self, chosen: dict[str, Any]) -> Case:
        case = super().resolve(chosen)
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

    def chain(self, case: Case) -> int:
        return 1  # the reference needs queries that repeat, and an output's rows do not

    def inputs(self, case: Case, rng: RandomState) -> list[Array]:
        return self._random(case, rng, PERIODS[0])

    def probes(self, case: Case, rng: RandomState) -> Probes:
        # Equal scores that overflow a plain exp, and few values, so that a missed key shows.
        query, key, _, *upstream = self._random(case, rng, PERIODS[0])
        query[..., 0] = 32
        query[..., 1:] = 0
        key[..., 0] = 4 * round(sqrt(case.head_size))
        value = self.operands(case)[2]
        sparse = values.signs(value, rng, 4 / case.kv_length, around(value.shape, 2))
        yield [query, key, sparse, *upstream]
        query, key, _, *upstream = self._random(case, rng, PERIODS[1])
        large = values.scaled(value, rng, 2.0 ** (reach(case.dtype) * 0.25))
        yield [query, key, large, *upstream]
        yield self._peaked(case, rng, sign=1)

    def negative_probes(self, case: Case, rng: RandomState) -> Probes:
        yield self._peaked(case, rng, sign=-1)

    def _peaked(self, case: Case, rng: RandomState, sign: int) -> list[Array]:
        """Huge scores, at a level that differs between rows, and one key that stands out.

        Two scores of a row are equal or far apart, so rounding them to 16 bits changes nothing.
        """
        query, key, *rest = self._random(case, rng, PERIODS[0])
        batches, heads, rows = np.ogrid[: case.batch, : case.heads, : case.length]
        query[..., 0] = sign * np.where((batches + heads + rows % PERIODS[0]) % 2, 32, 80)
        query[..., 1:] = 0
        peaks = values.peaks((case.batch * case.kv_heads, case.kv_length, 1), rng)
        heights = (12 + 4 * peaks) * sqrt(case.head_size)
        key[..., 0] = values.stored(heights, case.dtype).reshape(key.shape[:3])
        return [query, key, *rest]

    def _random(self, case: Case, rng: RandomState, period: int) -> list[Array]:
        """Each head's queries and upstream gradients repeat with this period."""
        query, key, value = self.forward_operands(case)
        distinct = replace(query, shape=(case.batch, case.heads, period, case.head_size))
        repeat = np.arange(case.length) % period
        queries = values.random(distinct, rng).take(repeat, 2)
        upstream = [values.random(distinct, rng).take(repeat, 2)] if case.backward else []
        return [queries, values.random(key, rng), values.random(value, rng), *upstream]

    def reference(self, case: Case, inputs: list[Array], output: Spec, actual: Array) -> Regions:
        """Rows with equal queries share their scores, so each distinct query is computed once."""
        heads = case.batch * case.kv_heads
        queries, keys, all_values, *upstream = (x.reshape(heads, -1, *x.shape[2:]) for x in inputs)
        period = _period([queries, *upstream])
        slack = CLAMPED_EXP * case.length * case.kv_length
        for chunk in slices(heads, queries.shape[1] * keys[0].size):
            key, value = exactly(keys[chunk]), exactly(all_values[chunk])
            total, size = np.zeros_like(key), np.zeros_like(key)
            roundings = 8.0
            for first in range(period):
                query = exactly(queries[chunk, :, first, None])
                rows = EqualRows(query, key, value, np.arange(first, case.length, period), case)
                if case.dtype not in HALVES:  # exp magnifies the rounding of a score
                    roundings = max(roundings, 64 + 4 * rows.largest_score)
                index = np.s_[chunk, :, first::period]
                if output.name == "output":
                    terms = np.count_nonzero(value, axis=2).max() + np.count_nonzero(query[0, 0])
                    expected, bound = rows.output()
                    yield Region(
                        queries.shape, index, expected, bound, roundings, terms, slack=slack
                    )
                    continue
                flow = exactly(upstream[0][chunk, :, first, None])
                expected, bound = rows.gradient(output.name, flow)
                if output.name == "query gradient":
                    terms = case.kv_length
                    yield Region(
                        queries.shape, index, expected, bound, roundings, terms, slack=slack
                    )
                else:
                    total += expected.sum(axis=1, keepdims=True)
                    size += bound.sum(axis=1, keepdims=True)
            if output.name in ("key gradient", "value gradient"):
                terms = case.length * queries.shape[1] + case.kv_length
                roundings += bias_of_equal_terms(case.length, case.dtype)
                yield Region(keys.shape, (chunk,), total, size, roundings, terms, slack=slack)


def _flops(case: Case, pairs: int) -> int:
    """Two products, over this many pairs of a query and a key in each head."""
    return int(4 * case.batch * case.heads * pairs * case.head_size * (3 if case.backward else 1))


class EqualRows:
    """The rows that share one query. Axes are (kv head, query head, row or key, width)."""

    def __init__(self, query: Array, key: Array, value: Array, rows: Array, case: Case) -> None:
        """`rows` are their positions in the sequence."""
        self.query, self.key, self.value = query, key, value
        self.count = len(rows)
        self.scale = 1 / sqrt(case.head_size)
        scores = key @ query.swapaxes(2, 3) / sqrt(case.head_size)
        self.largest_score = float(np.abs(scores).max())
        self.weights: Array = np.exp(scores - scores.max(axis=2, keepdims=True))
        self.last_keys = np.minimum(rows, case.kv_length - 1) if case.causal else None
        self.normaliser = self._sum_over_keys(self.weights, np.ones_like(self.weights))

    def output(self) -> Sized:
        mean = self._mean(self.value)
        return mean, np.maximum(self._spread(self.value), np.abs(mean))

    def gradient(self, name: str, upstream: Array) -> Sized:
        """The rows' own query gradient, or what they add to the keys' or the values' gradient."""
        of_probabilities = self.value @ upstream.swapaxes(2, 3)
        centre = self._mean(of_probabilities)
        strength = np.linalg.norm(upstream, axis=3, keepdims=True) * np.abs(self.value).max()
        if name == "query gradient":
            mean_key = self._mean(self.key)
            expected = self.scale * (self._mean(of_probabilities * self.key) - centre * mean_key)
            return expected, self.scale * strength * (self._spread(self.key) + np.abs(mean_key))
        share = self._sum_over_rows(np.ones_like(centre))
        if name == "value gradient":
            return share * upstream, share * np.abs(upstream)
        of_scores = share * of_probabilities - self._sum_over_rows(centre)
        size = self.scale * np.abs(self.query) * share * strength
        return self.scale * self.query * of_scores, size

    def _mean(self, by_key: Array) -> Array:
        """For each row, the sum over its keys of probability times `by_key`."""
        return self._sum_over_keys(self.weights, by_key) / self.normaliser

    def _spread(self, by_key: Array) -> Array:
        """The root of the sum of the squares of `_mean`'s terms."""
        squares = self._sum_over_keys(np.square(self.weights), np.square(by_key))
        return np.sqrt(squares) / self.normaliser

    def _sum_over_rows(self, by_row: Array) -> Array:
        """For each key, the sum over the rows that see it of probability times `by_row`."""
        shares = by_row / self.normaliser
        if self.last_keys is None:
            seeing = self.count * shares
        else:
            ending = np.zeros_like(self.weights)
            np.add.at(np.moveaxis(ending, 2, 0), self.last_keys, np.moveaxis(shares, 2, 0))
            seeing = np.cumsum(ending[:, :, ::-1], axis=2)[:, :, ::-1]
        return self.weights * seeing

    def _sum_over_keys(self, weights: Array, by_key: Array) -> Array:
        if self.last_keys is None:
            return weights.swapaxes(2, 3) @ by_key
        return np.cumsum(weights * by_key, axis=2)[:, :, self.last_keys]


def _period(arrays: list[Array]) -> int:
    """After how many rows the arrays repeat. Arrays that never do are checked too, slowly."""
    length: int = arrays[0].shape[2]
    for period in PERIODS:
        if all(np.array_equal(x[:, :, period:], x[:, :, :-period]) for x in arrays):
            return min(period, length)
    return length

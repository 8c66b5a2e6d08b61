"""Attention and its gradients in full, at a cost that is linear in the length.

The inputs have only a few distinct queries in each head, which changes nothing for a kernel. The
rows of one query share their scores, and under a causal mask differ only in where their sums stop.
"""

from __future__ import annotations

from collections.abc import Iterator
from math import sqrt

import numpy as np

from xbench.ops.case import Case, Spec
from xbench.ops.dtypes import HALVES
from xbench.ops.reference import ALL, Part, bias_of_equal_terms, exactly, slices
from xbench.ops.values import Array

PERIODS = (5, 7)  # primes, so that no block of rows lines up with another


class Rows:
    """The rows that share one query. Axes are (kv head, query head, row or key, width)."""

    def __init__(self, query: Array, key: Array, rows: Array | None) -> None:
        """`rows` are their numbers under a causal mask, and None without one."""
        scores = key @ query.swapaxes(2, 3) / sqrt(key.shape[3])
        self.largest_score = float(np.abs(scores).max())
        self.weights: Array = np.exp(scores - scores.max(axis=2, keepdims=True))
        self.last_keys = None if rows is None else np.minimum(rows, key.shape[2] - 1)
        self.normaliser: Array = self._seen(self.weights, np.ones_like(self.weights))

    def mean(self, by_key: Array) -> Array:
        """For each row, the sum over its keys of probability times `by_key`."""
        return self._seen(self.weights, by_key) / self.normaliser

    def spread(self, by_key: Array) -> Array:
        """The root of the sum of those terms' squares."""
        return np.sqrt(self._seen(np.square(self.weights), np.square(by_key))) / self.normaliser

    def collected(self, by_row: Array, count: int) -> Array:
        """For each key, the sum over the `count` rows of probability times `by_row`."""
        shares = by_row / self.normaliser
        if self.last_keys is None:
            seeing = count * shares
        else:
            ending = np.zeros_like(self.weights)
            np.add.at(np.moveaxis(ending, 2, 0), self.last_keys, np.moveaxis(shares, 2, 0))
            seeing = np.cumsum(ending[:, :, ::-1], axis=2)[:, :, ::-1]
        collected: Array = self.weights * seeing
        return collected

    def _seen(self, weights: Array, by_key: Array) -> Array:
        if self.last_keys is None:
            return weights.swapaxes(2, 3) @ by_key
        return np.cumsum(weights * by_key, axis=2)[:, :, self.last_keys]


def parts(case: Case, inputs: list[Array], output: Spec) -> Iterator[Part]:
    heads = case.batch * case.kv_heads
    queries, keys, values, *upstream = (x.reshape(heads, -1, *x.shape[2:]) for x in inputs)
    period = _period([queries, *upstream])
    scale = 1 / sqrt(case.head_size)
    for some in slices(heads, queries.shape[1] * keys[0].size):
        key, value = exactly(keys[some]), exactly(values[some])
        total, size, roundings = np.zeros_like(key), np.zeros_like(key), 8.0
        for first in range(period):
            at, numbers = (
                (some, ALL, slice(first, None, period)),
                np.arange(first, case.length, period),
            )
            query = exactly(queries[some, :, first, None])
            rows = Rows(query, key, numbers if case.causal else None)
            if case.dtype not in HALVES:  # exp magnifies the rounding of a score
                roundings = max(roundings, 64 + 4 * rows.largest_score)
            if output.name == "output":
                mean = rows.mean(value)
                terms = np.count_nonzero(value, axis=2).max() + np.count_nonzero(query[0, 0])
                bound = np.maximum(rows.spread(value), np.abs(mean))
                yield Part(queries.shape, at, mean, bound, roundings, terms)
                continue
            flow = exactly(upstream[0][some, :, first, None])
            pull = value @ flow.swapaxes(2, 3)  # the gradient of each probability
            centre = rows.mean(pull)
            strength = np.linalg.norm(flow, axis=3, keepdims=True) * np.abs(value).max()
            if output.name == "query gradient":
                mean = rows.mean(key)
                expected = scale * (rows.mean(pull * key) - centre * mean)
                bound = scale * strength * (rows.spread(key) + np.abs(mean))
                yield Part(queries.shape, at, expected, bound, roundings, case.kv_length)
                continue
            share = rows.collected(np.ones_like(centre), len(numbers))
            if output.name == "value gradient":
                term, bound = share * flow, share * np.abs(flow)
            else:
                term = scale * query * (share * pull - rows.collected(centre, len(numbers)))
                bound = scale * np.abs(query) * share * strength
            total += term.sum(axis=1, keepdims=True)
            size += bound.sum(axis=1, keepdims=True)
        if output.name in ("key gradient", "value gradient"):
            terms = case.length * queries.shape[1] + case.kv_length
            roundings += bias_of_equal_terms(case.length, case.dtype)
            yield Part(keys.shape, (some,), total, size, roundings, terms)


def _period(arrays: list[Array]) -> int:
    """After how many rows they repeat. Any other inputs are right too, but slow."""
    length: int = arrays[0].shape[2]
    for period in PERIODS:
        if all(np.array_equal(x[:, :, period:], x[:, :, :-period]) for x in arrays):
            return min(period, length)
    return length

"""Arithmetic over many embeddings, a block at a time. They are held in 16 bits."""

from collections.abc import Iterator

import numpy as np

from shardwright.runtime.dtypes import Array

STORED = np.float16
_VALUES_IN_A_BLOCK = 1 << 23
_ROWS_FOR_A_CENTRE, _ROUNDS = 40, 6


def unit(values: Array) -> Array:
    return np.asarray(values / np.maximum(np.linalg.norm(values, axis=-1, keepdims=True), 1e-12))


def stored(values: Array) -> Array:
    return unit(values.astype(np.float32)).astype(STORED)


def blocks(vectors: Array, rows: Array, width: int = 0) -> Iterator[tuple[Array, Array]]:
    """Yields some rows with their vectors. `width` is how many values each will lead to."""
    step = _VALUES_IN_A_BLOCK // max(width, vectors.shape[1])
    for start in range(0, len(rows), step):
        yield (own := rows[start : start + step]), vectors[own].astype(np.float32)


def sample(rows: Array, most: int) -> Array:
    return rows if len(rows) <= most else np.random.RandomState(0).permutation(rows)[:most]


def sums(vectors: Array, rows: Array, groups: Array, weights: Array) -> tuple[Array, Array]:
    """Returns for each group the weighted sum of its vectors among `rows`, and of its weights."""
    count = int(groups.max()) + 1
    totals = np.zeros((count, vectors.shape[1]), np.float32)
    for own, values in blocks(vectors, rows[np.argsort(groups[rows], kind="stable")]):
        found, starts = np.unique(groups[own], return_index=True)
        totals[found] += np.add.reduceat(values * weights[own, None], starts)
    return totals, np.bincount(groups[rows], weights[rows], count).astype(np.float32)


def largest(scores: Array, count: int) -> Array:
    """Returns the places of each row's largest values, in no order."""
    count = min(count, scores.shape[1])
    return np.argpartition(scores, -count, axis=1)[:, -count:]


def nearest_centres(vectors: Array, rows: Array, centres: Array, count: int = 1) -> Array:
    found = (largest(own @ centres.T, count) for _, own in blocks(vectors, rows, len(centres)))
    return np.concatenate([one.copy() for one in found])


def centres(vectors: Array, rows: Array, count: int) -> Array:
    """Runs a few rounds of k-means on a sample, and returns the directions of its clusters."""
    some = vectors[
        np.random.RandomState(0).permutation(sample(rows, 4000 + count * _ROWS_FOR_A_CENTRE))
    ]
    found, every = some[:count].astype(np.float32), np.arange(len(some))
    for _ in range(_ROUNDS):
        groups = nearest_centres(some, every, found)[:, 0]
        totals, sizes = sums(some, every, groups, np.ones(len(some), np.float32))
        found = unit(totals[sizes > 0])
    return np.asarray(found)

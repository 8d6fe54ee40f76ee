"""Finds each image's nearest others cell by cell, so that no image is compared with all."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardwright.auditing import search
from shardwright.auditing.by_model import vectors
from shardwright.runtime.dtypes import Array

_CELL_SIZE, _LARGEST_CELL, _MOST_CELLS, _CELLS_EACH = 600, 3000, 2048, 2
_NEIGHBOURS = 10
_NONE = 2  # No two vectors are farther apart.


class Neighbours(NamedTuple):
    """The arrays have a row for each image. A distance is 1 minus the cosine."""

    rows: Array
    """Its ten nearest, in no order. In a smaller set, the image itself fills the other places."""
    distances: Array
    across: Array
    """Its nearest in another split."""
    distance_across: Array

    @classmethod
    def of(cls, embeddings: Array, splits: Array | None = None) -> "Neighbours":
        every = np.arange(len(embeddings), dtype=np.int32)
        rows = np.repeat(every[:, None], _NEIGHBOURS, axis=1)
        far = np.full(rows.shape, _NONE, np.float32)
        found = cls(rows, far, every, far[:, 0].copy())
        for cell in _cells(embeddings):
            values = embeddings[cell].astype(np.float32)
            distances = 1 - values @ values.T
            np.fill_diagonal(distances, _NONE)
            found._take_nearest(cell, distances)
            if splits is not None:
                distances[splits[cell, None] == splits[cell]] = _NONE
                found._take_across(cell, distances)
        return found

    @property
    def crowd(self) -> Array:
        """The distance to the tenth neighbour. Without ten, it is that of unrelated images."""
        return np.asarray(np.minimum(self.distances.max(axis=1), 1))

    def _take_nearest(self, cell: Array, distances: Array) -> None:
        """An image keeps the neighbours of the cell in which they are nearest."""
        places = vectors.largest(-distances, _NEIGHBOURS)
        nearest, count = np.take_along_axis(distances, places, axis=1), places.shape[1]
        is_better = nearest.sum(axis=1) + _NONE * (_NEIGHBOURS - count) < self.distances[cell].sum(
            axis=1
        )
        self.rows[cell[is_better], :count] = cell[places[is_better]]
        self.distances[cell[is_better], :count] = nearest[is_better]

    def _take_across(self, cell: Array, distances: Array) -> None:
        places, nearest = distances.argmin(axis=1), distances.min(axis=1)
        is_better = nearest < self.distance_across[cell]
        self.across[cell[is_better]] = cell[places[is_better]]
        self.distance_across[cell[is_better]] = nearest[is_better]


def _cells(embeddings: Array) -> Iterator[Array]:
    """Each image lies in the cells of its nearest centres, so near images meet in one of them."""
    rows = np.arange(len(embeddings))
    if len(rows) <= _LARGEST_CELL:
        yield rows
        return
    centres = vectors.centres(embeddings, rows, min(_MOST_CELLS, len(rows) // _CELL_SIZE))
    cells = vectors.nearest_centres(embeddings, rows, centres, _CELLS_EACH)
    for _, places in search.by_key(cells.ravel()):
        yield from _cut(embeddings, places // cells.shape[1])


def _cut(embeddings: Array, rows: Array) -> Iterator[Array]:
    """A crowded cell is halved, with some overlap, along the line in which it differs most."""
    if len(rows) <= _LARGEST_CELL:
        yield rows
        return
    some = embeddings[vectors.sample(rows, 300)].astype(np.float32)
    axis = np.linalg.svd(some - some.mean(axis=0), full_matrices=False)[2][0]
    along = np.concatenate([values @ axis for _, values in vectors.blocks(embeddings, rows)])
    rows, part = rows[np.argsort(along, kind="stable")], len(rows) * 21 // 40
    yield from _cut(embeddings, rows[:part])
    yield from _cut(embeddings, rows[-part:])

"""Finds copies among hashes, in time that grows with their number and not with its square.

Each hash goes to the few cells, of many random directions, that it points at most nearly in any
turn. Copies meet in at least one cell, already turned alike, and each cell is searched by itself.
"""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shardwright.auditing import signature
from shardwright.runtime import parallel
from shardwright.runtime.dtypes import Array
from shardwright.runtime.linking import Linked

# A hash is filed as it is and as its middle, so that a crop is never far from one of the two.
_MARGINS = (0, 0.03)
_CELLS_EACH = 4
_CELL_SIZE, _MOST_CELLS, _CELLS_A_PART = 1000, 4096, 32
_BLOCK = 3000
_NEIGHBOURS, _ALIGNED = 10, 2
# Similarities: to be looked at, to be aligned, to be a copy, and to be one in any crowd.
_COARSELY, _ROUGHLY, _ALIKE, _SURELY = 0.55, 0.36, 0.62, 0.9
_STANDING_OUT = 0.12
_PLAIN = (10, 30)


class Filed(NamedTuple):
    """Hashes in cells. All are arrays of one length."""

    numbers: Array
    cells: Array
    views: Array
    hashes: Array

    def take(self, rows: Array) -> "Filed":
        return Filed(*(column[rows] for column in self))


class Links(NamedTuple):
    pairs: Array
    scores: Array
    crowded: Array
    crowds: Array
    """The similarity of each `crowded` image to its seventh neighbour in some cell."""


def cells_for(images: int) -> int:
    """A power of two, so that a few images more or fewer are searched in the same way."""
    return min(_MOST_CELLS, 1 << (images * len(_MARGINS) * _CELLS_EACH // _CELL_SIZE).bit_length())


@functools.lru_cache(2)
def _directions(cells: int) -> Array:
    """Column `8 * cell + turn` is what points at the cell once it is turned so."""
    drawn = np.random.RandomState(0).standard_normal((cells, 64)).astype(np.float32)
    drawn[:, 0] = 0
    drawn /= np.linalg.norm(drawn, axis=1, keepdims=True)
    axes = np.eye(64, dtype=np.float32).reshape(64, 8, 8)
    turns = [signature.turned(axes, turn).reshape(64, 64) @ drawn.T for turn in range(8)]
    return np.stack(turns, axis=2).reshape(64, -1)


def file_away(numbers: Array, hashes: Array, cells: int) -> Iterator[tuple[int, Filed]]:
    """Groups hashes by the part of the search that each one's cell belongs to."""
    squares, filed = hashes.reshape(-1, signature.TERMS, signature.TERMS), []
    for view, margin in enumerate(_MARGINS):
        coarse = signature.coarse(signature.cropped(signature.terms_of(hashes), margin))
        step = max(8, (1 << 17) // cells)
        nearest = [
            _largest(coarse[at : at + step] @ _directions(cells), _CELLS_EACH)[0]
            for at in range(0, len(coarse), step)
        ]
        cell, turns = np.divmod(np.concatenate(nearest), 8)
        for turn in range(8):
            rows = np.nonzero(turns == turn)[0]
            held = signature.turned(squares[rows], turn)
            filed.append(
                Filed(numbers[rows], cell[turns == turn], np.full(len(rows), view, np.int8), held)
            )
    whole = _joined(filed)
    for part, rows in by_key(whole.cells // _CELLS_A_PART):
        yield part, whole.take(rows)


def find_links(pieces: Iterable[Filed]) -> Links:
    """Enough pairs to link each group of copies, and not every pair in it."""
    filed, sure, found = _joined(pieces), Linked(), list[Links]()
    for _, rows in by_key(filed.cells):
        cell = filed.take(rows)
        # By content, so that the order of the records decides nothing.
        keys = np.column_stack([cell.hashes.reshape(len(rows), -1), cell.views])
        _, firsts, same = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), True, True)
        equal = np.column_stack([cell.numbers[firsts][same], cell.numbers])
        sure.add(equal[equal[:, 0] != equal[:, 1]].tolist())
        found += (_links_in(block, sure) for block in _blocks(cell.take(firsts)))
    stars = np.array(
        [(group[0], n) for group in sure.groups() for n in group[1:]], np.int64
    ).reshape(-1, 2)
    found.append(Links(stars, np.ones(len(stars)), np.zeros(0, np.int64), np.zeros(0)))
    return Links(*map(np.concatenate, zip(*found, strict=True)))


def needed(crowd: Array | float) -> Array:
    """Returns the similarity that makes two images copies.

    Where an image's neighbours are all much like it, as X-rays are, a copy must stand out.
    """
    return np.asarray(np.clip(crowd + 0.45 * (1 - crowd), _ALIKE, _SURELY))


def _blocks(cell: Filed) -> Iterator[Filed]:
    """Images that all look alike crowd a cell. It is cut, with overlap, where they differ most."""
    if len(cell.numbers) <= _BLOCK:
        yield cell
        return
    coarse = signature.coarse(signature.terms_of(cell.hashes))
    axis = np.linalg.eigh(np.cov(coarse.T))[1][:, -1]
    order = np.argsort(coarse @ (axis * np.sign(axis.sum())), kind="stable")
    for rows in (order[: len(order) * 11 // 20], order[len(order) * 9 // 20 :]):
        yield from _blocks(cell.take(rows))


def _links_in(cell: Filed, sure: Linked) -> Links:
    """Pairs that are past doubt go into `sure`, and are not compared again."""
    terms, numbers = signature.terms_of(cell.hashes), cell.numbers
    shown = signature.cropped(terms, 0)
    shown[cell.views > 0] = signature.cropped(terms[cell.views > 0], _MARGINS[1])
    coarse, fine = signature.coarse(shown), signature.fine(shown)
    scores = coarse @ coarse.T
    scores[numbers[:, None] == numbers] = -1
    rows = np.flatnonzero(scores.max(axis=1) > _COARSELY)
    near, closeness = _largest(scores[rows], _NEIGHBOURS)
    rough = np.where(closeness > -1, (fine[near] @ fine[rows, :, None])[..., 0], -1)
    order = np.argsort(-rough, axis=1, kind="stable")
    near, rough = np.take_along_axis(near, order, 1), np.take_along_axis(rough, order, 1)
    crowd = np.zeros(len(terms), np.float32)
    crowd[rows] = rough[:, _NEIGHBOURS * 2 // 3]

    def pairs_at(chosen: Array) -> Array:
        return np.column_stack([rows[np.nonzero(chosen)[0]], near[chosen]])

    sure.add(numbers[pairs_at(rough >= _SURELY)].tolist())
    worth = (rough < _SURELY) & (
        rough >= np.clip(crowd[rows, None] + _STANDING_OUT, _ROUGHLY, 0.75)
    )
    worth[:, _ALIGNED:] = False
    doubtful = np.unique(np.sort(pairs_at(worth), axis=1), axis=0).tolist()
    apart = (pair for pair in doubtful if not sure.are_linked(*numbers[pair].tolist()))
    pairs, alike = [np.zeros((0, 2), np.int64)], [np.zeros(0)]
    for chunk in map(np.array, parallel.chunked(apart, 32)):
        score = signature.similarity(terms[chunk[:, 0]], terms[chunk[:, 1]])
        sure.add(numbers[chunk[score >= _SURELY]].tolist())
        # A spot in the corner of an empty picture looks much like any other such spot.
        detail = signature.detail(terms[chunk.ravel()]).reshape(-1, 2).min(axis=1)
        plainness = np.interp(detail, _PLAIN, (_SURELY, _ALIKE))
        likely = (score < _SURELY) & (
            score >= np.maximum(plainness, needed(crowd[chunk].max(axis=1)))
        )
        pairs.append(numbers[chunk[likely]])
        alike.append(score[likely])
    crowded = needed(crowd) > _ALIKE
    return Links(np.concatenate(pairs), np.concatenate(alike), numbers[crowded], crowd[crowded])


def _largest(scores: Array, count: int) -> tuple[Array, Array]:
    """The places and values of each row's largest, which it overwrites. It beats a partition."""
    rows, places, values = np.arange(len(scores)), [], []
    for _ in range(count):
        places.append(best := scores.argmax(axis=1))
        values.append(scores[rows, best])
        scores[rows, best] = -2
    return np.stack(places, axis=1), np.stack(values, axis=1)


def _joined(pieces: Iterable[Filed]) -> Filed:
    return Filed(*map(np.concatenate, zip(*pieces, strict=True)))


def by_key(keys: Array) -> Iterator[tuple[int, Array]]:
    order = np.argsort(keys, kind="stable")
    values, starts = np.unique(keys[order], return_index=True)
    return zip(values.tolist(), np.split(order, starts[1:]), strict=False)

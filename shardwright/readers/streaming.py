"""Reads samples in any given order, with one visit to a block for all that lie close together."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from shardwright.containers.fields import Fields
from shardwright.readers.chosen import Chosen
from shardwright.readers.shard_records import AsAWhole
from shardwright.runtime import parallel
from shardwright.runtime.dtypes import Array

_LONGEST_GAP = 2048
"""A block that is not needed for this many samples is let go, and fetched again when it is."""
_BYTES_AHEAD, _WHOLE_SHARDS_AHEAD = 48 << 20, 4
_FEW_RECORDS = 2


def samples(chosen: Chosen, numbers: Array, *, has_strays: bool = False) -> Iterator[Fields]:
    """With `has_strays`, a sample may come far from the others of its block, as repeats do."""
    if not len(numbers):
        return
    pieces, records, places = chosen.locate(numbers)
    visits = _visits(chosen, numbers, pieces)
    # Each visit reads its distinct records in rising order. A sample's slot is its place in those.
    span = int(records.max()) + 1
    wanted, slots = np.unique(visits * span + records, return_inverse=True)
    bounds = np.searchsorted(wanted, np.arange(visits.max() + 2) * span)
    piece_of = np.zeros(len(bounds) - 1, np.int64)
    piece_of[visits] = pieces

    def load(visit: int) -> Sequence[bytes]:
        own, piece = wanted[bounds[visit] : bounds[visit + 1]] % span, int(piece_of[visit])
        is_stray = (
            has_strays and len(own) <= _FEW_RECORDS and chosen.pieces[piece].reader is not AsAWhole
        )
        return chosen.records(piece).read(own.tolist(), streaming=not is_stray)

    every = range(len(piece_of))
    loaded = parallel.fetch(load, every, _ahead(chosen)) if chosen.is_remote else map(load, every)
    held: dict[int, Sequence[bytes]] = {}
    parsed: dict[int, list[Fields]] = {}
    columns = (pieces, records, places, visits, slots, slots - bounds[visits])
    for piece, record, place, visit, slot, at, ends_visit, ends_record in _rows(
        *columns, _is_last(visits), _is_last(slots)
    ):
        if visit not in held:
            held[visit] = next(loaded)
        own = parsed.pop(slot, None) or chosen.samples_in(piece, record, held[visit][at])
        if not ends_record:
            parsed[slot] = own
        if ends_visit:
            del held[visit]
        yield own[place]


def _visits(chosen: Chosen, numbers: Array, pieces: Array) -> Array:
    """Returns each sample's visit. They are numbered in the order in which they begin."""
    blocks = chosen.blocks_of(numbers)
    by_block = np.argsort(blocks, kind="stable")
    is_whole = np.array([piece.reader is AsAWhole for piece in chosen.pieces])[pieces[by_block]]
    follows_gap = (np.diff(by_block, prepend=0) > _LONGEST_GAP) & ~is_whole
    begins = (np.diff(blocks[by_block], prepend=-1) != 0) | follows_gap
    visits = np.empty(len(numbers), np.int64)
    visits[by_block] = np.argsort(np.argsort(by_block[begins]))[np.cumsum(begins) - 1]
    return visits


def _ahead(chosen: Chosen) -> int:
    fitting = int(_BYTES_AHEAD // max(piece.block_bytes for piece in chosen.pieces))
    fewest = _WHOLE_SHARDS_AHEAD if any(piece.reader is AsAWhole for piece in chosen.pieces) else 2
    return min(parallel.CONCURRENT_READS, max(fewest, fitting))


def _is_last(values: Array) -> Array:
    """Returns True where a value stands for the last time."""
    last = np.zeros(values.max() + 1, np.int64)
    np.maximum.at(last, values, places := np.arange(len(values)))
    found: Array = last[values] == places
    return found


def _rows(*columns: Array) -> Iterator[tuple[int, ...]]:
    """Turns arrays into Python's numbers a few at a time, since those take far more memory."""
    parts = (
        zip(*(column[at : at + 4096].tolist() for column in columns), strict=True)
        for at in range(0, len(columns[0]), 4096)
    )
    return itertools.chain.from_iterable(parts)

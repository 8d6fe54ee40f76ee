"""Shuffles samples thoroughly, and yet so that each block of a shard is fetched once.

The blocks are shuffled and laid into lanes. Each lane shuffles its samples within a sliding window
of a few blocks, and the lanes then give one sample each in turn. Ranks take the samples in turn as
well, so where their number divides that of the lanes, no two ranks need the same block.
"""

from collections.abc import Sequence

import numpy as np

from shardwright.readers.chosen import Chosen, Piece
from shardwright.readers.drawing import ordinals
from shardwright.readers.shard_records import AsAWhole
from shardwright.runtime.dtypes import Array

LANES = 32
_LANES_OF_WHOLE_SHARDS = 8
_BYTES_IN_WINDOWS = 192 << 20
_BYTES_SHUFFLED_FREELY = 64 << 20


def shuffled(chosen: Chosen, part: int, counts: Array, random: np.random.Generator) -> Array:
    """Returns the numbers of a part's samples in a random order, each as often as `counts` says."""
    own, pieces = chosen.numbers_of(part), [one for one in chosen.pieces if one.part == part]
    numbers = np.repeat(np.arange(own.start, own.stop), counts)
    size = sum(piece.length * piece.shard.sample_bytes for piece in pieces)
    block_length = max(piece.records_per_block * piece.samples_per_record for piece in pieces)
    if size <= _BYTES_SHUFFLED_FREELY or block_length == 1:
        return random.permutation(numbers)

    units, is_whole = chosen.blocks_of(numbers), any(piece.reader is AsAWhole for piece in pieces)
    if not is_whole:  # A sample's repeats should not all come within one window.
        units = units * int(counts.max()) + ordinals(counts)
    distinct, units = np.unique(units, return_inverse=True)
    numbers = numbers[
        np.argsort(random.permutation(len(distinct))[units] + random.random(len(units)))
    ]

    lanes, window = (_LANES_OF_WHOLE_SHARDS, 1) if is_whole else _lanes_and_window(pieces)
    places = np.argsort(np.arange(len(numbers)) % lanes, kind="stable")
    moved = np.arange(len(numbers)) + random.random(len(numbers)) * window * block_length
    order = np.empty_like(numbers)
    order[places] = numbers[np.lexsort((moved, places % lanes))]
    return order


def merged(orders: Sequence[Array], random: np.random.Generator) -> Array:
    """Merges the parts' orders lane by lane, so that each is spread evenly over the whole epoch."""
    if len(orders) == 1:
        return orders[0]
    numbers = np.concatenate(orders)
    lanes = np.arange(len(numbers)) % LANES
    times = [
        (np.arange(len(one)) + LANES * random.random(len(one))) / (len(one) + LANES)
        for one in orders
    ]
    order = np.empty_like(numbers)
    order[np.argsort(lanes, kind="stable")] = numbers[np.lexsort((np.concatenate(times), lanes))]
    return order


def _lanes_and_window(pieces: list[Piece]) -> tuple[int, int]:
    """Returns fewer lanes and fewer blocks in a window where a block is one large record."""
    blocks = max(1, int(_BYTES_IN_WINDOWS // max(piece.block_bytes for piece in pieces)))
    lanes = min(LANES, 1 << (blocks.bit_length() - 1))
    return lanes, blocks // lanes

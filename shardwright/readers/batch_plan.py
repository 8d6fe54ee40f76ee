"""Plans an epoch as batches of sample numbers, each of one shape, without reading a record."""

import heapq

import numpy as np

from shardwright.dataset import bucket_lists
from shardwright.dataset.selection import ShardSlice
from shardwright.errors import UsageError
from shardwright.readers.augmentation import Augmentation
from shardwright.runtime.dtypes import Array


def has_several_shapes(changes: Augmentation) -> bool:
    return bool(changes.features.bucketed) and not (changes.resize and changes.resize.fixed_size)


def shapes_of(chosen: list[ShardSlice]) -> Array:
    """Returns the number of each sample's bucket."""
    numbers: dict[str, int] = {}
    parts = [np.zeros(0, np.uint16)]
    for shard, start, stop in chosen:
        if shard.entry and shard.entry.samples:
            own = [numbers.setdefault(name, len(numbers)) for name in shard.entry.buckets]
            parts.append(np.array(own, np.uint16)[bucket_lists.order_of(shard.entry)[start:stop]])
    return np.concatenate(parts)


def count_batches(counts: Array, batch: int, drop_remainder: bool, ranks: int = 1) -> int:
    """Returns the batches of each rank, given how many samples each shape has."""
    if drop_remainder:
        return int((counts // batch).sum()) // ranks
    each = -(-int((-(-counts // batch)).sum()) // ranks)
    if each * ranks > counts.sum():
        raise UsageError(
            f"{counts.sum():,} samples do not give {ranks} ranks equally many batches. Pass a "
            "larger batch, or drop_remainder=True."
        )
    return each


def epoch(
    shapes: Array, batch: int, drop_remainder: bool, ranks: int, chance: np.random.Generator | None
) -> list[Array]:
    """Returns all ranks' batches, which they take in turn. Without `chance` nothing is shuffled."""
    order = chance.permutation(len(shapes)) if chance else np.arange(len(shapes))
    counts = np.bincount(shapes)
    by_shape = np.split(order[np.argsort(shapes[order], kind="stable")], np.cumsum(counts)[:-1])
    batches = [own[at : at + batch] for own in by_shape for at in range(0, len(own), batch)]
    batches = [one for one in batches if len(one) == batch or not drop_remainder]
    wanted = ranks * count_batches(counts, batch, drop_remainder, ranks)
    # Halving a few batches gives each rank as many, and neither repeats a sample nor drops one.
    while (lacking := wanted - len(batches)) > 0:
        for at in heapq.nlargest(lacking, range(len(batches)), key=lambda at: len(batches[at])):
            if len(batches[at]) > 1:
                batches[at], other = np.array_split(batches[at], 2)
                batches.append(other)
    if not chance:
        return sorted(batches, key=lambda one: int(one[0]))[:wanted]
    return [batches[at] for at in chance.permutation(len(batches))[:wanted]]

"""Deals the places of an epoch out to steps and ranks, without reading a record."""

import dataclasses
import heapq
import warnings
from typing import NamedTuple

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
            f"{counts.sum():,} samples do not give {ranks} ranks equally many batches. Pass "
            "drop_remainder=True, or use fewer ranks."
        )
    return each


class Steps(NamedTuple):
    """Some places of an epoch, in the order of their steps, each with the rank that reads it."""

    places: Array
    steps: Array
    ranks: Array

    def share(self, worker: int, workers: int, done: int) -> "Steps":
        """Returns every `workers`th step but the first `done` of those, counted from 0 again."""
        kept = (self.steps % workers == worker) & (self.steps // workers >= done)
        return Steps(self.places[kept], self.steps[kept] // workers - done, self.ranks[kept])


def in_turn(places: Array, batch: int, ranks: int) -> Steps:
    """The ranks take one sample each in turn, so their number does not change what a step has."""
    count = np.arange(len(places))
    return Steps(places, count // (batch * ranks), count % ranks)


def equal_batches(places: Array, batch: int, drop_remainder: bool, ranks: int) -> Steps:
    """Works as `in_turn` does, and gives every rank a batch in the last step too."""
    steps = count_batches(np.array([len(places)]), batch, drop_remainder, ranks)
    found = in_turn(places[: steps * batch * ranks], batch, ranks)
    if 0 < (last := len(found.places) % (batch * ranks)) < ranks:
        found.steps[-last - ranks :] = steps - 1
    return found


def by_shape(places: Array, shapes: Array, batch: int, drop_remainder: bool, ranks: int) -> Steps:
    """Gathers batches of one shape, which the ranks take in turn. Each place has its shape."""
    counts = np.bincount(shapes)
    groups = np.split(places[np.argsort(shapes, kind="stable")], np.cumsum(counts)[:-1])
    batches = [own[at : at + batch] for own in groups for at in range(0, len(own), batch)]
    batches = [one for one in batches if len(one) == batch or not drop_remainder]
    wanted = ranks * count_batches(counts, batch, drop_remainder, ranks)
    # Halving a few batches gives each rank as many, and neither repeats a sample nor drops one.
    while (lacking := wanted - len(batches)) > 0:
        for at in heapq.nlargest(lacking, range(len(batches)), key=lambda at: len(batches[at])):
            if len(batches[at]) > 1:
                batches[at], other = np.array_split(batches[at], 2)
                batches.append(other)
    batches = sorted(batches, key=lambda one: int(one[len(one) // 2]))[:wanted]
    numbers = np.repeat(np.arange(len(batches)), [*map(len, batches)] or 0)
    return Steps(np.concatenate([places[:0], *batches]), *np.divmod(numbers, ranks))


@dataclasses.dataclass(frozen=True)
class Dealing:
    """All that decides which rank reads a place in which step."""

    world_size: int
    batch: int
    whole_batches: bool
    """True if the reader makes the batches, and False if a loader makes them of its samples."""
    by_shape: bool
    drop_remainder: bool
    equal_length: str | None

    def evened(self, samples: int) -> int:
        """Returns how many samples all ranks get together, if they are given one by one."""
        change = {"drop": -(samples % self.world_size), "pad": -samples % self.world_size, None: 0}
        return samples + change[self.equal_length]

    def deal(self, places: Array, shapes: Array) -> Steps:
        """`shapes` has that of every place in the epoch."""
        if not self.whole_batches:
            return in_turn(np.resize(places, self.evened(len(places))), self.batch, self.world_size)
        sizes = self.batch, self.drop_remainder, self.world_size
        return (
            by_shape(places, shapes[places], *sizes)
            if self.by_shape
            else equal_batches(places, *sizes)
        )

    def deal_rest(self, places: Array, shapes: Array) -> Steps:
        """Deals what another number of ranks has left, which may be too little for all of these."""
        try:
            return self.deal(places, shapes)
        except UsageError:
            steps = dataclasses.replace(self, drop_remainder=True).deal(places, shapes)
            warnings.warn(
                f"The last {len(places) - len(steps.places):,} sample(s) of this resumed epoch "
                f"cannot give each of {self.world_size} ranks a batch, and are left out.",
                stacklevel=2,
            )
            return steps

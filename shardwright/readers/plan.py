"""An epoch as an array of sample numbers. It depends on the seed, and on no rank or worker."""

import collections
import functools
import hashlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from shardwright.containers.fields import Fields
from shardwright.dataset.record_index import NO_LABEL
from shardwright.errors import UsageError
from shardwright.readers import drawing, shuffling, streaming
from shardwright.readers.chosen import Chosen
from shardwright.runtime.dtypes import Array

_SELECTING, _ORDERING, _MERGING, _AUGMENTING = range(4)


class Plan:
    def __init__(self, chosen: Chosen, *, shuffle: bool, balance: bool, seed: int | None) -> None:
        self.chosen, self._shuffle, self._balance, self._seed = (
            chosen,
            shuffle,
            balance,
            int(seed or 0),
        )
        self._parts = [at for at in range(len(chosen.parts)) if chosen.numbers_of(at)]
        self._classes = {part: _classes(chosen, part) for part in self._parts if balance}

    def __len__(self) -> int:
        return len(self.chosen)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_selections"}

    @property
    def draws(self) -> bool:
        """True if an epoch is not simply each sample once."""
        return self._balance or len(self._parts) > 1

    def epoch(self, epoch: int) -> Array:
        chosen = self.chosen
        if not (self._parts and (self._shuffle or self.draws)):
            return np.arange(len(self))
        quotas = drawing.quotas([chosen.parts[part].weight for part in self._parts], len(self))
        orders = []
        for part, quota in zip(self._parts, quotas, strict=True):
            counts = np.ones(quota, np.int64)
            if self.draws:
                counts = drawing.counts(
                    self._selections[part], self._classes.get(part), quota, epoch
                )
            orders.append(
                shuffling.shuffled(chosen, part, counts, self._random(_ORDERING, epoch, part))
            )
        return shuffling.merged(orders, self._random(_MERGING, epoch))

    def chances(self, epoch: int) -> Array:
        """Returns for each place in the epoch the random number that decides its crop and flip."""
        return self._random(_AUGMENTING, epoch).integers(2**32, size=len(self), dtype=np.uint32)

    def samples(self, numbers: Array) -> Iterator[Fields]:
        return streaming.samples(self.chosen, numbers, has_strays=self._balance)

    def identity(self) -> str:
        """Returns a digest that is equal for two plans that give the same epochs."""
        pieces = [
            (
                one.part,
                one.shard.name,
                one.shard.entry and one.shard.entry.checksum,
                one.start,
                one.length,
                one.records_per_block,
            )
            for one in self.chosen.pieces
        ]
        weights = [part.weight for part in self.chosen.parts]
        described = repr([pieces, weights, self._shuffle, self._balance, self._seed])
        return hashlib.sha256(described.encode()).hexdigest()[:16]

    @functools.cached_property
    def _selections(self) -> dict[int, Array]:
        """For each part, the fixed order in which its samples take their turns over the epochs."""
        found = {}
        for part in self._parts:
            own = self.chosen.numbers_of(part)
            once, random = np.ones(len(own), np.int64), self._random(_SELECTING, 0, part)
            found[part] = shuffling.shuffled(self.chosen, part, once, random) - own.start
        return found

    def _random(self, purpose: int, epoch: int, part: int = 0) -> np.random.Generator:
        return np.random.default_rng([purpose, part, int(epoch) % 2**32, self._seed % 2**64])


def _classes(chosen: Chosen, part: int) -> Array:
    """Returns the class of each of a part's samples. That of several labels is the rarest."""
    classes = chosen.indexed_classes(part)
    if classes is None:
        own = chosen.numbers_of(part)
        stored = streaming.samples(chosen, np.arange(own.start, own.stop))
        labels = [chosen.dataset.label_names(fields) for fields in stored]
        counts = collections.Counter(name for names in labels for name in names)
        ranks = {name: at for at, name in enumerate(sorted(counts, key=lambda n: (counts[n], n)))}
        classes = np.array(
            [min(map(ranks.__getitem__, names), default=NO_LABEL) for names in labels]
        )
    if (classes == NO_LABEL).all():
        target = chosen.parts[part].dataset.target
        raise UsageError(f"balance=True needs labels, and these rows of {target} have none.")
    return np.unique(classes, return_inverse=True)[1].astype(np.int32)

"""Samples by number or by id: a map-style dataset for PyTorch, and a source for Grain."""

import collections
import ctypes
import itertools
import multiprocessing
import multiprocessing.context
import operator
import random
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardwright.containers.fields import Fields, as_text, values_of
from shardwright.dataset.selection import Choice
from shardwright.errors import UsageError
from shardwright.manifest.privacy import public_name
from shardwright.readers import batching, loaders, numpy_images
from shardwright.readers.augmentation import Augmentation
from shardwright.readers.plan import Plan
from shardwright.runtime import parallel
from shardwright.runtime.dtypes import Array


class SampleSource:
    def __init__(self, plan: Plan, split: Choice, changes: Augmentation, seed: int | None) -> None:
        self._plan, self._split, self._changes, self._seed = plan, split, changes, seed
        self._dataset = plan.chosen.dataset
        # In shared memory, so that workers which persist between epochs see it change.
        self._epoch = multiprocessing.RawValue(ctypes.c_int64, 0)
        self._forget()

    def _forget(self) -> None:
        self._ids: dict[str, int] | None = None
        self._last_record: tuple[object, list[Fields]] = None, []
        self._drawn: tuple[int, Array] | None = None

    def __getstate__(self) -> dict[str, Any]:
        state = {k: v for k, v in vars(self).items() if k not in ("_drawn", "_ids", "_last_record")}
        if not multiprocessing.context.get_spawning_popen():  # Only a new worker can share it.
            state["_epoch"] = self._epoch.value
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if isinstance(state["_epoch"], int):
            self._epoch = multiprocessing.RawValue(ctypes.c_int64, state["_epoch"])
        self._forget()

    def __repr__(self) -> str:
        """Grain compares it, to tell whether a checkpoint is of this source."""
        parts = (self._dataset.target, self._split, len(self), self._changes.options, self._seed)
        return f"shardwright.source{parts}{self._plan.identity() if self._plan.draws else ''}"

    def __len__(self) -> int:
        return len(self._plan)

    def __getitem__(self, index: Any) -> Any:
        return self._samples([index])[0]

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        samples = self._samples(indices)
        if loaders.is_about_to_stack():
            batching.require_one_size(samples, self._changes.picture, self._changes.boxes)
        return samples

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch, which decides a mix's draw and, with a `seed`, each crop and flip."""
        self._epoch.value = epoch

    def index_of(self, id: str | bytes) -> int:
        """The first call reads every record, and decodes none."""
        if self._plan.draws:
            raise UsageError(
                "In a mix or with `balance`, a sample has no fixed index. Look it up in its own "
                "dataset, without `balance`."
            )
        if not (key := self._dataset.name_key):
            raise UsageError("These records hold no id. Convert them with --keep and an id column.")
        if self._ids is None:
            found: dict[str, int] = {}
            for at, fields in enumerate(self._stored()):
                for name in map(as_text, values_of(fields, key)[:1]):
                    found[name] = -1 if name in found else at
            self._ids = found
        name = as_text(id) if as_text(id) in self._ids else public_name(as_text(id))
        if (at := self._ids[name]) < 0:
            raise UsageError(f"Several samples have the id {as_text(id)!r}. Choose by number.")
        return at

    def sample_weights(self) -> Array:
        """Returns weights for `WeightedRandomSampler`.

        A sample weighs what its rarest label does.
        """
        labels = [*map(self._dataset.features.label_numbers, self._stored())]
        weights = class_weights(collections.Counter(itertools.chain.from_iterable(labels)))
        return np.array([max(map(weights.__getitem__, own), default=1.0) for own in labels])

    def _stored(self) -> Iterator[Fields]:
        return self._plan.samples(self._plan.epoch(self._epoch.value))

    def _samples(self, indices: Sequence[Any]) -> list[Any]:
        epoch, chosen = self._epoch.value, self._plan.chosen
        places = [
            self.index_of(one)
            if isinstance(one, str | bytes)
            else range(len(self))[operator.index(one)]
            for one in indices
        ]
        numbers = self._draw(epoch)[places] if self._plan.draws else np.array(places, np.int64)
        located = zip(*(part.tolist() for part in chosen.locate(numbers)), strict=True)
        each: Any = parallel.fetch if chosen.is_remote and len(places) > 1 else map
        stored = zip(places, list(each(self._fields, located)), strict=True)
        return [self._decoded(epoch, place, fields) for place, fields in stored]

    def _draw(self, epoch: int) -> Array:
        if not self._drawn or self._drawn[0] != epoch:
            self._drawn = epoch, self._plan.epoch(epoch)
        return self._drawn[1]

    def _fields(self, located: tuple[int, int, int]) -> Fields:
        (piece, record, place), chosen = located, self._plan.chosen
        key, samples = self._last_record
        if key != (piece, record) or len(samples) == 1:  # A record of many is not read for each.
            (payload,) = chosen.records(piece).read([record], streaming=False)
            samples = chosen.samples_in(piece, record, payload)
            self._last_record = (piece, record), samples
        return samples[place]

    def _decoded(self, epoch: int, place: int, fields: Fields) -> Any:
        chance = 0
        if self._changes.is_random:
            seeded = self._seed is not None and random.Random(f"{self._seed}:{epoch}:{place}")
            chance = (seeded or random.SystemRandom()).getrandbits(32)
        return numpy_images.decoded(self._changes, fields, chance)


def class_weights(counts: collections.Counter[int]) -> dict[int, float]:
    """Returns scikit-learn's "balanced" weights: every label counts alike, and the total stays."""
    if not counts:
        raise UsageError("Weights need class labels, and these rows have none.")
    return {number: counts.total() / len(counts) / counts[number] for number in sorted(counts)}

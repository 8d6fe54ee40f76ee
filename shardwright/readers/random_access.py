"""Samples by number or by id: a map-style dataset for PyTorch, and a source for Grain."""

import array
import bisect
import collections
import ctypes
import functools
import itertools
import mmap
import multiprocessing
import multiprocessing.context
import operator
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from shardwright import storage
from shardwright.containers.fields import Fields, as_text, values_of
from shardwright.dataset import selection
from shardwright.dataset.selection import Choice
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord, UsageError
from shardwright.manifest.privacy import public_name
from shardwright.readers import batch_plan, batching, numpy_images
from shardwright.readers.augmentation import Options
from shardwright.readers.preparing import changes_for
from shardwright.runtime import executor, parallel
from shardwright.runtime.dtypes import Array
from shardwright.storage.base import disk_errors


class SampleSource:
    def __init__(
        self,
        dataset: StoredDataset,
        split: Choice,
        options: Options,
        seed: int | None,
        *,
        one_form: bool = False,
    ) -> None:
        self._dataset, self._split, self._seed = dataset, split, seed
        # In shared memory, so that workers which persist between epochs see it change.
        self._epoch = multiprocessing.RawValue(ctypes.c_int64, 0)
        self._chosen = selection.choose(dataset, split)
        self._changes = changes_for(
            dataset, self._chosen, options, one_form=one_form or bool(options.pairs)
        )
        self._starts = [*itertools.accumulate(selection.lengths(dataset, self._chosen), initial=0)]
        self._forget()

    def _forget(self) -> None:
        self._places: dict[str, tuple[str | None, Callable[[int], bytes]]] = {}
        self._ids: dict[str, int] | None = None
        self._last_batch: tuple[object, list[Fields]] = None, []

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the places of the records, which each process finds when it needs them."""
        state = {k: v for k, v in vars(self).items() if k not in ("_places", "_ids", "_last_batch")}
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
        return f"shardwright.source{parts}"

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, index: Any) -> Any:
        return self.samples([index], self.epoch)[0]

    @property
    def epoch(self) -> int:
        return self._epoch.value

    def shapes(self) -> Array:
        """Returns a number for each sample, which is equal for those that can share a batch."""
        if batch_plan.has_several_shapes(self._changes):
            return batch_plan.shapes_of(self._chosen)
        return np.zeros(len(self), np.uint16)

    def samples(self, indices: Sequence[Any], epoch: int, threads: int = 1) -> list[Any]:
        numbers = [*map(self._number, indices)]
        is_slow = len(numbers) > 1 and storage.at(self._chosen[0].shard.path).slow
        each: Any = parallel.fetch if is_slow else map
        stored = zip(numbers, list(each(self._fields, numbers)), strict=True)
        decode = functools.partial(self._decoded, epoch)
        if threads == 1:
            samples = list(map(decode, stored))
        else:
            samples = list(
                executor.Threads(threads).map_items(decode, stored, executor.BATCH_BYTES)
            )
        parts = {bisect.bisect_right(self._starts, at) - 1 for at in numbers}
        list(each(self._confirm, [self._chosen[part].shard for part in parts]))
        return samples

    def _confirm(self, shard: StoredShard) -> None:
        """Records of one size lie at the same places in another version, so no CRC would tell."""
        etag, read = self._places[shard.path]
        if (now := storage.at(shard.path).etag(shard.path)) != etag:
            if not shard.entry:
                del self._places[shard.path]
                raise BadRecord(f"{shard.path} changed while it was being read. Open it again.")
            self._dataset.require(shard, by_size=False)
            self._places[shard.path] = now, read

    def _number(self, index: Any) -> int:
        if isinstance(index, str | bytes):
            return self.index_of(index)
        return range(len(self))[operator.index(index)]

    def _decoded(self, epoch: int, stored: tuple[int, Fields]) -> Any:
        (at, fields), chance = stored, 0
        if self._changes.is_random:
            seeded = self._seed is not None and random.Random(f"{self._seed}:{epoch}:{at}")
            chance = (seeded or random.SystemRandom()).getrandbits(32)
        return numpy_images.decoded(self._changes, fields, chance)

    def __getitems__(self, indices: Sequence[int]) -> list[Any]:
        samples = self.samples(indices, self.epoch)
        if batching.calling_loader().stacks:
            batching.require_one_size(samples, self._changes.picture, self._changes.boxes)
        return samples

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch. With a `seed`, that and a sample's number decide its crop and flip."""
        self._epoch.value = epoch

    def index_of(self, id: str | bytes) -> int:
        """The first call reads every record, and decodes none."""
        if not (key := self._dataset.name_key):
            raise UsageError("These records hold no id. Convert them with --keep and an id column.")
        if self._ids is None:
            found: dict[str, int] = {}
            for at, (_, fields) in enumerate(selection.samples(self._dataset, self._split)):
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
        stored = selection.samples(self._dataset, self._split)
        labels = [self._dataset.features.label_numbers(fields) for _, fields in stored]
        weights = class_weights(collections.Counter(itertools.chain.from_iterable(labels)))
        return np.array([max(map(weights.__getitem__, own), default=1.0) for own in labels])

    def _fields(self, at: int) -> Fields:
        part = bisect.bisect_right(self._starts, at) - 1
        shard, start, _ = self._chosen[part]
        record, within = divmod(start + at - self._starts[part], self._dataset.batch or 1)
        key, samples = self._last_batch
        if key == (shard.path, record):
            return samples[within]
        read = self._records_of(shard)
        try:
            fields = shard.container.parse(read(record))
        except Exception:
            self._confirm(shard)  # If the shard was replaced, that is the cause to report.
            raise
        if not self._dataset.batch:
            return fields
        self._last_batch = _, samples = (shard.path, record), list(self._dataset.unpack(fields))
        return samples[within]

    def _records_of(self, shard: StoredShard) -> Callable[[int], bytes]:
        if known := self._places.get(shard.path):
            return known[1]
        store = storage.at(shard.path)
        etag = store.etag(shard.path)
        self._dataset.require(shard, by_size=True)
        places = shard.container.places(shard.path) if store.has_ranges(shard.path) else None
        read: Callable[[int, int], bytes] = functools.partial(shard.container.read_at, shard.path)
        if places is None:
            places, read = _unpacked(shard)
        expected = shard.entry.records if shard.entry else self._dataset.count([shard])[0]
        if len(places) - 1 != expected:
            message = f"{shard.path} holds {len(places) - 1:,} records, not {expected:,}."
            raise BadRecord(f"{message} Run `shardwright validate`.", "record_count")
        self._places[shard.path] = etag, lambda number: read(places[number], places[number + 1])
        return self._places[shard.path][1]


def class_weights(counts: collections.Counter[int]) -> dict[int, float]:
    """Returns scikit-learn's "balanced" weights: every label counts alike, and the total stays."""
    if not counts:
        raise UsageError("Weights need class labels, and these rows have none.")
    return {number: counts.total() / len(counts) / counts[number] for number in sorted(counts)}


def _unpacked(shard: StoredShard) -> tuple[Sequence[int], Callable[[int, int], bytes]]:
    """A compressed shard has no random access, so its records go into a temporary file."""
    with disk_errors(tempfile.gettempdir()), tempfile.TemporaryFile() as file:
        sizes = (file.write(record.payload) for record in shard.read())
        places = array.array("q", itertools.accumulate(sizes, initial=0))
        file.write(b"\0")  # An empty file cannot be mapped.
        file.flush()
        mapped = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
    return places, lambda start, end: mapped[start:end]

"""A dataset for PyTorch.

An epoch lays the shards end to end, and each worker of each rank reads its own span of that
line. So every sample comes once, however few the shards are.
"""

import dataclasses
import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from shardwright.containers.fields import Fields
from shardwright.dataset import selection
from shardwright.dataset.selection import Choice, ShardSlice
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import UsageError
from shardwright.readers import batching, numpy_images, ranks
from shardwright.readers.augmentation import Options
from shardwright.readers.preparing import changes_for
from shardwright.readers.ranks import Share
from shardwright.runtime import executor, parallel

T = TypeVar("T")

_SHUFFLE_BUFFER = 1024
_DECODING_THREADS = 4
_LEAST_SAMPLE_BYTES = 150_000  # A small record may decode to many pixels.


@dataclasses.dataclass
class _Progress:
    epoch: int
    done: int = 0
    batch_size: int = 0


class TorchDataset(IterableDataset[Any]):
    def __init__(
        self,
        dataset: StoredDataset,
        split: Choice,
        shuffle: bool | int,
        seed: int,
        equal_length: str | None,
        share: Share | None,
        transform: Callable[[Any], Any] | None,
        options: Options,
    ) -> None:
        self._given, self._found = share, Share()
        if equal_length not in (None, "drop", "pad"):
            raise UsageError("equal_length is 'drop', 'pad' or None.")
        chosen = selection.choose(dataset, split)
        self._dataset = dataset
        self._changes = changes_for(dataset, chosen, options, one_form=bool(options.pairs))
        self._shards = list(zip(chosen, selection.lengths(dataset, chosen), strict=True))
        self._buffer = _SHUFFLE_BUFFER if shuffle is True else int(shuffle)
        self._seed, self._transform = seed, transform
        self._total = sum(count for _, count in self._shards)
        self._equal_length = equal_length
        # In shared memory, so that workers which persist between epochs see it change.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]
        self._progress: _Progress | None = None
        self._resumes = False

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker joins no process group, so it is told the share of its parent."""
        return vars(self) | {"_found": ranks.current() or self._found}

    @property
    def _stretch(self) -> range:
        """The places of this rank in an epoch. Its group may start after the dataset is made."""
        rank, world_size = self._given or ranks.current() or self._found
        spare = self._total % world_size
        change = {"drop": -spare, "pad": -spare % world_size, None: 0}[self._equal_length]
        return _share(range(self._total + change), rank, world_size)

    def set_epoch(self, epoch: int) -> None:
        """Call before each epoch, with the same number on every rank, to get a new order."""
        self._epoch.fill_(epoch)

    def state_dict(self) -> dict[str, Any]:
        """How far this process has come. torchdata's StatefulDataLoader asks each worker."""
        progress = self._progress or _Progress(int(self._epoch))
        return dataclasses.asdict(progress) | {"of": self._identity()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass gives the rest of that one."""
        if state["of"] != self._identity():
            raise UsageError("This state is of other rows, or of another seed, shuffle or rank.")
        self._progress = _Progress(state["epoch"], state["done"], state["batch_size"])
        self._resumes = True

    def __len__(self) -> int:
        return len(self._stretch)

    def __iter__(self) -> Iterator[Any]:
        if not (self._resumes and self._progress):
            self._progress = _Progress(int(self._epoch))
        self._resumes = False
        return self._pass(self._progress, self._stretch)

    def _identity(self) -> list[int]:
        return [self._total, self._stretch.start, self._stretch.stop, self._seed, self._buffer]

    def _pass(self, progress: _Progress, span: range) -> Iterator[Any]:
        worker, loader, changes = get_worker_info(), batching.calling_loader(), self._changes
        progress.batch_size = progress.batch_size or loader.batch_size
        if worker:  # Whole batches to each, so that the loader's length is true.
            own = _share(range(0, len(span), progress.batch_size), worker.id, worker.num_workers)
            span = span[own[0] : own[-1] + progress.batch_size] if own else range(0)
        stored = self._stored(span, f"{self._seed}:{progress.epoch}", progress.done)
        batch = list[Any]()
        for sample in self._decode(stored, 1 if worker else parallel.usable_cores()):
            if loader.stacks and not self._transform:
                batch = [*batch[:1], sample] if progress.done % loader.batch_size else [sample]
                batching.require_one_size(batch, changes.picture, changes.boxes)
            result = self._transform(as_tensors(sample)) if self._transform else as_tensors(sample)
            progress.done += 1
            yield result

    def _stored(self, span: range, seed: str, done: int) -> Iterator[tuple[Fields, int]]:
        """Yields all but the first `done` samples of a pass, each with a random number."""
        shards, start = list(self._shards), span.start
        if self._buffer and self._total:
            chance = random.Random(seed)
            chance.shuffle(shards)
            start += chance.randrange(self._total)  # So that ranks, and what is dropped, vary too.
        seed = f"{seed}:{span.start}"
        order = _shuffled(range(len(span)), self._buffer, random.Random(seed))
        given = bytearray(len(span) + 1)
        for at in itertools.islice(order, done):
            given[at] = 1
        first = given.index(0)
        read = enumerate(self._read(shards, start + first, len(span) - first), first)
        waiting: dict[int, Fields] = {}
        for at in order:
            while at not in waiting:
                place, fields = next(read)
                if not given[place]:
                    waiting[place] = fields
            is_random = self._changes.is_random
            yield waiting.pop(at), random.Random(f"{seed}:{at}").getrandbits(32) if is_random else 0
        next(read, None)  # The last shard's own checks come after its last record.

    def _decode(self, stored: Iterator[tuple[Fields, int]], cores: int) -> Iterator[Any]:
        def decode(item: tuple[Fields, int]) -> Any:
            return numpy_images.decoded(self._changes, *item)

        entries = (piece.shard.entry for piece, _ in self._shards)
        size = max((e.size / e.samples for e in entries if e and e.samples), default=1e6)
        if (
            cores == 1
        ):  # Parsing several in a row keeps its code in the cache, which decoding clears.
            chunks = parallel.chunked(stored, executor.batch_size(size / 4))
            return map(decode, itertools.chain.from_iterable(chunks))
        threads = min(cores, _DECODING_THREADS)
        return executor.Threads(threads).map_items(decode, stored, max(size, _LEAST_SAMPLE_BYTES))

    def _read(
        self, shards: list[tuple[ShardSlice, int]], start: int, left: int
    ) -> Iterator[Fields]:
        for (shard, first, _), count in itertools.cycle(shards):
            if left <= 0:
                return
            if start < count:
                part = ShardSlice(shard, first + start, first + min(count, start + left))
                yield from selection.samples_of(self._dataset, part)
                left -= count - start
            start = max(0, start - count)


def _share(whole: range, index: int, parts: int) -> range:
    return whole[len(whole) * index // parts : len(whole) * (index + 1) // parts]


def _shuffled(items: Iterable[T], size: int, chance: random.Random) -> Iterator[T]:
    if not size:
        yield from items
        return
    buffer: list[T] = []
    for item in items:
        buffer.append(item)
        if len(buffer) >= size:
            yield buffer.pop(chance.randrange(size))
    chance.shuffle(buffer)
    yield from buffer


def as_tensors(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: one if type(one) is bytes else as_tensors(one) for key, one in value.items()}
    if kind is np.ndarray:
        return value.tolist() if value.dtype.hasobject else torch.from_numpy(value)
    if kind is tuple:
        return tuple(map(as_tensors, value))
    return value if kind is bytes else torch.from_numpy(np.asarray(value))

"""A dataset for PyTorch.

An epoch lays the shards end to end, and each worker of each rank reads its own stretch of that
line. So every sample comes once, however few the shards are.
"""

import itertools
import random
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar

import numpy as np
import torch
import torch.distributed
from torch.utils.data import IterableDataset, get_worker_info

from shardwright.containers.fields import Fields
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import UsageError
from shardwright.features.base import Values
from shardwright.runtime import parallel

T = TypeVar("T")

_SHUFFLE_BUFFER = 1024
_DECODING_THREADS = 4
_LEAST_SAMPLE_BYTES = 150_000  # A small record may decode to many pixels.


class TorchDataset(IterableDataset[Any]):
    def __init__(
        self,
        dataset: StoredDataset,
        split: str | None,
        shuffle: bool | int,
        seed: int,
        equal_length: str | None,
        rank: int | None,
        world_size: int | None,
        transform: Callable[[Values], Any] | None,
    ) -> None:
        joined = torch.distributed.is_available() and torch.distributed.is_initialized()
        if rank is None and world_size is None:
            rank = torch.distributed.get_rank() if joined else 0
            world_size = torch.distributed.get_world_size() if joined else 1
        if rank is None or world_size is None or not 0 <= rank < world_size:
            raise UsageError("Give both rank and world_size, with 0 <= rank < world_size.")
        if equal_length not in (None, "drop", "pad"):
            raise UsageError("equal_length is 'drop', 'pad' or None.")
        shards = dataset.select(split)
        self._dataset, self._features = dataset, dataset.features
        self._shards = list(zip(shards, dataset.count(shards), strict=True))
        self._buffer = _SHUFFLE_BUFFER if shuffle is True else int(shuffle)
        self._seed, self._transform = seed, transform
        self._total = sum(count for _, count in self._shards)
        spare = self._total % world_size
        change = {"drop": -spare, "pad": -spare % world_size, None: 0}[equal_length]
        self._stretch = _share(range(self._total + change), rank, world_size)
        # In shared memory, so that workers which persist between epochs see it change.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]

    def set_epoch(self, epoch: int) -> None:
        """Call before each epoch, with the same number on every rank, to get a new order."""
        self._epoch.fill_(epoch)

    def __len__(self) -> int:
        return len(self._stretch)

    def __iter__(self) -> Iterator[Any]:
        worker = get_worker_info()
        stretch = _share(self._stretch, worker.id, worker.num_workers) if worker else self._stretch
        shards, start = list(self._shards), stretch.start
        seed = f"{self._seed}:{int(self._epoch)}"
        if self._buffer and self._total:
            order = random.Random(seed)
            order.shuffle(shards)
            start += order.randrange(self._total)  # So that ranks, and what is dropped, vary too.
        stored = self._read(shards, start, len(stretch))
        if self._buffer:
            stored = _shuffled(stored, self._buffer, random.Random(f"{seed}:{stretch.start}"))
        for decoded in self._decode(stored, 1 if worker else parallel.usable_cores()):
            values = {key: _tensor(value) for key, value in decoded.items()}
            yield self._transform(values) if self._transform else values

    def _decode(self, stored: Iterator[Fields], cores: int) -> Iterator[Values]:
        decode = self._features.decode
        if cores == 1:
            return map(decode, stored)
        entries = (shard.entry for shard, _ in self._shards)
        size = max((e.size / e.samples for e in entries if e and e.samples), default=1e6)
        threads = min(cores, _DECODING_THREADS)
        return parallel.compute(decode, stored, threads, max(size, _LEAST_SAMPLE_BYTES))

    def _read(
        self, shards: list[tuple[StoredShard, int]], start: int, left: int
    ) -> Iterator[Fields]:
        for shard, count in itertools.cycle(shards):
            if left <= 0:
                return
            if start < count:
                yield from itertools.islice(self._dataset.samples(shard, start), left)
                left -= count - start
            start = max(0, start - count)


def _share(whole: range, index: int, parts: int) -> range:
    return whole[len(whole) * index // parts : len(whole) * (index + 1) // parts]


def _shuffled(items: Iterable[T], size: int, chance: random.Random) -> Iterator[T]:
    buffer: list[T] = []
    for item in items:
        buffer.append(item)
        if len(buffer) >= size:
            yield buffer.pop(chance.randrange(size))
    chance.shuffle(buffer)
    yield from buffer


def _tensor(value: Any) -> Any:
    if isinstance(value, bytes):
        return value
    return value.tolist() if value.dtype == object else torch.from_numpy(np.asarray(value))

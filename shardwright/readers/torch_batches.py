"""Whole batches for PyTorch, each of one shape.

All ranks plan the same epoch and take its batches in turn, and so do a rank's workers. Only the
samples of a batch are read, so an epoch is shuffled throughout and resumes at no cost.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from torch.utils.data import IterableDataset, get_worker_info

from shardwright.errors import UsageError
from shardwright.readers import batch_plan, batching, ranks
from shardwright.readers.random_access import SampleSource
from shardwright.readers.ranks import Share
from shardwright.readers.torch_reader import as_tensors
from shardwright.runtime import parallel

_DECODING_THREADS = 4


class TorchBatches(IterableDataset[Any]):
    """Give it to a `DataLoader` with `batch_size=None`."""

    def __init__(
        self,
        source: SampleSource,
        batch: int,
        drop_remainder: bool,
        shuffle: bool,
        seed: int,
        share: Share | None,
        transform: Callable[[Any], Any] | None,
    ) -> None:
        if not (isinstance(batch, int) and batch > 0):
            raise UsageError(f"batch is a number of samples, and not {batch!r}.")
        self._source, self._batch, self._drop_remainder = source, batch, drop_remainder
        self._shuffle, self._seed, self._transform = shuffle, seed, transform
        self._given, self._found = share, Share()
        self._shapes = source.shapes()
        self._progress: dict[str, int] | None = None
        self._resumes = False

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker joins no process group, so it is told the share of its parent."""
        return vars(self) | {"_found": ranks.current() or self._found}

    @property
    def _share(self) -> Share:
        return self._given or ranks.current() or self._found

    def set_epoch(self, epoch: int) -> None:
        """Call before each epoch, with the same number on every rank, to get a new order."""
        self._source.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        """How far this process has come. torchdata's StatefulDataLoader asks each worker."""
        progress = self._progress or {"epoch": self._source.epoch, "done": 0}
        return progress | {"of": self._identity()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass gives the rest of that one."""
        if state["of"] != self._identity():
            raise UsageError("This state is of other rows, or of another seed, batch or rank.")
        self._progress, self._resumes = {"epoch": state["epoch"], "done": state["done"]}, True

    def __len__(self) -> int:
        counts, ranks = np.bincount(self._shapes), self._share.world_size
        return batch_plan.count_batches(counts, self._batch, self._drop_remainder, ranks)

    def __iter__(self) -> Iterator[Any]:
        if not (self._resumes and self._progress):
            self._progress = {"epoch": self._source.epoch, "done": 0}
        self._resumes = False
        return self._pass(self._progress, self._share)

    def _identity(self) -> list[int]:
        settings = [self._batch, self._drop_remainder, self._shuffle, self._seed, *self._share]
        return [len(self._shapes), *map(int, settings)]

    def _pass(self, progress: dict[str, int], share: Share) -> Iterator[Any]:
        if batching.calling_loader().stacks:
            raise UsageError("With `batch`, the dataset makes the batches. Pass batch_size=None.")
        epoch, worker = progress["epoch"], get_worker_info()
        chance = np.random.default_rng([self._seed % 2**64, epoch]) if self._shuffle else None
        batches = batch_plan.epoch(
            self._shapes, self._batch, self._drop_remainder, share.world_size, chance
        )[share.rank :: share.world_size]
        batches = batches[worker.id :: worker.num_workers] if worker else batches
        threads = 1 if worker else min(parallel.usable_cores(), _DECODING_THREADS)
        for numbers in batches[progress["done"] :]:
            samples = map(as_tensors, self._source.samples(numbers.tolist(), epoch, threads))
            batch = batching.collate([*map(self._transform or (lambda one: one), samples)])
            progress["done"] += 1
            yield batch

"""A dataset for PyTorch, of single samples or of whole batches.

All processes plan the same epoch. The ranks share each of its steps, and a rank's workers take the
steps in turn, which is the order in which a DataLoader asks them. So workers change no order.
"""

import dataclasses
import functools
import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from shardwright.containers.fields import Fields
from shardwright.errors import UsageError
from shardwright.readers import batch_plan, batching, loaders, numpy_images, ranks
from shardwright.readers.augmentation import Augmentation
from shardwright.readers.batch_plan import Dealing, Steps
from shardwright.readers.bookmark import Bookmark, Progress, Stretch
from shardwright.readers.loaders import Loader
from shardwright.readers.plan import Plan
from shardwright.readers.ranks import Share
from shardwright.runtime import executor, parallel, temporary
from shardwright.runtime.dtypes import Array

_DECODING_THREADS = 4
_LEAST_SAMPLE_BYTES = 500_000  # A small record may decode to many pixels.
_BYTES_BETWEEN_WORKERS = 1 << 30


@dataclasses.dataclass(frozen=True)
class Batching:
    batch: int | None
    drop_remainder: bool
    equal_length: str | None

    def __post_init__(self) -> None:
        if self.equal_length not in (None, "drop", "pad"):
            raise UsageError("equal_length is 'drop', 'pad' or None.")
        if self.batch is None and self.drop_remainder:
            raise UsageError("drop_remainder needs `batch`.")
        if not (self.batch is None or (isinstance(self.batch, int) and self.batch > 0)):
            raise UsageError(f"batch must be a number of samples, not {self.batch!r}.")


class TorchDataset(IterableDataset[Any]):
    def __init__(
        self,
        plan: Plan,
        changes: Augmentation,
        settings: Batching,
        share: Share | None,
        transform: Callable[[Any], Any] | None,
    ) -> None:
        self._plan, self._changes, self._batching, self._transform = (
            plan,
            changes,
            settings,
            transform,
        )
        self._given, self._found = share, Share()
        self._loader: Loader | None = None
        self._bookmark = Bookmark()
        self._temporary = temporary.Folder() if plan.chosen.is_remote else None
        self._temporary_path = self._temporary.path if self._temporary else ""

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker sees neither the process group nor the loader, so it is told of both."""
        told = {"_found": ranks.current() or self._found, "_loader": loaders.reading(self)}
        return vars(self) | told | {"_temporary": None}

    def set_epoch(self, epoch: int) -> None:
        """Call before each epoch, with the same number on every rank, to get a new order."""
        self._bookmark.set_epoch(epoch)

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Returns how far the epoch has come. Any number of ranks can go on from any rank's state.

        A StatefulDataLoader asks its workers for it. Behind a plain DataLoader with workers, pass
        how many `batches` the loop has taken in this pass.
        """
        (epoch, earlier), current = self._bookmark.start(), self._bookmark.current
        if batches is not None:
            if not self._batching.batch or batches < 0:
                raise UsageError("`batches` is a count of the batches that .torch(batch=N) gave.")
            current = Stretch(self._dealing(Loader()), steps_done=batches)
        elif self._bookmark.is_behind_workers:
            raise UsageError(
                "The loader's workers read this dataset, so it does not know how far they are. Use "
                "torchdata's StatefulDataLoader, or .torch(batch=N) and state_dict(batches=COUNT)."
            )
        progress = Progress(epoch, [*earlier, current] if current else earlier)
        return progress.as_state() | {"of": self._plan.identity()}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass gives the rest of that epoch, unless a later epoch has been set."""
        if state.get("of") != self._plan.identity():
            raise UsageError(
                "This state was saved for other rows, another version of the dataset, or another "
                "seed, shuffle, balance or mix. Start the epoch again with set_epoch."
            )
        self._bookmark.load(Progress.of_state(state))

    def __len__(self) -> int:
        """The samples of a whole epoch on this rank or, with `batch`, its batches."""
        dealing, plan = self._dealing(Loader()), self._plan
        if not dealing.whole_batches:
            return len(range(self._share.rank, dealing.evened(len(plan)), dealing.world_size))
        counts = np.array([len(plan)])
        if dealing.by_shape:
            drawn = plan.epoch(self._bookmark.epoch) if plan.draws else slice(None)
            counts = np.bincount(self._shapes[drawn])
        return batch_plan.count_batches(
            counts, dealing.batch, dealing.drop_remainder, dealing.world_size
        )

    def __iter__(self) -> Iterator[Any]:
        loader, info = loaders.reading(self) or self._loader, get_worker_info()
        worker, workers = (info.id, info.num_workers) if info else (0, 1)
        if self._batching.batch and loader and loader.stacks:
            raise UsageError("With `batch`, the dataset makes the batches. Pass batch_size=None.")
        if worker == 1 and not (loader or self._batching.batch):  # One warning is enough.
            warnings.warn(
                "The loader's batch size is not known, so each worker may end on a short batch and "
                "len(loader) may be too small. With .torch(batch=N) it is exact.",
                stacklevel=2,
            )
        if workers > 1 and os.path.isdir(self._temporary_path):
            self._share_downloads()
        epoch, earlier = self._bookmark.begin_pass()
        # A worker's own state has only its own steps left, so those are not shared out again.
        if divided := next((one for one in earlier if one.workers > 1), None):
            if (divided.worker, divided.workers) != (worker, workers):
                raise UsageError(
                    f"This state was saved by a loader with {divided.workers} workers."
                )
            worker, workers = 0, 1
        loader = loader or Loader()
        current = self._bookmark.current = Stretch(self._dealing(loader), worker, workers)
        return self._pass(Progress(epoch, [*earlier, current]), self._share.rank, loader)

    @property
    def _share(self) -> Share:
        """The process group may start after the dataset is made."""
        return self._given or ranks.current() or self._found

    @functools.cached_property
    def _shapes(self) -> Array:
        """The number of each sample's bucket. A saved state may need it despite `resize`."""
        if self._changes.features.bucketed:
            return batch_plan.shapes_of(self._plan.chosen.slices)
        return np.zeros(len(self._plan), np.uint8)

    def _dealing(self, loader: Loader) -> Dealing:
        batch, drop_remainder, equal_length = dataclasses.astuple(self._batching)
        return Dealing(
            world_size=self._share.world_size,
            batch=batch or loader.batch_size,
            whole_batches=bool(batch),
            by_shape=bool(batch) and batch_plan.has_several_shapes(self._changes),
            drop_remainder=drop_remainder,
            equal_length=equal_length,
        )

    def _share_downloads(self) -> None:
        """A rank's workers need the same blocks. Without a cache they share a temporary one."""
        parts = self._plan.chosen.parts
        for at, part in enumerate(parts):
            if not part.cache:
                parts[at] = part.with_cache(
                    self._temporary_path, _BYTES_BETWEEN_WORKERS, keeps=False
                )

    def _pass(self, progress: Progress, rank: int, loader: Loader) -> Iterator[Any]:
        # An error in `__iter__` would kill a persistent worker. From here it reaches the user.
        if get_worker_info():
            self._bookmark.require_every_state()
        order, changes = self._plan.epoch(progress.epoch), self._changes
        left = _steps_left(progress.stretches, self._shapes[order])
        places, steps = left.places[left.ranks == rank], left.steps[left.ranks == rank]
        chances = self._plan.chances(progress.epoch)[places] if changes.is_random else places * 0
        samples = self._decoded(
            zip(self._plan.samples(order[places]), map(int, chances), strict=True)
        )
        samples = map(self._transform, samples) if self._transform else samples
        is_checked, is_batched = loader.stacks and not self._transform, bool(self._batching.batch)
        current = progress.stretches[-1]
        for length in np.bincount(steps).tolist():
            step = [*itertools.islice(samples, length)]
            if is_checked:
                batching.require_one_size(step, changes.picture, changes.boxes)
            last = batching.collate(step) if is_batched else step.pop()
            if not is_batched:
                yield from step
            current.steps_done += 1
            yield last

    def _decoded(self, stored: Iterator[tuple[Fields, int]]) -> Iterator[Any]:
        def decode(item: tuple[Fields, int]) -> Any:
            return as_tensors(numpy_images.decoded(self._changes, *item))

        size = max((piece.shard.sample_bytes for piece in self._plan.chosen.pieces), default=1e6)
        threads = 1 if get_worker_info() else min(parallel.usable_cores(), _DECODING_THREADS)
        if threads == 1:
            # Parsing several in a row keeps its code in the cache, which decoding clears.
            chunks = parallel.chunked(stored, executor.batch_size(size))
            return map(decode, itertools.chain.from_iterable(chunks))
        return executor.Threads(threads).map_items(decode, stored, max(size, _LEAST_SAMPLE_BYTES))


def _steps_left(stretches: list[Stretch], shapes: Array) -> Steps:
    """Goes through the epoch so far, and deals the rest out anew wherever the dealing changed."""
    dealing = stretches[0].dealing
    left = dealing.deal(np.arange(len(shapes)), shapes)
    for stretch in stretches:
        if stretch.dealing != dealing:
            dealing = stretch.dealing
            left = dealing.deal_rest(np.unique(left.places), shapes)
        left = left.share(stretch.worker, stretch.workers, stretch.steps_done)
    return left


def as_tensors(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: one if type(one) is bytes else as_tensors(one) for key, one in value.items()}
    if kind is np.ndarray:
        return value.tolist() if value.dtype.hasobject else torch.from_numpy(value)
    if kind is tuple:
        return tuple(map(as_tensors, value))
    return value if kind is bytes else torch.from_numpy(np.asarray(value))

"""A dataset for PyTorch, of single samples or of whole batches.

All processes plan the same epoch. The ranks share each of its steps, and a rank's workers take the
steps in turn, which is the order in which a DataLoader asks them. So workers change no order.
"""

import dataclasses
import itertools
import os
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch.utils.data import IterableDataset, get_worker_info

from shardwright.containers.fields import Fields
from shardwright.errors import UsageError
from shardwright.readers import batch_plan, batching, loaders, numpy_images, ranks
from shardwright.readers.augmentation import Augmentation
from shardwright.readers.batch_plan import Steps
from shardwright.readers.loaders import Loader
from shardwright.readers.plan import Plan
from shardwright.readers.ranks import Share
from shardwright.runtime import executor, parallel, temporary
from shardwright.runtime.dtypes import Array

_DECODING_THREADS = 4
_LEAST_SAMPLE_BYTES = 150_000  # A small record may decode to many pixels.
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
            raise UsageError(f"batch is a number of samples, and not {self.batch!r}.")

    def evened(self, samples: int, world_size: int) -> int:
        """Returns how many samples all ranks get together, if they are given one by one."""
        change = {"drop": -(samples % world_size), "pad": -samples % world_size, None: 0}
        return samples + change[self.equal_length]


@dataclasses.dataclass
class _Run:
    """A stretch of an epoch that was read with one number of ranks. It is the same on all ranks."""

    world_size: int
    batch: int
    worker: int = 0
    workers: int = 1
    steps_done: int = 0


class _Progress(NamedTuple):
    epoch: int
    runs: list[_Run]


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
        # In shared memory, so that workers which persist between epochs see it change.
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # type: ignore[no-untyped-call]
        self._has_workers = torch.zeros((), dtype=torch.bool).share_memory_()  # type: ignore[no-untyped-call]
        self._loaded: _Progress | None = None
        """A state that the next pass goes on from."""
        self._progress: _Progress | None = None
        has_shapes = settings.batch and batch_plan.has_several_shapes(changes)
        self._shapes = batch_plan.shapes_of(plan.chosen.slices) if has_shapes else None
        self._temporary = temporary.Folder() if plan.chosen.is_remote else None
        self._temporary_path = self._temporary.path if self._temporary else ""

    def __getstate__(self) -> dict[str, Any]:
        """A spawned worker sees neither the process group nor the loader, so it is told of both."""
        told = {"_found": ranks.current() or self._found, "_loader": loaders.reading(self)}
        return vars(self) | told | {"_temporary": None}

    def set_epoch(self, epoch: int) -> None:
        """Call before each epoch, with the same number on every rank, to get a new order."""
        self._epoch.fill_(epoch)
        if self._loaded and self._loaded.epoch != epoch:
            self._loaded = None

    def state_dict(self, batches: int | None = None) -> dict[str, Any]:
        """Returns how far the epoch has come. Any number of ranks can go on from any rank's state.

        A StatefulDataLoader asks its workers for it. Behind a plain DataLoader with workers, pass
        how many `batches` the loop has taken in this pass.
        """
        epoch, runs = self._loaded or self._progress or _Progress(int(self._epoch), [])
        is_behind_workers = bool(self._has_workers) and not get_worker_info()
        if batches is not None:
            if not self._batching.batch:
                raise UsageError("Counting batches needs .torch(batch=N).")
            if is_behind_workers:
                epoch, runs = self._loaded or _Progress(int(self._epoch), [])
            elif self._progress and not self._loaded:
                runs = runs[:-1]
            runs = [*runs, _Run(self._share.world_size, self._batching.batch, steps_done=batches)]
        elif is_behind_workers:
            raise UsageError(
                "The loader's workers read this dataset, so it does not know how far they are. Use "
                "torchdata's StatefulDataLoader, or .torch(batch=N) and state_dict(batches=COUNT)."
            )
        return {
            "epoch": epoch,
            "runs": [[*dataclasses.astuple(run)] for run in runs],
            "of": self._plan.identity(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """The next pass gives the rest of that epoch."""
        if state["of"] != self._plan.identity():
            raise UsageError(
                "This state is of other rows, of another version of them, or of another seed, "
                "shuffle, balance or mix. Begin the epoch anew with set_epoch."
            )
        self._loaded = _Progress(state["epoch"], [_Run(*run) for run in state["runs"]])

    def __len__(self) -> int:
        """The samples of a whole epoch on this rank or, with `batch`, its batches."""
        (rank, world_size), settings = self._share, self._batching
        if not settings.batch:
            return len(range(rank, settings.evened(len(self._plan), world_size), world_size))
        counts = np.array([len(self._plan)])
        if self._shapes is not None:
            drawn = self._plan.epoch(int(self._epoch)) if self._plan.draws else slice(None)
            counts = np.bincount(self._shapes[drawn])
        return batch_plan.count_batches(counts, settings.batch, settings.drop_remainder, world_size)

    def __iter__(self) -> Iterator[Any]:
        share, loader, info = self._share, loaders.reading(self) or self._loader, get_worker_info()
        worker = (info.id, info.num_workers) if info else (0, 1)
        self._has_workers.fill_(bool(info))
        if self._batching.batch and loader and loader.stacks:
            raise UsageError("With `batch`, the dataset makes the batches. Pass batch_size=None.")
        if worker == (1, worker[1]) and not (loader or self._batching.batch):
            warnings.warn(
                "The loader's batch size is not known, so each worker may end on a short batch and "
                "len(loader) may be too small. With .torch(batch=N) it is exact.",
                stacklevel=2,
            )
        epoch, runs = self._loaded or _Progress(int(self._epoch), [])
        # A worker's own state has only its own steps left, so those are not shared out again.
        if divided := next((run for run in runs if run.workers > 1), None):
            if (divided.worker, divided.workers) != worker:
                raise UsageError(f"This state is of a loader with {divided.workers} workers.")
            worker = (0, 1)
        loader = loader or Loader()
        run = _Run(share.world_size, self._batching.batch or loader.batch_size, *worker)
        self._loaded, self._progress = None, _Progress(epoch, [*runs, run])
        if info and info.num_workers > 1:
            self._share_downloads()
        return self._pass(self._progress, share.rank, loader)

    @property
    def _share(self) -> Share:
        """The process group may start after the dataset is made."""
        return self._given or ranks.current() or self._found

    def _share_downloads(self) -> None:
        """A rank's workers need the same blocks. Without a cache they share a temporary one."""
        parts = self._plan.chosen.parts
        for at, part in enumerate(parts) if os.path.isdir(self._temporary_path) else ():
            if not part.cache:
                parts[at] = part.with_cache(
                    self._temporary_path, _BYTES_BETWEEN_WORKERS, keeps=False
                )

    def _pass(self, progress: _Progress, rank: int, loader: Loader) -> Iterator[Any]:
        order, changes = self._plan.epoch(progress.epoch), self._changes
        left = self._steps_left(order, progress.runs)
        places, steps = left.places[left.ranks == rank], left.steps[left.ranks == rank]
        chances = self._plan.chances(progress.epoch)[places] if changes.is_random else places * 0
        samples = self._decoded(
            zip(self._plan.samples(order[places]), map(int, chances), strict=True)
        )
        samples = map(self._transform, samples) if self._transform else samples
        is_checked, is_batched = loader.stacks and not self._transform, bool(self._batching.batch)
        run = progress.runs[-1]
        for length in np.bincount(steps).tolist():
            step = [*itertools.islice(samples, length)]
            if is_checked:
                batching.require_one_size(step, changes.picture, changes.boxes)
            last = batching.collate(step) if is_batched else step.pop()
            if not is_batched:
                yield from step
            run.steps_done += 1
            yield last

    def _steps_left(self, order: Array, runs: list[_Run]) -> Steps:
        """Goes through the epoch's runs, and deals the rest out anew wherever two differ."""
        left = self._dealt(order, np.arange(len(order)), runs[0])
        for before, run in zip([runs[0], *runs], runs, strict=False):
            if (run.world_size, run.batch) != (before.world_size, before.batch):
                left = self._dealt(order, np.unique(left.places), run)
            left = left.share(run.worker, run.workers, run.steps_done)
        return left

    def _dealt(self, order: Array, places: Array, run: _Run) -> Steps:
        settings = self._batching
        if not settings.batch:
            places = np.resize(places, settings.evened(len(places), run.world_size))
            return batch_plan.in_turn(places, run.batch, run.world_size)
        sizes = run.batch, settings.drop_remainder, run.world_size
        if self._shapes is None:
            return batch_plan.equal_batches(places, *sizes)
        return batch_plan.by_shape(places, self._shapes[order[places]], *sizes)

    def _decoded(self, stored: Iterator[tuple[Fields, int]]) -> Iterator[Any]:
        def decode(item: tuple[Fields, int]) -> Any:
            return as_tensors(numpy_images.decoded(self._changes, *item))

        size = max((piece.shard.sample_bytes for piece in self._plan.chosen.pieces), default=1e6)
        threads = 1 if get_worker_info() else min(parallel.usable_cores(), _DECODING_THREADS)
        if threads == 1:
            # Parsing several in a row keeps its code in the cache, which decoding clears.
            chunks = parallel.chunked(stored, executor.batch_size(size / 4))
            return map(decode, itertools.chain.from_iterable(chunks))
        return executor.Threads(threads).map_items(decode, stored, max(size, _LEAST_SAMPLE_BYTES))


def as_tensors(value: Any) -> Any:
    kind = type(value)
    if kind is dict:
        return {key: one if type(one) is bytes else as_tensors(one) for key, one in value.items()}
    if kind is np.ndarray:
        return value.tolist() if value.dtype.hasobject else torch.from_numpy(value)
    if kind is tuple:
        return tuple(map(as_tensors, value))
    return value if kind is bytes else torch.from_numpy(np.asarray(value))

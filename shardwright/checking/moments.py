"""Mean and variance for each band, in float64, combined without subtracting large sums."""

import functools
from collections.abc import Iterable
from dataclasses import dataclass, field

import msgspec
import numpy as np

from shardwright.checking.shards import Checker
from shardwright.containers.fields import Fields
from shardwright.dataset.stored import StoredShard
from shardwright.encoding.rows import for_each_row
from shardwright.encoding.samples import units_of, with_enough_memory
from shardwright.errors import DataError, Filtered, Reject, UsageError, choices
from shardwright.features.base import LoadedRow
from shardwright.features.collection import Features
from shardwright.features.protocols import Measured
from shardwright.job.model import Job
from shardwright.manifest.rows import RowIssue
from shardwright.manifest.split_names import split_name
from shardwright.planning.plan import Plan
from shardwright.planning.tasks import IssueBatch, Task
from shardwright.runtime import executor, parallel, progress
from shardwright.runtime.dtypes import Array


@dataclass(frozen=True)
class Moments:
    count: Array
    mean: Array
    squares: Array
    """The sum of squared distances from the mean."""

    @classmethod
    def of(cls, values: Array) -> "Moments":
        """Bands are the last axis. NaN marks a value to leave out."""
        bands = np.ascontiguousarray(values.reshape(-1, values.shape[-1]).T, np.float64).copy()
        gaps = np.isnan(bands)
        bands[gaps] = 0
        count = bands.shape[1] - gaps.sum(axis=1)
        mean = bands.sum(axis=1) / np.maximum(count, 1)
        bands -= mean[:, None]
        bands[gaps] = 0
        return cls(count, mean, np.square(bands, out=bands).sum(axis=1))

    def __add__(self, other: "Moments") -> "Moments":
        if self.mean.shape != other.mean.shape:
            raise DataError(
                f"Some rows have {len(self.mean)} bands and others {len(other.mean)}. "
                "Give the feature a `shape`, so that the odd ones are rejected."
            )
        count = self.count + other.count
        step, share = other.mean - self.mean, other.count / np.maximum(count, 1)
        squares = self.squares + other.squares + step**2 * self.count * share
        return Moments(count, self.mean + step * share, squares)


@dataclass
class Partial:
    number: int
    rows: int = 0
    features: dict[str, Moments] = field(default_factory=dict)
    rejected: list[RowIssue] = field(default_factory=list)

    def add(self, other: "Partial") -> "Partial":
        self.rows += other.rows
        self.rejected += other.rejected
        for key, moments in other.features.items():
            self.features[key] = self.features[key] + moments if key in self.features else moments
        return self


class BandStats(msgspec.Struct):
    count: list[int]
    mean: list[float]
    variance: list[float]
    std: list[float]


class Stats(msgspec.Struct):
    rows: int
    features: dict[str, BandStats]
    rejected: list[RowIssue]
    warnings: list[str] = []
    warning_codes: list[str] = []


def require_split(split: str | None, _: Job, plan: Plan) -> None:
    if split and plan.labelled and split_name(split) not in map(split_name, plan.labelled):
        raise UsageError(f"There is no split {split!r}. {choices(split, plan.labelled)}")


def measure(job: Job, task: Task, split: str | None) -> Partial:
    """Measures a shard's rows, unless they are of another split. Rejected rows are in none."""
    if isinstance(task, IssueBatch):
        return Partial(-1, rejected=[issue for issue in task.issues if issue.kind == "rejected"])
    total, watcher = Partial(task.number), progress.of(job.run_id)
    if not split or split_name(task.id.split) == split_name(split):
        for partial in for_each_row(job, task.rows(), _measure_row):
            watcher.advance()
            total.add(partial)
    return total


def measure_shard(checker: Checker, number: int, shard: StoredShard) -> Partial:
    """Measures the pictures of a shard as a reader decodes them."""
    total, watcher = Partial(number), progress.of(checker.run_id)
    size = executor.batch_size(shard.sample_bytes)
    batches = parallel.chunked(checker.dataset.samples(shard), size)
    measure_batch = functools.partial(_of_samples, checker.dataset.features)
    for partials in checker.executor().map(measure_batch, batches, size * shard.sample_bytes):
        watcher.advance(len(partials))
        functools.reduce(Partial.add, partials, total)
    return total


def _of_samples(features: Features, samples: list[Fields]) -> list[Partial]:
    def of_sample(fields: Fields) -> Partial:
        values = features.decode(fields)
        pictures = {key: values[key] for key in features.in_role("picture")}
        bands = {key: one if one.ndim > 2 else one[..., None] for key, one in pictures.items()}
        return Partial(0, 1, {key: Moments.of(one) for key, one in bands.items()})

    return executor.each(of_sample, samples)


def combine(partials: Iterable[Partial]) -> Stats:
    """Adds the parts up in the shards' order, so that every run gives the same last digits."""
    total = functools.reduce(Partial.add, sorted(partials, key=lambda p: p.number), Partial(0))
    total.rejected.sort(key=lambda issue: issue.index)
    if not total.features:
        why = "".join(f" Row {line.row}: {line.detail}" for line in total.rejected[:1])
        raise DataError(f"No row could be measured.{why}")
    features = {}
    for key, moments in total.features.items():
        variance = moments.squares / np.maximum(moments.count, 1)
        columns = (moments.count, moments.mean, variance, np.sqrt(variance))
        features[key] = BandStats(*(column.tolist() for column in columns))
    return Stats(total.rows, features, total.rejected)


def _measure_row(job: Job, loaded: LoadedRow) -> Partial:
    row = loaded.row
    try:
        if loaded.problem:
            raise loaded.problem
        return with_enough_memory(lambda: _of_pictures(job.recipe.features, loaded), loaded)
    except Filtered:
        return Partial(row.index)
    except Reject as reject:
        return Partial(row.index, rejected=[job.issue(row, reject)])


def _of_pictures(features: Features, loaded: LoadedRow) -> Partial:
    """A video counts as one row, however many ranges of its frames there are."""
    row = loaded.row
    total = Partial(row.index, 0 if row.first_unit else 1)
    for unit in units_of(features, loaded):
        loaded.forget_pixels()
        loaded.frame = unit.frame
        measured = features.having(Measured).items()
        total.add(Partial(0, 0, {key: Moments.of(f.measure(key, loaded)) for key, f in measured}))
    return total

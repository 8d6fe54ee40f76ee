"""How many workers a Dataflow job starts with, and how large their disks are."""

import itertools
import math
import re
from typing import Any, NamedTuple

from shardwright import storage
from shardwright.dataset.stored import StoredDataset
from shardwright.encoding import downloads
from shardwright.job.model import Job
from shardwright.planning.blocks import count_units
from shardwright.planning.sizes import shard_sizes
from shardwright.runtime import parallel

_ROWS_COUNTED = 200_000  # That many fill the most vCPUs that a job starts with.
_FILES_MEASURED = 100
_MOST_VCPUS = 64  # Autoscaling adds more. Starting with more would pass many projects' quotas.
_SAMPLES_A_VCPU = 2000  # Fewer are done before another worker has started.
_USUAL_VCPUS = 2
_SYSTEM_GB = 30  # The system, the SDK's container and the packages.


class Workload(NamedTuple):
    samples: int
    shards: int
    shard_bytes: int
    """The size of the largest shard."""
    source_files: tuple[int, ...] = ()
    """The sizes of the tables and archives that a worker downloads whole."""


def of_job(job: Job) -> Workload:
    """Returns the shards as the planner will size them, from as many rows as that takes."""
    recipe, rows = job.recipe, job.open().rows
    # A shard of a stated number grows with the source, so only then are all rows counted.
    counted = itertools.islice(rows, None if recipe.shards.count else _ROWS_COUNTED)
    first = next(counted)
    samples = 1 + sum(1 for _ in counted)
    samples = min(samples, recipe.source.limit or samples)
    samples *= count_units(job, first)[0]
    sizes = shard_sizes(samples, "train", recipe.shards, job.sample_bytes)
    whole = [path for path in job.source_versions if not path.lower().endswith(".zip")]
    return Workload(samples, len(sizes), max(sizes) * job.sample_bytes, _sizes(whole))


def of_dataset(dataset: StoredDataset) -> Workload:
    shards = dataset.shards
    if entries := [shard.entry for shard in shards if shard.entry]:
        samples = sum(entry.samples for entry in entries)
        return Workload(samples, len(shards), max(entry.size for entry in entries))
    sizes = _sizes([shard.path for shard in shards])
    return Workload(_SAMPLES_A_VCPU * len(shards), len(shards), max(sizes, default=0))


def options(work: Workload, given: dict[str, Any]) -> dict[str, int]:
    """Returns Beam's options. Each vCPU runs a process, which works on one shard at a time."""
    named = re.search(r"-(\d+)", given.get("machine_type") or "")
    vcpus = int(named[1]) if named else _USUAL_VCPUS
    useful = min(work.shards, math.ceil(work.samples / _SAMPLES_A_VCPU), _MOST_VCPUS)
    workers = min(max(1, math.ceil(useful / vcpus)), given.get("max_num_workers") or _MOST_VCPUS)
    # A process may hold an earlier shard and its successor. A source file lies beside its copy.
    largest = sorted(work.source_files, reverse=True)[:vcpus]
    needed = vcpus * (3 * work.shard_bytes + downloads.BYTES_AHEAD) + 3 * sum(largest)
    return {"num_workers": workers, "disk_size_gb": _SYSTEM_GB + math.ceil(needed / 1e9)}


def _sizes(paths: list[str]) -> tuple[int, ...]:
    some = paths[:: math.ceil(len(paths) / _FILES_MEASURED) or 1]
    return tuple(parallel.fetch(lambda path: storage.at(path).size(path), some))

"""Reads what the datasets of a source know of their pictures, so that a new one knows it too."""

import itertools
from collections.abc import Iterator

from shardwright import storage
from shardwright.dataset.stored import StoredDataset
from shardwright.job.model import Job, Output
from shardwright.manifest.rows import Origin
from shardwright.planning.history import History
from shardwright.sources.records import merging
from shardwright.workspace import finished
from shardwright.workspace.folder import Workspace


def of_records(job: Job) -> Iterator[Origin | None] | None:
    """Returns the origin of each record in the source's order, or None for any other source."""
    parts = _datasets(job)
    return itertools.chain.from_iterable(map(_of_dataset, parts)) if parts else None


def histories(job: Job) -> Iterator[History]:
    for part in _datasets(job):
        assert part.metadata
        workspace = Workspace(Output(part.target))
        state = workspace.state()
        is_its_own = state and state.fingerprint == part.metadata.fingerprint()
        if is_its_own and (path := workspace.history(state)):
            yield History.loads(storage.read(path))


def _datasets(job: Job) -> list[StoredDataset]:
    parts = merging.parts_of(job.source) if job.transcodes and job.output else []
    return [part for part in parts if part.metadata]


def _of_dataset(dataset: StoredDataset) -> Iterator[Origin | None]:
    for shard in dataset.shards:
        assert shard.entry
        found = [
            Origin(entry.source.identity if entry.source else b"", entry.group_key)
            for entry in filter(None, finished.ledger_of(dataset, shard))
            for _ in range(entry.samples)
        ]
        yield from found or itertools.repeat(None, shard.entry.samples)

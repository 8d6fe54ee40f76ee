"""What a conversion did, or would do."""

import msgspec

from shardwright.dataset.metadata import Metadata
from shardwright.planning.job import Job
from shardwright.planning.plan import Plan
from shardwright.writing.changes import Changes


class Summary(msgspec.Struct, frozen=True):
    """`written` counts rows, and `splits` their samples."""

    output: str
    read: int
    written: int
    rejected: int
    filtered: int
    splits: dict[str, int]
    labels: int
    shards: int
    reused_shards: int
    size: int
    reasons: dict[str, dict[str, int]]
    warnings: list[str]
    layout: str = ""
    label_names: list[str] = []
    """The first few."""
    splits_from: str = ""
    decoded: int = 0
    """Rows that this job wrote from their files, and did not take from an earlier run."""
    changes: Changes | None = None
    """Against the base, or else the dataset that was there."""


_NAMES_SHOWN = 10


def finished_summary(folder: str, dataset: Metadata, warnings: list[str]) -> Summary:
    rows, shards = dataset.rows, [s for split in dataset.splits.values() for s in split.shards]
    splits = {name: split.samples for name, split in dataset.splits.items()}
    return Summary(
        folder, rows.read, rows.written, rows.rejected, rows.filtered, splits,
        len(dataset.labels.names), len(shards), 0, sum(shard.size for shard in shards),
        dataset.reasons, list(warnings), label_names=list(dataset.vocabulary)[:_NAMES_SHOWN],
    )  # fmt: skip


def planned_summary(job: Job, plan: Plan) -> Summary:
    """No file has been read, so more rows may yet be rejected, and the size is an estimate."""
    splits = dict.fromkeys(plan.labelled, 0)
    for shard_id, rows in zip(plan.shards, plan.sizes, strict=True):
        splits[shard_id.split] += rows
    left_out = plan.left_out
    return Summary(
        job.output.folder if job.output else "", plan.rows, plan.kept, left_out.count("rejected"),
        left_out.count("filtered"), splits, len(set(plan.vocabulary.values())), len(plan.shards), 0,
        job.sample_bytes * sum(plan.sizes), left_out.reasons, plan.warnings, job.layout,
        list(plan.vocabulary)[:_NAMES_SHOWN], plan.splits_from,
    )  # fmt: skip

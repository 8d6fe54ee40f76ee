"""Takes the decision back to each block, which sorts its rows into shards and lists the others."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from shardwright.errors import DataError
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.planning.blocks import BlockKeys, RowBlock, SourceNotes
from shardwright.planning.decide import Decision, decide
from shardwright.planning.keys import RowKeys, gather
from shardwright.planning.plan import Plan, ShardId
from shardwright.planning.status import Status, explain
from shardwright.planning.tasks import IssueBatch, ShardTask
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array


@dataclass
class Placement:
    """The part of the decision that concerns one block. Its arrays follow the block's rows."""

    index: Array
    status: Array
    position: Array
    labels: Vocabulary
    copy_ids: dict[int, str]
    originals: dict[int, str]
    repeats: tuple[int, int] | None
    all_rows: int
    kept_rows: int
    shard_counts: dict[str, int]
    """How many shards each split has, in the plan's order."""
    shard_ends: Array
    """The position at which each shard ends."""


def plan_blocks(
    job: Job, blocks: Iterable[BlockKeys]
) -> tuple[Plan, Iterator[tuple[int, Placement]]]:
    """Decides about the rows of all blocks. Returns the plan, and each block's placement."""
    notes: list[SourceNotes] = []

    def numbered() -> Iterator[tuple[int, RowKeys]]:
        for block in blocks:
            notes.extend(filter(None, [block.notes]))
            yield block.number, block.keys

    keys, places = gather(numbered(), job.recipe)
    decision = decide(keys, job, *notes)
    return decision.plan, _placements(decision, keys, places)


def _placements(
    decision: Decision, keys: RowKeys, places: dict[int, Array]
) -> Iterator[tuple[int, Placement]]:
    plan = decision.plan
    counts = {shard.split: shard.total for shard in plan.shards}
    ends, copies = np.cumsum(plan.sizes), np.array([*decision.copy_ids], np.int64)
    for number, index in places.items():
        own_copies = index[np.isin(index, copies)].tolist()
        placement = Placement(
            index=index,
            status=decision.status[index],
            position=decision.position[index],
            labels=decision.labels.part(keys.labels_of(index) & decision.labels.numbers.keys()),
            copy_ids={at: decision.copy_ids[at] for at in own_copies},
            originals={at: decision.originals[at] for at in own_copies if at in decision.originals},
            repeats=decision.repeats,
            all_rows=plan.rows,
            kept_rows=plan.kept,
            shard_counts=counts,
            shard_ends=ends,
        )
        yield number, placement


def shard_pieces(block: RowBlock, placement: Placement) -> Iterator[ShardTask]:
    """Yields a piece of each shard that the block has rows for."""
    ends, kept = placement.shard_ends, np.flatnonzero(placement.status == Status.KEPT)
    units = 1 if block.keys.units is None else block.keys.units[kept]
    first = np.searchsorted(ends, placement.position[kept], "right")
    last = np.searchsorted(ends, placement.position[kept] + (units - 1), "right")
    # A row whose tiles or frames fill several shards goes to each of them.
    spans = last - first + 1
    rows = np.repeat(kept, spans)
    shards = np.arange(len(rows)) + np.repeat(first - (np.cumsum(spans) - spans), spans)
    by_shard = np.argsort(shards, kind="stable")
    numbers, starts = np.unique(shards[by_shard], return_index=True)
    ids = [
        (split, n, total) for split, total in placement.shard_counts.items() for n in range(total)
    ]
    for number, own in zip(numbers.tolist(), np.split(rows[by_shard], starts[1:]), strict=False):
        places, indices = own.tolist(), placement.index[own].tolist()
        matches = zip(indices, (block.matches[at] for at in places), strict=True)
        yield ShardTask(
            id=ShardId(*ids[number]),
            number=number,
            span=range(int(ends[number - 1]) if number else 0, int(ends[number])),
            packed_rows=[block.rows[at] for at in places],
            indices=indices,
            positions=placement.position[own].tolist(),
            vocabulary=placement.labels.part(block.keys.labels_of(own)),
            matches=dict(matches) if block.matches else {},
            kept_rows=placement.kept_rows,
        )


def list_issues(job: Job, block: RowBlock, placement: Placement) -> IssueBatch:
    """Returns why each of the block's other rows is left out."""

    def rows_at(marked: Array) -> Iterator[tuple[Row, Status]]:
        for at in np.flatnonzero(marked).tolist():
            row = Row.unpack(block.rows[at])
            row.index = int(placement.index[at])
            yield row, Status(placement.status[at])

    for row, _ in rows_at(np.isin(placement.index, [*placement.copy_ids])):
        if row.id != placement.copy_ids[row.index]:
            raise DataError(f"{job.source.location} changed while the job ran. Run it again.")
    batch, is_listed = IssueBatch(block.number), placement.status != Status.KEPT
    if _is_short_trial(job, placement.all_rows):
        is_listed &= placement.status != Status.LIMIT
    for row, status in rows_at(is_listed):
        original = placement.originals.get(row.index, "")
        reject = explain(row, status, job.recipe, placement.labels, original)
        batch.issues.append(job.issue(row, reject))
    if placement.repeats:
        count, first = placement.repeats
        for row, _ in rows_at(placement.index == first):
            message = (
                f"{count:,} row(s) repeat an earlier id, such as {row.id!r} in row {row.place}. "
                "All were kept."
            )
            batch.warnings.append(Notice("repeated_ids", message))
    return batch


def _is_short_trial(job: Job, all_rows: int) -> bool:
    """True if so many rows lie past the limit that they are only counted."""
    limit = job.recipe.source.limit
    return bool(job.output and limit and all_rows - limit > limits.LISTED_PAST_LIMIT)

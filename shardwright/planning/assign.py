"""Takes the decision back to each block, which sorts its rows into shards and lists the others."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from shardwright.errors import DataError
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.planning.blocks import BlockKeys, SourceNotes
from shardwright.planning.decide import Decision, decide
from shardwright.planning.keys import RowKeys, gather
from shardwright.planning.packed import PackedRows
from shardwright.planning.plan import Plan
from shardwright.planning.status import Status, explain
from shardwright.planning.tasks import IssueBatch, ShardHeader, ShardPiece
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array


@dataclass
class Placement:
    """The part of the decision that concerns one block. Its arrays follow the block's rows."""

    block: int
    index: Array
    status: Array
    position: Array
    units: Array | None
    unknown_labels: set[str]
    copy_ids: dict[int, str]
    originals: dict[int, str]
    repeats: tuple[int, int] | None
    all_rows: int
    shard_ends: Array
    """The position at which each shard ends."""


def plan_blocks(
    job: Job, blocks: Iterable[BlockKeys]
) -> tuple[Plan, Iterator[Placement], Iterator[ShardHeader]]:
    """Decides about the rows of all blocks. Returns what each block and each shard must know."""
    notes: list[SourceNotes] = []

    def numbered() -> Iterator[tuple[int, RowKeys]]:
        for block in blocks:
            notes.extend(filter(None, [block.notes]))
            yield block.number, block.keys

    keys, places = gather(numbered(), job.recipe)
    decision = decide(keys, job, *notes)
    return decision.plan, _placements(decision, keys, places), _shard_headers(decision, keys)


def _placements(decision: Decision, keys: RowKeys, places: dict[int, Array]) -> Iterator[Placement]:
    ends, copies = np.cumsum(decision.plan.sizes), np.array([*decision.copy_ids], np.int64)
    for number, index in places.items():
        status, own_copies = decision.status[index], index[np.isin(index, copies)].tolist()
        labels = keys.labels_of(index[status == Status.UNKNOWN_LABEL])
        yield Placement(
            block=number,
            index=index,
            status=status,
            position=decision.position[index],
            units=None if keys.units is None else keys.units[index],
            unknown_labels={name for name in labels if name not in decision.labels.numbers},
            copy_ids={at: decision.copy_ids[at] for at in own_copies},
            originals={at: decision.originals[at] for at in own_copies if at in decision.originals},
            repeats=decision.repeats,
            all_rows=decision.plan.rows,
            shard_ends=ends,
        )


def _shard_headers(decision: Decision, keys: RowKeys) -> Iterator[ShardHeader]:
    plan, positions = decision.plan, decision.position[decision.rows]
    ends = np.cumsum(plan.sizes, dtype=positions.dtype)
    starts = ends - np.array(plan.sizes, positions.dtype)
    # A shard's first row may have started in the one before.
    firsts, lasts = positions.searchsorted(starts, "right") - 1, positions.searchsorted(ends)
    for number, shard_id in enumerate(plan.shards):
        labels = keys.labels_of(decision.rows[firsts[number] : lasts[number]])
        span = range(starts[number], ends[number])
        yield ShardHeader(shard_id, number, span, decision.labels.part(labels), plan.kept)


def shard_pieces(packed: PackedRows, placement: Placement) -> Iterator[tuple[int, ShardPiece]]:
    """Yields the number of each shard that a block has rows for, with those rows."""
    ends, kept = placement.shard_ends, np.flatnonzero(placement.status == Status.KEPT)
    units = 1 if placement.units is None else placement.units[kept]
    first = np.searchsorted(ends, placement.position[kept], "right")
    last = np.searchsorted(ends, placement.position[kept] + (units - 1), "right")
    # A row whose tiles or frames fill several shards goes to each of them.
    spans = last - first + 1
    rows = np.repeat(kept, spans)
    shards = np.arange(len(rows)) + np.repeat(first - (np.cumsum(spans) - spans), spans)
    by_shard = np.argsort(shards, kind="stable")
    numbers, starts = np.unique(shards[by_shard], return_index=True)
    for number, own in zip(numbers.tolist(), np.split(rows[by_shard], starts[1:]), strict=False):
        yield number, ShardPiece(packed.take(own), placement.index[own], placement.position[own])


def list_issues(job: Job, packed: PackedRows, placement: Placement) -> IssueBatch:
    """Returns why each of the block's other rows is left out."""

    def rows_at(marked: Array) -> Iterator[tuple[Row, Status]]:
        places = np.flatnonzero(marked)
        for at, row in zip(places, map(Row.unpack, packed.rows.take(places)), strict=True):
            row.index = int(placement.index[at])
            yield row, Status(placement.status[at])

    for row, _ in rows_at(np.isin(placement.index, [*placement.copy_ids])):
        if row.id != placement.copy_ids[row.index]:
            raise DataError(f"{job.source.location} changed while the job ran. Run it again.")
    batch, is_listed = IssueBatch(placement.block), placement.status != Status.KEPT
    if _is_short_trial(job, placement.all_rows):
        is_listed &= placement.status != Status.LIMIT
    for row, status in rows_at(is_listed):
        original = placement.originals.get(row.index, "")
        reject = explain(row, status, job.recipe, placement.unknown_labels, original)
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

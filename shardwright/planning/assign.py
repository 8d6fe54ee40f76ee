"""Takes the decision back to each block, which sorts its rows into shards and lists the others."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from shardwright.errors import SourceChanged
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.planning.blocks import BlockKeys, SourceNotes
from shardwright.planning.decide import Decision, Given, Repeats, decide
from shardwright.planning.keys import RowKeys, gather
from shardwright.planning.packed import PackedRows
from shardwright.planning.plan import Plan
from shardwright.planning.sizes import shards_in_a_bundle
from shardwright.planning.status import Status, explain
from shardwright.planning.tasks import IssueBatch, ShardHeader, ShardPiece, rows_in
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array


@dataclass
class Placement:
    """The part of the decision that concerns one block. Its arrays follow the block's rows."""

    block: int
    index: Array
    status: Array
    position: Array
    first_bundle: Array
    last_bundle: Array
    """A row whose tiles or frames fill several bundles of shards goes to each of them."""
    unknown_labels: set[str]
    copy_ids: dict[int, str]
    originals: dict[int, str]
    repeats: Repeats | None
    all_rows: int


def plan_blocks(
    job: Job, blocks: Iterable[BlockKeys]
) -> tuple[Plan, Iterator[Placement], Iterator[tuple[int, ShardHeader]]]:
    """Decides about the rows of all blocks.

    Returns the plan, each block's placement, and each shard's header with its bundle's number.
    """
    notes: list[SourceNotes] = []

    def numbered() -> Iterator[tuple[int, RowKeys]]:
        for block in blocks:
            notes.extend(filter(None, [block.notes]))
            yield block.number, block.keys

    keys, places = gather(numbered(), job.recipe)
    decision = decide(keys, job, Given.load(job, keys, *notes))
    together = shards_in_a_bundle(decision.plan.sizes, job.sample_bytes)
    headers = ((one.number // together, one) for one in _shard_headers(decision, keys))
    return decision.plan, _placements(decision, keys, places, together), headers


def _placements(
    decision: Decision, keys: RowKeys, places: dict[int, Array], together: int
) -> Iterator[Placement]:
    ends, copies = np.cumsum(decision.plan.sizes), np.array([*decision.copy_ids], np.int64)
    left_out = np.array([*decision.originals], np.int64)
    for number, index in places.items():
        status, own_copies = decision.status[index], index[np.isin(index, copies)].tolist()
        labels = keys.labels_of(index[status == Status.UNKNOWN_LABEL])
        position = decision.position[index]
        last_unit = position if keys.units is None else position + (keys.units[index] - 1)
        yield Placement(
            block=number,
            index=index,
            status=status,
            position=position,
            first_bundle=ends.searchsorted(position, "right").astype(np.int32) // together,
            last_bundle=ends.searchsorted(last_unit, "right").astype(np.int32) // together,
            unknown_labels={name for name in labels if name not in decision.labels.numbers},
            copy_ids={at: decision.copy_ids[at] for at in own_copies},
            originals={
                at: decision.originals[at] for at in index[np.isin(index, left_out)].tolist()
            },
            repeats=decision.repeats,
            all_rows=decision.plan.rows,
        )


def _shard_headers(decision: Decision, keys: RowKeys) -> Iterator[ShardHeader]:
    plan, positions = decision.plan, decision.position[decision.rows]
    ends = itertools.accumulate(plan.sizes, initial=0)
    for number, (start, end) in enumerate(itertools.pairwise(ends)):
        span = range(start, end)
        labels = decision.labels.part(keys.labels_of(decision.rows[rows_in(span, positions)]))
        yield ShardHeader(plan.shards[number], number, span, labels, plan.kept)


def shard_pieces(packed: PackedRows, placement: Placement) -> Iterator[tuple[int, ShardPiece]]:
    """Yields the number of each bundle that a block has rows for, with those rows."""
    kept = np.flatnonzero(placement.status == Status.KEPT)
    first, last = placement.first_bundle[kept], placement.last_bundle[kept]
    spans = last - first + 1
    rows = np.repeat(kept, spans)
    bundles = np.arange(len(rows)) + np.repeat(first - (np.cumsum(spans) - spans), spans)
    by_bundle = np.argsort(bundles, kind="stable")
    numbers, starts = np.unique(bundles[by_bundle], return_index=True)
    for number, own in zip(numbers.tolist(), np.split(rows[by_bundle], starts[1:]), strict=False):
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
            raise SourceChanged(f"{job.source.location} changed while the job ran. Run it again.")
    batch, is_listed = IssueBatch(placement.block), placement.status != Status.KEPT
    if _is_short_trial(job, placement.all_rows):
        is_listed &= placement.status != Status.LIMIT
    for row, status in rows_at(is_listed):
        original = placement.originals.get(row.index, "")
        if status == Status.LEAK:
            original = f"{(row.copies or {}).get(original, 'a picture')} in {original}"
        reject = explain(row, status, job.recipe, placement.unknown_labels, original)
        batch.issues.append(job.issue(row, reject))
    if placement.repeats and not job.recipe.features.was_split:
        for row, _ in rows_at(placement.index == placement.repeats.first):
            message = (
                f"{placement.repeats.rows:,} row(s) repeat an earlier id, such as {row.id!r}"
                f"{f' in row {row.place}' if row.place else ''}. All were kept."
            )
            batch.warnings.append(Notice("repeated_ids", message))
    return batch


def _is_short_trial(job: Job, all_rows: int) -> bool:
    """True if so many rows lie past the limit that they are only counted."""
    limit = job.recipe.source.limit
    return bool(job.output and limit and all_rows - limit > limits.LISTED_PAST_LIMIT)

"""Runs the planner's steps without Beam, for a dry run and for numbering labels ahead of a job."""

import functools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from shardwright.job.model import Job
from shardwright.manifest.rows import Origin, Row, RowIssue
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning import assign, blocks, labels
from shardwright.planning.blocks import BlockKeys, RowBlock
from shardwright.planning.plan import Plan
from shardwright.planning.status import Status
from shardwright.runtime import parallel, temporary
from shardwright.storage import spill


def read_blocks(job: Job, origins: Iterator[Origin | None] | None = None) -> Iterator[RowBlock]:
    window = job.executor(reads_files=False).workers + 1
    parse = functools.partial(blocks.parse, job)
    return parallel.in_order(
        parse, blocks.cut(job, None, origins), parallel.pool("parse", window), window
    )


class Planned(NamedTuple):
    plan: Plan
    first_rejected: RowIssue | None
    sample: list[Row]
    """Some of the rows that are kept, from all over the dataset."""


def plan(job: Job, parsed: Iterable[RowBlock], sample_size: int) -> Planned:
    """Returns the plan with all its warnings. The rows wait on disk while it is decided."""
    with temporary.Folder() as folder:
        waiting, first, sample = {}, None, list[Row]()

        def keys() -> Iterator[BlockKeys]:
            for block in parsed:
                waiting[block.number] = spill.pack(block.packed, folder.path)
                yield block.without_rows()

        decided, placements, _ = assign.plan_blocks(job, keys())
        step = -(-decided.kept // max(sample_size, 1)) or 1
        for placement in placements:
            packed = spill.unpack(waiting[placement.block])
            listed = assign.list_issues(job, packed, placement)
            decided.warnings += listed.warnings
            first = next(
                (one for one in listed.issues if one.index == decided.first_rejected), first
            )
            is_taken = (placement.status == Status.KEPT) & (placement.position % step == 0)
            sample += map(Row.unpack, packed.rows.take(np.flatnonzero(is_taken)))
    return Planned(decided, first, sorted(sample, key=lambda row: row.index)[:sample_size])


def number_labels(job: Job) -> Vocabulary:
    """Returns the numbers of the labels, by the names that the source writes."""
    label_sets = (names for block in read_blocks(job) for names in block.keys.label_sets)
    return labels.number_labels(job, {name for names in label_sets for name in names})[1]

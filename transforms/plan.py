"""Plans which shard each row goes to, and moves the rows there."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator

from apache_beam.pvalue import PBegin, PCollection

from shardwright import storage
from shardwright.errors import UsageError
from shardwright.job.model import Job, Output
from shardwright.output.claim import claim_output
from shardwright.output.commit import stop_early_if_too_many_rejected
from shardwright.planning import assign, in_process
from shardwright.planning.assign import Placement
from shardwright.planning.blocks import BlockKeys, RowBlock
from shardwright.planning.packed import PackedRows
from shardwright.planning.plan import Plan
from shardwright.planning.tasks import IssueBatch, ShardHeader, ShardPiece, Task, join_bundle
from shardwright.preparing.prepare import make_job
from shardwright.runtime import progress
from shardwright.sources.table import Source
from shardwright.transforms.base import JobTransform, count, count_left_out
from shardwright.transforms.match import MatchPrevious
from shardwright.transforms.read import ReadRows
from shardwright.transforms.shuffle import Join, Keyed, PassThrough, Shuffle, as_keyed
from shardwright.update import match
from shardwright.workspace.folder import Workspace


def prepare(
    source: str | os.PathLike[str],
    recipe: str | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    max_rejected: str | int = "1%",
    fresh: bool = False,
    max_removed: str | int = "",
    image_root: str | None = None,
    allow_pickle: bool = False,
    allow_private_hosts: bool = False,
    **options: object,
) -> Job:
    """Checks a source and options as `convert` does. The transforms take the result.

    With an `output` it is for `PlanShards`. Without, it is for `ReadManifest`, and the manifest
    is read through once to number the labels.
    """
    given = Source(storage.absolute(source), image_root, allow_pickle, allow_private_hosts)
    target = None
    if output:
        target = Output(storage.absolute(output), overwrite, str(max_rejected), own_steps=True)
        target = dataclasses.replace(target, fresh=fresh, max_removed=str(max_removed))
    job = make_job(given, recipe, options, output=target).runnable_job()
    if job.recipe.source.finds_near_copies:
        raise UsageError(
            "Finding near copies needs separate jobs, so only `convert` can drop them or keep "
            "them in one split."
        )
    if job.transcodes:
        raise UsageError("These transforms read a manifest or a folder, not TFRecords.")
    return job if target else dataclasses.replace(job, vocabulary=in_process.number_labels(job))


class PlanShards(JobTransform[PBegin | PCollection[RowBlock], PCollection[Task]]):
    """Claims the output, and gives each shard with its rows in order, and the rows left out.

    At the start of a pipeline, it first reads the source and matches it with any earlier version.
    """

    def expand(self, blocks: PBegin | PCollection[RowBlock]) -> PCollection[Task]:
        Workspace.of(self._job)  # It refuses a job without an output.
        if isinstance(blocks, PBegin):
            blocks |= ReadRows(self._job)
            if match.is_needed(self._job):
                blocks |= MatchPrevious(self._job)
        tasks: PCollection[Task] = blocks | AssignShards(self._job, _claim, _stop_early)
        return tasks


def _claim(job: Job, plan: Plan) -> None:
    progress.of(job.run_id).total = sum(plan.sizes)
    count("rows_read", plan.rows)
    count_left_out(plan.issues)
    claim_output(job, plan)


def _stop_early(job: Job, batch: IssueBatch) -> None:
    stop_early_if_too_many_rejected(job, batch.issues)


class AssignShards(JobTransform[PCollection[RowBlock], PCollection[Task]]):
    """One worker decides from the rows' keys, and the rows then move to their shards.

    `on_plan` and `on_issues` are called before any shard is given, and may stop the job.
    """

    def __init__(
        self,
        job: Job,
        on_plan: Callable[[Job, Plan], None] | None = None,
        on_issues: Callable[[Job, IssueBatch], None] | None = None,
    ) -> None:
        super().__init__(job)
        self._decide = functools.partial(_decide, on_plan)
        self._assign = functools.partial(_assign, on_issues)

    def expand(self, blocks: PCollection[RowBlock]) -> PCollection[Task]:
        job = self._job
        placements = blocks | "Decide" >> Shuffle(job, _keys, self._decide)
        tasks: PCollection[Task] = (
            (blocks, placements)
            | "JoinByBlock" >> Join(job, (_rows, as_keyed), self._assign)
            | "GroupByShard" >> Shuffle(job, as_keyed, _join_pieces)
        )
        return tasks


def _keys(_: Job, block: RowBlock) -> list[Keyed]:
    return [(0, block.without_rows())]


def _decide(
    on_plan: Callable[[Job, Plan], None] | None, job: Job, _: int, blocks: Iterable[BlockKeys]
) -> Iterator[Keyed]:
    plan, placements, headers = assign.plan_blocks(job, blocks)
    if on_plan:
        on_plan(job, plan)
    yield from ((placement.block, placement) for placement in placements)
    # A header skips the join, and is grouped with the pieces of its bundle.
    yield from map(PassThrough, headers)


def _rows(_: Job, block: RowBlock) -> list[Keyed]:
    return [(block.number, block.packed)]


def _assign(
    on_issues: Callable[[Job, IssueBatch], None] | None,
    job: Job,
    _: int,
    rows: Iterable[PackedRows],
    placements: Iterable[Placement],
) -> Iterator[Keyed]:
    (packed,), (placement,) = rows, placements
    issues = assign.list_issues(job, packed, placement)
    if on_issues:
        on_issues(job, issues)
    yield PassThrough(issues)
    yield from assign.shard_pieces(packed, placement)


def _join_pieces(_: Job, _number: int, parts: Iterable[ShardHeader | ShardPiece]) -> Iterator[Task]:
    return join_bundle(parts)

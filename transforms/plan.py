"""From a source to rows, or to planned shards."""

import dataclasses
import os
from collections.abc import Iterator

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from shardwright import storage
from shardwright.errors import UsageError
from shardwright.manifest.rows import OWN_COLUMNS, Row
from shardwright.planning.job import Job, Output
from shardwright.planning.plan import Plan, Shard
from shardwright.planning.planner import Planner
from shardwright.runtime import progress
from shardwright.sources.table import Source
from shardwright.storage import spill
from shardwright.storage.spill import Packed
from shardwright.transforms.base import JobTransform, count, count_left_out, start
from shardwright.writing.claim import claim_output
from shardwright.writing.commit import require_a_chance
from shardwright.writing.prepare import make_job
from shardwright.writing.whole_shards import join_pieces
from shardwright.writing.workspace import Workspace

Piece = tuple[int, Packed]
"""Some rows of a shard, by its number. Packed, they stay compact while a runner holds them."""


def prepare(
    source: str | os.PathLike[str],
    recipe: str | None = None,
    *,
    output: str | os.PathLike[str] | None = None,
    overwrite: bool = False,
    max_rejected: str | int = "1%",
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
    target = (
        Output(storage.absolute(output), overwrite, str(max_rejected), True) if output else None
    )
    job = make_job(given, recipe, options, output=target).runnable_job()
    if job.recipe.source.duplicates != "keep":
        raise UsageError(
            "Finding copies takes jobs of its own, so only `convert` has `duplicates`."
        )
    if job.transcodes:
        raise UsageError("These transforms read a manifest or a folder, not TFRecords.")
    return job if target else dataclasses.replace(job, vocabulary=Planner(job).labels)


class ReadManifest(JobTransform[PBegin, PCollection[Row]]):
    """The rows of a job's source, spread over the workers. `row.cells` is a dict of its cells."""

    def expand(self, begin: PBegin) -> PCollection[Row]:
        rows: PCollection[Row] = (
            start(begin) | "Read" >> beam.FlatMap(_read_rows, self._job) | beam.Reshuffle()
        )
        return rows


def _read_rows(_: bytes, job: Job) -> Iterator[Row]:
    def rows() -> Iterator[Row]:
        yield from (row for _, piece in planner.pieces() for row in piece.rows.values())
        yield from (line.as_row() for line in planner.plan().listed)

    planner = Planner(job)
    for row in rows():
        row.cells |= {column: row.get(column) or "" for column in OWN_COLUMNS}
        yield row


class PlanShards(JobTransform[PBegin, PCollection[Shard]]):
    """Reads the source, claims the output, and gives each shard with its rows in order."""

    def expand(self, begin: PBegin) -> PCollection[Shard]:
        # The output's own scratch folder has the same name in every run, as resuming needs.
        scratch = Workspace.of(self._job).work("scratch")
        pieces: PCollection[Piece] = (
            start(begin)
            | "ReadManifest" >> beam.FlatMap(plan_rows, self._job, scratch)
            | "ClaimOutput" >> beam.FlatMap(claim, self._job)
        )
        return into_shards(pieces, self._job)


def into_shards(pieces: PCollection[Piece], job: Job) -> PCollection[Shard]:
    """No shard starts before this shuffle ends, and so none before the claim."""
    shards: PCollection[Shard] = (
        pieces
        | "GroupByShard" >> beam.GroupByKey()
        | "JoinPieces" >> beam.FlatMap(join_pieces, job).with_output_types(Shard)
    )
    return shards


def plan_rows(_: bytes, job: Job, scratch: str) -> Iterator[Piece | Plan]:
    return pieces_and_plan(Planner(job, scratch), None)


def pieces_and_plan(planner: Planner, spill_folder: str | None) -> Iterator[Piece | Plan]:
    yield from spill.pack(planner.pieces(), spill_folder)
    yield planner.plan()


def claim(element: Piece | Plan, job: Job) -> list[Piece]:
    if not isinstance(element, Plan):
        return [element]
    progress.of(job.token).total = sum(element.sizes)
    count("rows_read", element.rows)
    count_left_out(element.left_out)
    claim_output(job, element)
    require_a_chance(job, element)
    return []

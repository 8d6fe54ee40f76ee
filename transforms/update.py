"""Plans a dataset that follows earlier versions. Only rows and ledger entries are shuffled."""

from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from shardwright.planning.job import Job
from shardwright.planning.plan import Plan, Shard
from shardwright.storage import spill
from shardwright.storage.spill import ASIDE, Packed
from shardwright.transforms.base import JobTransform, start
from shardwright.transforms.plan import Piece, claim, into_shards, pieces_and_plan
from shardwright.writing import joining
from shardwright.writing.workspace import Workspace

Group = tuple[int, Iterable[Packed]]


class PlanUpdate(JobTransform[PBegin, PCollection[Shard]]):
    """Like `PlanShards`, with each row told what the earlier versions know of it."""

    def __init__(self, job: Job, spill_folder: str | None) -> None:
        super().__init__(job)
        self._spill = spill_folder

    def expand(self, begin: PBegin) -> PCollection[Shard]:
        job, folder = self._job, self._spill
        pieces: PCollection[Piece] = (
            known_rows(begin, job, folder)
            | "ToOneWorker" >> beam.Map(lambda piece: (0, piece[1]))
            | "GatherRows" >> beam.GroupByKey()
            | "Plan" >> beam.FlatMap(_plan, job, folder)
            | "ClaimOutput" >> beam.FlatMap(claim, job)
        )
        return into_shards(pieces, job)


def known_rows(begin: PBegin, job: Job, folder: str | None) -> PCollection[Piece]:
    """Lists of rows by their bucket and, aside, what the source says of itself."""
    first = start(begin)
    rows = first | "ReadManifest" >> beam.FlatMap(_read_source, job, folder)
    entries = (
        first
        | "ListLedgers" >> beam.FlatMap(lambda _, job: enumerate(joining.earlier_shards(job)), job)
        | "SpreadLedgers" >> beam.GroupByKey()
        | "ReadLedgers" >> beam.FlatMap(_read_entries, job, folder)
    )
    known: PCollection[Piece] = (
        (rows, entries)
        | "BothSides" >> beam.Flatten()
        | "GroupById" >> beam.GroupByKey()
        | "MatchIds" >> beam.FlatMap(_by_id, job, folder)
        | "GroupByContent" >> beam.GroupByKey()
        | "MatchContents" >> beam.FlatMap(_by_content, job, folder)
    )
    return known


def _read_source(_: bytes, job: Job, folder: str | None) -> Iterator[Piece]:
    return spill.pack(joining.read_source(job, Workspace.of(job).work("scratch")), folder)


def _read_entries(
    group: tuple[int, Iterable[tuple[int, int]]], job: Job, folder: str | None
) -> Iterable[Piece]:
    (shard,) = group[1]
    return joining.packed(job, folder, joining.read_entries, shard)


def _by_id(group: Group, job: Job, folder: str | None) -> Iterable[Piece]:
    if group[0] == ASIDE:
        return [(ASIDE, packed) for packed in group[1]]
    return joining.packed(job, folder, joining.match_ids, list(group[1]))


def _by_content(group: Group, job: Job, folder: str | None) -> Iterable[Piece]:
    if group[0] == ASIDE:
        return [(ASIDE, packed) for packed in group[1]]
    return joining.packed(job, folder, joining.match_contents, group[0], list(group[1]))


def _plan(group: Group, job: Job, folder: str | None) -> Iterator[Piece | Plan]:
    return pieces_and_plan(joining.planner_of(job, map(spill.unpack, group[1])), folder)

"""Converts a source that is too large for any one step to hold its rows, receipts or lines."""

from collections.abc import Iterable, Iterator

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from shardwright.manifest.rows import in_stretches
from shardwright.planning import spread
from shardwright.planning.job import Job
from shardwright.planning.spread import judging, letters, placing
from shardwright.planning.spread.letters import COORDINATOR, Envelope, Inbox, Letter
from shardwright.storage import spill
from shardwright.storage.spill import ASIDE, Packed
from shardwright.transforms.base import JobTransform, Merge, start
from shardwright.transforms.encode import EncodeShards
from shardwright.transforms.plan import Piece, claim, into_shards
from shardwright.transforms.update import known_rows
from shardwright.transforms.write import write_shards
from shardwright.writing.commit import commit_totals
from shardwright.writing.summary import Summary
from shardwright.writing.totals import Totals
from shardwright.writing.workspace import Receipt, Workspace


class ConvertLargeSource(JobTransform[PBegin, PCollection[Summary]]):
    def __init__(self, job: Job, spill_folder: str | None) -> None:
        super().__init__(job)
        self._spill = spill_folder

    def expand(self, begin: PBegin) -> PCollection[Summary]:
        job, folder = self._job, self._spill
        pieces, lines = plan_in_steps(begin, job, folder)
        receipts = write_shards(into_shards(pieces, job) | EncodeShards(job), job)
        summary: PCollection[Summary] = (
            (lines, receipts | "TakeLines" >> beam.FlatMap(_lines_and_totals, folder))
            | "AllLines" >> beam.Flatten()
            | "GroupByStretch" >> beam.GroupByKey()
            | "WriteLines" >> beam.FlatMap(_totals, job)
            | "AddUp" >> beam.CombineGlobally(Merge(Totals)).without_defaults()
            | "CommitDataset" >> beam.Map(commit_totals, job)
        )
        return summary


def plan_in_steps(
    begin: PBegin, job: Job, folder: str | None
) -> tuple[PCollection[Piece], PCollection[Piece]]:
    """Pieces of shards, and the lines of the rows that are left out."""
    if job.earlier:
        mail = known_rows(begin, job, folder) | "AsBlocks" >> beam.Map(_as_block)
    else:
        mail = start(begin) | "CutManifest" >> beam.FlatMap(_cut, job, folder)
    first, *steps = spread.steps(job)
    mail = _step(mail, job, first, folder)
    rows = mail | "Rows" >> beam.Filter(lambda letter: letter[1][0] == "rows")
    mail |= "Numbers" >> beam.Filter(lambda letter: letter[1][0] != "rows")
    for step in steps[:-1]:
        mail = _step(mail, job, step, folder)
    mail = _step((mail, rows) | "WithRows" >> beam.Flatten(), job, steps[-1], folder)
    claimed = (
        mail
        | "ForThePlan" >> beam.Filter(lambda letter: letter[0] == COORDINATOR)
        | "GatherCounts" >> beam.GroupByKey()
        | "ClaimOutput" >> beam.FlatMap(_claim, job)
    )
    pieces = mail | "ShardPieces" >> beam.FlatMap(_on, placing.SHARD)
    # The claim gives nothing, but no shard starts before it has ended.
    after_claim = (pieces, claimed) | "AfterClaim" >> beam.Flatten()
    return after_claim, mail | "LeftOut" >> beam.FlatMap(_on, placing.LINES)


def _step(
    mail: PCollection[Letter], job: Job, step: letters.Step, folder: str | None
) -> PCollection[Letter]:
    name = step.work.__name__.title().replace("_", "")
    sent: PCollection[Letter] = (
        mail
        | f"Before{name}" >> beam.GroupByKey()
        | name >> beam.FlatMap(letters.run, job, step, folder)
    )
    return sent


def _cut(_: bytes, job: Job, folder: str | None) -> Iterator[Letter]:
    return letters.post(judging.cut(job, Workspace.of(job).work("scratch")), COORDINATOR, folder)


def _as_block(piece: Piece) -> Letter:
    bucket, packed = piece
    return (
        (COORDINATOR, ("source", 0, packed)) if bucket == ASIDE else (bucket, ("block", 0, packed))
    )


def _on(letter: Letter, subject: str) -> list[Piece]:
    return [(letter[0], letter[1][2])] if letter[1][0] == subject else []


def _claim(group: tuple[int, Iterable[Envelope]], job: Job) -> list[Piece]:
    return claim(placing.finished_plan(Inbox(*group)), job)


def _lines_and_totals(receipt: Receipt, folder: str | None) -> Iterator[Piece]:
    # Totals pass under keys of their own, so that no one worker gets them all.
    totals = ASIDE - receipt.shard_id.index, Totals.of_receipt(receipt)
    return spill.pack([totals, *in_stretches(receipt.listed)], folder)


def _totals(group: tuple[int, Iterable[Packed]], job: Job) -> Iterable[Totals]:
    values = map(spill.unpack, group[1])
    if group[0] <= ASIDE:
        return values
    return [Totals.of_lines(job, group[0], (line for lines in values for line in lines))]

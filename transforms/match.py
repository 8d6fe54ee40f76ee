"""Tells each row what the previous versions know of it. Only rows and ledger entries move."""

from collections.abc import Iterable

from apache_beam.pvalue import PCollection

from shardwright.job.model import Job
from shardwright.planning.blocks import RowBlock
from shardwright.transforms.base import JobTransform
from shardwright.transforms.shuffle import Keyed, Shuffle, as_keyed
from shardwright.update import match


class MatchPrevious(JobTransform[PCollection[RowBlock], PCollection[RowBlock]]):
    """Gives the same rows in other blocks, each with its match."""

    def expand(self, blocks: PCollection[RowBlock]) -> PCollection[RowBlock]:
        matched: PCollection[RowBlock] = (
            blocks
            | "ById" >> Shuffle(self._job, match.by_id, _match_ids)
            | "ByContent" >> Shuffle(self._job, as_keyed, _match_contents)
        )
        return matched


def _match_ids(job: Job, _: int, pieces: Iterable[match.Piece]) -> Iterable[Keyed]:
    return match.match_ids(job, pieces)


def _match_contents(job: Job, bucket: int, pieces: Iterable[match.Piece]) -> list[RowBlock]:
    return [match.match_contents(job, bucket, pieces)]

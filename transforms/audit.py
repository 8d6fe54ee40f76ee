"""Decodes every image once, and shuffles only hashes and names."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.pvalue import PBegin, PCollection

from shardwright.auditing import gathering, measuring
from shardwright.auditing.report import Audit
from shardwright.checking.shards import Checker
from shardwright.planning.job import Job
from shardwright.planning.plan import Shard
from shardwright.planning.planner import Planner
from shardwright.storage import spill
from shardwright.storage.spill import Packed
from shardwright.transforms.base import start

Piece = tuple[int, Packed]
Group = tuple[int, Iterable[Packed]]


class AuditImages(beam.PTransform[PBegin, PCollection[Audit]]):
    """Of a dataset's records, or of a job's rows."""

    def __init__(self, target: Checker | Job, scratch: str, spill_folder: str | None) -> None:
        super().__init__()
        self._target, self._scratch, self._spill = target, scratch, spill_folder

    def expand(self, begin: PBegin) -> PCollection[Audit]:
        target, folder = self._target, self._spill
        audit: PCollection[Audit] = (
            start(begin)
            | "ListShards" >> beam.FlatMap(_list, target, self._scratch, folder)
            | "SpreadShards" >> beam.GroupByKey()
            | "HashImages" >> beam.FlatMap(_measure, target, folder)
            | "GroupByCell" >> beam.GroupByKey()
            | "FindCopies" >> beam.FlatMap(_step, gathering.link, folder)
            | "GroupByChunk" >> beam.GroupByKey()
            | "PickImages" >> beam.FlatMap(_step, gathering.pick, folder)
            | "Gather" >> beam.GroupByKey()
            | "Conclude" >> beam.Map(lambda group: gathering.conclude(map(spill.unpack, group[1])))
        )
        return audit


def _list(_: bytes, target: Checker | Job, scratch: str, folder: str | None) -> Iterator[Piece]:
    """Each piece comes with the number of all images. A source's first holds the rows at fault."""
    if isinstance(target, Checker):
        counts = target.dataset.count(target.dataset.shards)
        yield from spill.pack(((at, (sum(counts), None)) for at in range(len(counts))), folder)
        return
    planner = Planner(target, scratch)
    yield from spill.pack(
        ((at + 1, (planner.kept, piece)) for at, piece in planner.pieces()), folder
    )
    rejected = [line for line in planner.plan().listed if line.kind == "rejected"]
    yield from spill.pack([(0, (planner.kept, rejected))], folder)


def _measure(group: Group, target: Checker | Job, folder: str | None) -> Iterator[Piece]:
    number, (totals, pieces) = group[0], zip(*map(spill.unpack, group[1]), strict=True)
    if isinstance(target, Checker):
        measured = measuring.of_shard(target, number)
    elif number:
        measured = measuring.of_rows(target, Shard.join(pieces))
    else:
        measured = map(measuring.of_listed, itertools.chain(*pieces))
    return spill.pack(gathering.deal(number, measured, totals[0], target.token), folder)


def _step(
    group: Group,
    work: Callable[[int, Iterable[Any]], Iterator[gathering.Keyed]],
    folder: str | None,
) -> Iterator[Piece]:
    return spill.pack(work(group[0], map(spill.unpack, group[1])), folder)

"""Decodes every image once, and shuffles only hashes and names."""

from collections.abc import Iterable, Iterator
from typing import Any

from apache_beam.pvalue import PBegin, PCollection

from shardwright.auditing import clustering, measuring
from shardwright.auditing.report import Audit
from shardwright.checking.shards import Checker
from shardwright.job.model import Job
from shardwright.planning.tasks import IssueBatch, Task
from shardwright.transforms.base import Context, Transform, flat_map, start
from shardwright.transforms.plan import AssignShards
from shardwright.transforms.read import ReadRows
from shardwright.transforms.shuffle import Keyed, Shuffle, as_keyed


class AuditImages(Transform[PBegin, PCollection[Audit]]):
    """Audits a dataset's records, or a job's rows."""

    def __init__(self, target: Checker | Job, scratch: str) -> None:
        super().__init__()
        self._target, self._scratch = target, scratch

    def expand(self, begin: PBegin) -> PCollection[Audit]:
        target = self._target
        if isinstance(target, Checker):
            hashes = start(begin) | "HashImages" >> Shuffle(target, _list_shards, _hash_records)
        else:
            tasks = begin | ReadRows(target, self._scratch) | AssignShards(target)
            hashes = tasks | "HashImages" >> flat_map(target, _hash_rows)
        audit: PCollection[Audit] = (
            hashes
            | "FindCopies" >> Shuffle(target, as_keyed, _link)
            | "PickImages" >> Shuffle(target, as_keyed, _pick)
            | "Conclude" >> Shuffle(target, as_keyed, _conclude)
        )
        return audit


def _list_shards(checker: Checker, _: bytes) -> Iterator[Keyed]:
    """Gives each shard's number the count of all images."""
    counts = checker.dataset.count(checker.dataset.shards)
    return ((number, sum(counts)) for number in range(len(counts)))


def _hash_records(checker: Checker, number: int, totals: Iterable[int]) -> Iterator[Keyed]:
    (images,) = totals
    return clustering.file_away(number, measuring.of_shard(checker, number), images, checker.run_id)


def _hash_rows(job: Job, task: Task) -> Iterator[Keyed]:
    """Shards and blocks are numbered apart, so the former get even numbers and the latter odd."""
    if isinstance(task, IssueBatch):
        rejected = (measuring.of_issue(one) for one in task.issues if one.kind == "rejected")
        return clustering.file_away(2 * task.number + 1, rejected, 0, job.run_id)
    measured = measuring.of_rows(job, task)
    return clustering.file_away(2 * task.number, measured, task.kept_rows, job.run_id)


def _link(_: Context, key: int, values: Iterable[Any]) -> Iterator[Keyed]:
    return clustering.link(key, values)


def _pick(_: Context, key: int, values: Iterable[Any]) -> Iterator[Keyed]:
    return clustering.pick(key, values)


def _conclude(_: Context, _key: int, values: Iterable[Any]) -> list[Audit]:
    return [clustering.conclude(values)]

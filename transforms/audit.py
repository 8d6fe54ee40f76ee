"""Decodes every image once, and shuffles only hashes, embeddings and names."""

import functools
from collections.abc import Iterable, Iterator
from typing import Any

from apache_beam.pvalue import PBegin, PCollection

from shardwright.auditing import clustering, measuring
from shardwright.auditing.by_model.embedding import embedded
from shardwright.auditing.by_model.judging import Evidence
from shardwright.auditing.by_model.network import Model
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

    def __init__(self, target: Checker | Job, scratch: str, evidence: Evidence | None) -> None:
        super().__init__()
        self._target, self._scratch, self._evidence = target, scratch, evidence

    def expand(self, begin: PBegin) -> PCollection[Audit]:
        target, evidence = self._target, self._evidence
        model = evidence.model if evidence else None
        if isinstance(target, Checker):
            measure = functools.partial(_hash_records, model)
            hashes = start(begin) | "HashImages" >> Shuffle(target, _list_shards, measure)
        else:
            tasks = begin | ReadRows(target, self._scratch) | AssignShards(target)
            hashes = tasks | "HashImages" >> flat_map(target, functools.partial(_hash_rows, model))
        audit: PCollection[Audit] = (
            hashes
            | "FindCopies" >> Shuffle(target, as_keyed, _link)
            | "PickImages" >> Shuffle(target, as_keyed, functools.partial(_pick, evidence))
            | "Conclude" >> Shuffle(target, as_keyed, functools.partial(_conclude, evidence))
        )
        return audit


def _list_shards(checker: Checker, _: bytes) -> Iterator[Keyed]:
    """Gives each shard's number the count of all images."""
    counts = checker.dataset.count(checker.dataset.shards)
    return ((number, sum(counts)) for number in range(len(counts)))


def _hash_records(
    model: Model | None, checker: Checker, number: int, totals: Iterable[int]
) -> Iterator[Keyed]:
    (images,) = totals
    measured = embedded(model, measuring.of_shard(checker, number, model.side if model else 0))
    return clustering.file_away(number, measured, images, checker.run_id)


def _hash_rows(model: Model | None, job: Job, task: Task) -> Iterator[Keyed]:
    """Shards and blocks are numbered apart, so the former get even numbers and the latter odd."""
    if isinstance(task, IssueBatch):
        rejected = (measuring.of_issue(one) for one in task.issues if one.kind == "rejected")
        return clustering.file_away(2 * task.number + 1, rejected, 0, job.run_id)
    measured = embedded(model, measuring.of_rows(job, task, model.side if model else 0))
    return clustering.file_away(2 * task.number, measured, task.kept_rows, job.run_id)


def _link(_: Context, key: int, values: Iterable[Any]) -> Iterator[Keyed]:
    return clustering.link(key, values)


def _pick(
    evidence: Evidence | None, _: Context, key: int, values: Iterable[Any]
) -> Iterator[Keyed]:
    return clustering.pick(key, values, evidence)


def _conclude(
    evidence: Evidence | None, _: Context, _key: int, values: Iterable[Any]
) -> list[Audit]:
    return [clustering.conclude(values, evidence)]

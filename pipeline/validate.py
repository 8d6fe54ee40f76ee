"""The validation: a job of its own, which trusts nothing that the conversion said."""

import dataclasses
import os
import uuid
from typing import TYPE_CHECKING

from shardwright import storage
from shardwright.checking import sources
from shardwright.checking.report import Problem, Report
from shardwright.checking.shards import Checker
from shardwright.dataset import metadata
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import DataError
from shardwright.features.image import ImageFeature
from shardwright.pipeline.runners import Runner, sizing
from shardwright.pipeline.runners.task import Task
from shardwright.planning.job import Job
from shardwright.runtime import processes
from shardwright.sources.table import Source

if TYPE_CHECKING:
    from apache_beam import Pipeline


def validate(
    target: str | os.PathLike[str],
    runner: Runner,
    *,
    label_key: str | None = None,
    strict: bool = False,
    against_sources: bool = False,
    source: str | None = None,
    image_root: str | None = None,
    allow_pickle: bool = False,
    allow_private_hosts: bool = False,
    report: str | os.PathLike[str] | None = None,
) -> Report:
    location = storage.absolute(target)
    runner.require_reachable(location)
    if report:
        from shardwright.views import own_files, page

        report = own_files.own_file(report, page.SIGNATURE, "report")
    dataset = None
    try:
        dataset = StoredDataset.of(location, label_key, tolerant=True)
    except DataError as error:
        kind = "unfinished" if isinstance(error, metadata.Unfinished) else "bad_metadata"
        found = Report.of_failure(Problem(metadata.FILE_NAME, kind, str(error)))
    else:
        job = None
        if against_sources or source:
            job = sources.job_of(
                dataset, Source(source or "", image_root, allow_pickle, allow_private_hosts)
            )
            job = dataclasses.replace(
                job, workers=runner.threads, source=runner.reachable(job.source)
            )
            runner.require_reachable(job.root)
        found = _check(dataset, job, runner, strict)
        for image in dataset.features.having(ImageFeature).values() if job and not strict else ():
            if image.transform:
                message = f"pictures went through {image.transform}, and were not compared"
                found.warnings.append(Problem("", "not_compared", message))
    if report:
        storage.write(storage.absolute(report), page.render(location, found, dataset))
    return found


def _check(dataset: StoredDataset, job: Job | None, runner: Runner, strict: bool) -> Report:
    checker = Checker.of(dataset, runner.threads, uuid.uuid4().hex)
    entries = [shard.entry for shard in dataset.shards if shard.entry]
    records, size = sum(e.records for e in entries), sum(e.size for e in entries)
    if (
        len(entries) > 1
        and records >= processes.LEAST_ROWS
        and size < records * processes.SMALL_BYTES
    ):
        in_processes = runner.can_start_processes(dataset.features, dataset.target)
        checker = dataclasses.replace(checker, in_processes=in_processes)

    def build(pipeline: "Pipeline", scratch: str) -> object:
        from shardwright.transforms.checks import CheckDataset

        own = dataclasses.replace(checker, spill_folder=scratch if runner.is_local else None)
        return pipeline | CheckDataset(
            own, job and runner.for_workers(job, scratch), scratch, strict=strict
        )

    task = Task("validate", checker.token, "Validating", "records", bool(dataset.batch))
    task = task._replace(
        in_processes=checker.in_processes, workload=lambda: sizing.of_dataset(dataset)
    )
    if dataset.metadata:
        task = task._replace(working_folder=f"{dataset.target}/{metadata.WORK_FOLDER}")
    return runner.run(task, build, Report)

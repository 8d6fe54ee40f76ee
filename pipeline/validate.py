"""The validation: a job of its own, which trusts nothing that the conversion said."""

import dataclasses
import os
from typing import TYPE_CHECKING

from shardwright import storage
from shardwright.checking import sources
from shardwright.checking.report import Problem, Report
from shardwright.checking.shards import Checker
from shardwright.dataset import metadata
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import DataError
from shardwright.features.image import ImageFeature
from shardwright.job.model import Job
from shardwright.pipeline.runners import Runner, sizing
from shardwright.pipeline.runners.job_spec import JobSpec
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
            job = dataclasses.replace(job, source=runner.reachable(job.source))
            job = job.with_resources(workers=runner.threads)
            runner.require_reachable(job.root)
        found = _check(dataset, job, runner, strict)
        for image in dataset.features.having(ImageFeature).values() if job and not strict else ():
            if image.transform:
                message = f"pictures went through {image.transform}, and were not compared"
                found.warnings.append(Problem("", "not_compared", message))
    found.warnings += (Problem("", one.code, one.message) for one in runner.warnings())
    if image_root and not (against_sources or source):
        message = "--image-root does nothing without --against-sources"
        found.warnings.append(Problem("", "option_unused", message))
    if report:
        storage.write(storage.absolute(report), page.render(location, found, dataset))
    return found


def _check(dataset: StoredDataset, job: Job | None, runner: Runner, strict: bool) -> Report:
    checker = Checker.of(dataset, runner.threads)

    def build(pipeline: "Pipeline", scratch: str) -> object:
        from shardwright.transforms.checks import CheckDataset

        own = dataclasses.replace(checker, resources=runner.resources(checker.resources, scratch))
        return pipeline | CheckDataset(
            own, job and runner.for_workers(job, scratch), scratch, strict=strict
        )

    spec = JobSpec("validate", checker.run_id, "Validating", "records", bool(dataset.batch))
    spec = spec._replace(workload=lambda: sizing.of_dataset(dataset))
    if dataset.metadata:
        spec = spec._replace(working_folder=f"{dataset.target}/{metadata.WORK_FOLDER}")
    return runner.run(spec, build, Report)

"""Mean and variance of each band or channel: of a source, or of what a dataset stores."""

import dataclasses
from typing import TYPE_CHECKING

from shardwright import storage
from shardwright.checking.moments import Stats
from shardwright.checking.shards import Checker
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import DataError, UsageError
from shardwright.job.model import Job
from shardwright.pipeline.runners import Runner, sizing
from shardwright.pipeline.runners.job_spec import JobSpec
from shardwright.preparing.prepare import make_job
from shardwright.recipe.option_table import flag
from shardwright.sources.records import stored_records
from shardwright.sources.table import Source

if TYPE_CHECKING:
    from apache_beam import Pipeline


def stats(
    source: str,
    runner: Runner,
    recipe: str | None = None,
    only_split: str | None = None,
    image_root: str | None = None,
    allow_pickle: bool = False,
    allow_private_hosts: bool = False,
    **options: object,
) -> Stats:
    given = runner.reachable(
        Source(storage.absolute(source), image_root, allow_pickle, allow_private_hosts)
    )
    if stored_records.is_one_dataset(given):
        chosen = [name for name, value in {"recipe": recipe, **options}.items() if value]
        if chosen:
            raise UsageError(
                f"A dataset is measured as it is stored, so {flag(chosen[0])} cannot be used with "
                "it. Give the dataset's source instead."
            )
        found = _of_dataset(StoredDataset.of(given.location), only_split, runner)
    else:
        prepared = make_job(
            given,
            recipe,
            options,
            workers=runner.threads,
            measuring=True,
            one_split=bool(only_split),
        )
        found = _of_source(prepared.runnable_job(), only_split, runner)
    warnings = runner.warnings()
    found.warnings = [one.message for one in warnings]
    found.warning_codes = [one.code for one in warnings]
    return found


def _of_source(job: Job, split: str | None, runner: Runner) -> Stats:
    if job.transcodes:
        raise UsageError("`stats` reads one dataset at a time. Give one, or merge them first.")

    def build(pipeline: "Pipeline", scratch: str) -> object:
        from shardwright.transforms.measure import MeasureBands

        return pipeline | MeasureBands(runner.for_workers(job, scratch), split)

    spec = JobSpec("stats", job.run_id, "Measuring", "rows", workload=lambda: sizing.of_job(job))
    found = runner.run(spec, build, Stats)
    job.require_same_source()
    return found


def _of_dataset(dataset: StoredDataset, split: str | None, runner: Runner) -> Stats:
    if not dataset.features.in_role("picture"):
        raise DataError(f"{dataset.target} holds no image or array. See `shardwright inspect`.")
    dataset.select(split)
    checker = Checker.of(dataset, runner.threads)

    def build(pipeline: "Pipeline", scratch: str) -> object:
        from shardwright.transforms.measure import MeasureDataset

        resources = runner.resources(checker.resources, scratch)
        return pipeline | MeasureDataset(dataclasses.replace(checker, resources=resources), split)

    spec = JobSpec("stats", checker.run_id, "Measuring", "samples", bool(dataset.batch))
    return runner.run(spec._replace(workload=lambda: sizing.of_dataset(dataset)), build, Stats)

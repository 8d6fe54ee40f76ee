"""Mean and variance of each band or channel, before a recipe normalises it."""

from typing import TYPE_CHECKING

from shardwright import storage
from shardwright.checking.moments import Stats
from shardwright.errors import UsageError
from shardwright.pipeline.runners import Runner, sizing
from shardwright.pipeline.runners.job_spec import JobSpec
from shardwright.preparing.prepare import make_job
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
    job = make_job(
        given, recipe, options, workers=runner.threads, measuring=True, one_split=bool(only_split)
    ).runnable_job()
    if job.transcodes:
        raise UsageError("`stats` reads a manifest or a folder, not TFRecords.")

    def build(pipeline: "Pipeline", scratch: str) -> object:
        from shardwright.transforms.measure import MeasureBands

        return pipeline | MeasureBands(runner.for_workers(job, scratch), only_split)

    found = runner.run(
        JobSpec("stats", job.run_id, "Measuring", "rows", workload=lambda: sizing.of_job(job)),
        build,
        Stats,
    )
    job.require_same_source()
    return found

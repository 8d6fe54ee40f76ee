"""A conversion's graph as far as its whole shards. It prints how many rows they hold."""

import sys

from shardwright.job.model import Output
from shardwright.pipeline import startup
from shardwright.pipeline.convert import check_call
from shardwright.pipeline.runners import Runner
from shardwright.pipeline.runners.job_spec import JobSpec


def build(pipeline, scratch):
    import apache_beam as beam

    from shardwright.transforms.plan import PlanShards

    tasks = pipeline | PlanShards(runner.for_workers(job, scratch))
    rows = tasks | beam.Map(lambda task: len(getattr(task, "indices", ())))
    return rows | beam.CombineGlobally(sum)


startup.tune(lean_beam=True)
source, out, *flags = sys.argv[1:]
options = {"folds": 5, "stratify": True} if flags else {}
options |= {"group": "place"} if "--group" in flags else {}
runner = Runner([], None, show_progress=False)
job = check_call(source, Output(out), "landmarks", runner, image="{id[0:3]}.jpg", **options).job
print(runner.run(JobSpec("plan", job.run_id, "", ""), build, int))

"""A conversion's graph as far as the shuffle into shards. It prints how many rows were planned."""

import sys

from shardwright.pipeline import startup
from shardwright.pipeline.convert import check_call
from shardwright.pipeline.runners import Runner
from shardwright.pipeline.runners.task import Task
from shardwright.planning.job import Output
from shardwright.writing.workspace import Workspace


def build(pipeline, scratch):
    import apache_beam as beam

    from shardwright.transforms.spread import plan_in_steps

    pieces, _ = plan_in_steps(beam.pvalue.PBegin(pipeline), job, scratch)
    return pieces | beam.GroupByKey() | beam.combiners.Count.Globally()


startup.tune(lean_beam=True)
source, out, *flags = sys.argv[1:]
options = {"folds": 5, "stratify": True} if flags else {}
options |= {"group": "place"} if "--group" in flags else {}
runner = Runner([], None, show_progress=False)
job = check_call(source, Output(out), "landmarks", runner, image="{id[0:3]}.jpg", **options).job
bundles = runner.run(Task("plan", job.token, "", "", in_processes=True), build, int)
plan = Workspace.of(job).plan()
assert 0 < bundles <= len(plan.shards)
print(sum(plan.sizes))

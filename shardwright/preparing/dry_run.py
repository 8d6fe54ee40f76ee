"""Plans a conversion in this process, and writes nothing."""

import dataclasses

from shardwright.job.model import Job
from shardwright.job.summary import NAMES_SHOWN, Summary
from shardwright.planning import in_process
from shardwright.planning.plan import Plan
from shardwright.update import match


def plan_here(job: Job) -> Plan:
    if job.base:
        return in_process.plan(job, match.in_process(job, in_process.read_blocks(job)))
    job = dataclasses.replace(job, previous=())  # Only a base changes the plan.
    return in_process.plan(job, in_process.read_blocks(job))


def planned_summary(job: Job, plan: Plan) -> Summary:
    """Summarises a plan. The size is an estimate, and files may yet reject more rows."""
    splits = dict.fromkeys(plan.labelled, 0)
    for shard_id, samples in zip(plan.shards, plan.sizes, strict=True):
        splits[shard_id.split] += samples
    summary = Summary(
        output=job.output.folder if job.output else "",
        read=plan.rows,
        written=plan.kept,
        rejected=plan.issues.count("rejected"),
        filtered=plan.issues.count("filtered"),
        splits=splits,
        labels=len(set(plan.vocabulary.values())),
        shards=len(plan.shards),
        reused_shards=0,
        size=job.sample_bytes * sum(plan.sizes),
        reasons=plan.issues.reasons,
        warnings=[],
        layout=job.layout,
        label_names=list(plan.vocabulary)[:NAMES_SHOWN],
        splits_from=plan.splits_from,
    )
    return summary.with_warnings(plan.warnings)

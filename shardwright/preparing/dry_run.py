"""Plans a conversion in this process, and writes nothing."""

from shardwright.errors import DataError
from shardwright.job.model import Job
from shardwright.job.summary import NAMES_SHOWN, Summary
from shardwright.notices import Notice
from shardwright.planning import in_process, removals
from shardwright.planning.plan import Plan
from shardwright.update import match, origins


def plan_here(job: Job) -> Plan:
    blocks = in_process.read_blocks(job, origins.of_records(job))
    plan = in_process.plan(job, match.in_process(job, blocks) if job.followed else blocks)
    try:
        removals.stop_if_too_many(job, plan.removed)
    except DataError as error:
        plan.warnings.append(Notice("too_many_removed", f"A real run would stop here. {error}"))
    return plan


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

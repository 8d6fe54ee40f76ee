"""Plans a large manifest on many workers, and gives what `Planner` gives.

Rows stay in the *block* that they were read in. A few numbers for each go to *ranges* of a hash,
and only counts reach the *coordinator*. Between two steps lies a shuffle of letters.
"""

import functools

from shardwright.planning.job import Job
from shardwright.planning.plan import Plan
from shardwright.planning.spread import judging, letters, placing, stratifying
from shardwright.planning.spread.letters import COORDINATOR, Inbox, Step
from shardwright.runtime import parallel, temporary

LEAST_TEXT_BYTES = 4 << 20
LEAST_KNOWN_ROWS = 200_000


def is_possible(job: Job) -> bool:
    """Some options weigh each row against others that may lie anywhere."""
    source, output = job.recipe.source, job.output
    chooses = source.range or source.max_per_label or source.duplicates != "keep"
    return bool(output and not (output.own_steps or output.exclude or job.base)) and not (
        chooses or job.recipe.features.tiling or job.recipe.features.outlined
    )


def steps(job: Job) -> list[Step]:
    return [
        *judging.STEPS,
        *(judging.LIMIT_STEPS if job.recipe.source.limit else ()),
        *(stratifying.STEPS if job.recipe.splits.stratify and job.recipe.splits.shares else ()),
        *placing.STEPS,
    ]


def plan_here(job: Job) -> Plan:
    """For a dry run: all steps without Beam."""
    with temporary.Folder() as scratch:
        folder = scratch.path
        mail = list(letters.post(judging.cut(job, None), COORDINATOR, folder))
        for step in steps(job):
            run = functools.partial(letters.run, job=job, step=step, folder=folder)
            sent = parallel.fetch(
                run, letters.grouped(mail), job.workers or parallel.usable_cores()
            )
            mail = [letter for some in sent for letter in some if letter[1][0] != placing.SHARD]
        return placing.finished_plan(
            Inbox(COORDINATOR, (one for to, one in mail if to == COORDINATOR))
        )

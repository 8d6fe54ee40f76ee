"""The first pass of a conversion that acts on near copies.

It is audited as any dataset is, so what the audit of the result finds is what was acted on. The
result then takes the first pass's pixels, and nothing is decoded at full size or downloaded twice.
"""

import dataclasses
import uuid

import msgspec

from shardwright import storage
from shardwright.job.model import Job, Output
from shardwright.planning.copies import Copies
from shardwright.recipe.model import Shards
from shardwright.update import versions
from shardwright.workspace.folder import FIRST_PASS, Workspace


def job_for(job: Job) -> Job:
    workspace, recipe = Workspace.of(job), job.recipe
    output = Output(
        workspace.work(FIRST_PASS),
        overwrite=True,
        max_rejected="100%",
        fresh=workspace.output.fresh,
        reuse_transformed=workspace.output.reuse_transformed,
        is_first_pass=True,
    )
    state = Workspace(output).state()
    plain = recipe.replace(
        source=recipe.source.replace(duplicates="keep", max_per_label=None),
        shards=Shards(shuffle=recipe.shards.shuffle),
    )
    output = dataclasses.replace(output, follows=state.run if state else "")
    return dataclasses.replace(job, recipe=plain, output=output, run_id=uuid.uuid4().hex)


def second_pass(job: Job, copies: Copies) -> Job:
    folder = Workspace.of(job).work(FIRST_PASS)
    storage.write(path := f"{folder}/copies-{job.run_id}", msgspec.json.encode(copies))
    return dataclasses.replace(versions.with_first_pass(job, folder), copies=path)

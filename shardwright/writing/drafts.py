"""The first pass of a conversion that acts on copies.

It is audited as any dataset is, so what the audit of the result finds is what was acted on. The
result then copies the draft's pixels, and nothing is decoded at full size or downloaded twice.
"""

import dataclasses
import uuid

import msgspec

from shardwright import storage
from shardwright.planning.choosing import Copies
from shardwright.planning.job import Job, Output
from shardwright.recipe.model import Shards
from shardwright.writing import versions
from shardwright.writing.workspace import DRAFT, Workspace


def draft_of(job: Job) -> Job:
    workspace, recipe = Workspace.of(job), job.recipe
    output = Output(
        workspace.work(DRAFT),
        overwrite=True,
        max_rejected="100%",
        fresh=workspace.output.fresh,
        reuse_transformed=workspace.output.reuse_transformed,
        is_draft=True,
    )
    state = Workspace(output).state()
    plain = recipe.replace(
        source=recipe.source.replace(duplicates="keep", max_per_label=None),
        shards=Shards(shuffle=recipe.shards.shuffle),
    )
    output = dataclasses.replace(output, follows=state.run if state else "")
    return dataclasses.replace(job, recipe=plain, output=output, token=uuid.uuid4().hex)


def after_draft(job: Job, copies: Copies) -> Job:
    folder = Workspace.of(job).work(DRAFT)
    storage.write(path := f"{folder}/copies-{job.token}", msgspec.json.encode(copies))
    return dataclasses.replace(versions.with_draft(job, folder), copies=path)

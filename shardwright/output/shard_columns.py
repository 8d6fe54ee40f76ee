"""Finds the columns and the library's version that a shard's format needs beyond its rows."""

import importlib.metadata

from shardwright.containers import CONTAINERS
from shardwright.containers.base import Column
from shardwright.dataset.columns import columns_of
from shardwright.job.model import Job
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.workspace.folder import Workspace


def columns_for(job: Job) -> list[Column]:
    if not CONTAINERS[job.recipe.shards.format].has_columns:
        return []
    return columns_of(
        job.recipe.features, Vocabulary.of(Workspace.of(job).cached_plan().vocabulary)
    )


def library_version(job: Job) -> str:
    name = CONTAINERS[job.recipe.shards.format].library
    return name and importlib.metadata.version(name)

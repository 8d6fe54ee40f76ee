"""What a shard's format needs beyond its rows."""

import functools
import importlib.metadata

from shardwright.containers import CONTAINERS
from shardwright.containers.base import Column
from shardwright.dataset.columns import columns_of
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.job import Job
from shardwright.writing.workspace import Workspace


def columns_for(job: Job) -> list[Column]:
    if not CONTAINERS[job.recipe.shards.format].has_columns:
        return []
    return columns_of(job.recipe.features, _vocabulary(Workspace.of(job)))


def library_version(job: Job) -> str:
    name = CONTAINERS[job.recipe.shards.format].library
    return name and importlib.metadata.version(name)


@functools.lru_cache(2)
def _vocabulary(workspace: Workspace) -> Vocabulary:
    return Vocabulary.of(workspace.plan().vocabulary)

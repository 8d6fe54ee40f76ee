"""From the size of each split to the plan's shards, and to what is doubtful about them."""

import collections
import shlex
from dataclasses import dataclass, field

import numpy as np

from shardwright.dataset.exports import exports_for
from shardwright.errors import UsageError, some
from shardwright.manifest.columns import PATH
from shardwright.manifest.split_names import usual_order
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning import labels
from shardwright.planning.census import Census
from shardwright.planning.job import Job
from shardwright.planning.plan import Plan, ShardId
from shardwright.planning.sizes import shard_sizes
from shardwright.runtime.dtypes import Array
from shardwright.sources.table import Table

Outline = dict[str, tuple[int, Array]]
"""For each split, the number of its first shard, and the position at which each shard ends."""


@dataclass
class Contents:
    """Of a split."""

    samples: int = 0
    labels: set[str] = field(default_factory=set)
    lacks_label: bool = False

    @classmethod
    def of(cls, census: Census, rows: Array, samples: int) -> "Contents":
        return cls(samples, census.labels_of(rows), bool(census.lacks_label[rows].any()))

    def merge(self, other: "Contents") -> None:
        self.samples += other.samples
        self.labels |= other.labels
        self.lacks_label |= other.lacks_label


def draw_up(job: Job, plan: Plan, contents: dict[str, Contents]) -> Outline:
    recipe, outline = job.recipe, {}
    for name in sorted(contents, key=usual_order):
        if not (samples := contents[name].samples):
            if recipe.splits.shares:
                plan.warnings.append(f"The split {name!r} got no rows.")
            continue
        sizes = job.shard_sizes.get(name, [])
        if sum(sizes) != samples:
            sizes = shard_sizes(samples, name, recipe.shards, job.sample_bytes)
        outline[name] = len(plan.shards), np.cumsum(sizes)
        plan.shards += [ShardId(name, index, len(sizes)) for index in range(len(sizes))]
        plan.sizes += sizes
        plan.labelled[name] = (
            bool(recipe.features.in_role("label")) and not contents[name].lacks_label
        )
    _warn_of_unlabelled(job, plan)
    _check_names(job, plan)
    return outline


def warn_of_labels(
    job: Job, plan: Plan, seen: set[str], written: Vocabulary, contents: dict[str, Contents]
) -> None:
    plan.warnings += labels.warnings(job, seen, written, plan.rows)
    plan.warnings += labels.look_alikes("splits", plan.labelled)
    plan.warnings += labels.disjoint_splits({name: contents[name].labels for name in plan.labelled})


def splits_from(job: Job, table: Table) -> str:
    splits = job.recipe.splits
    if splits.shares:
        return "--folds" if splits.folds else "--split"
    if splits.column == "split" and table.splits_from:
        return table.splits_from
    return f"the column {splits.column!r}" if splits.column else ""


def _warn_of_unlabelled(job: Job, plan: Plan) -> None:
    recipe, features = job.recipe, job.recipe.features
    bare = [name for name, labelled in plan.labelled.items() if not labelled]
    is_named = job.transcodes or features.naming_column()
    if bare and recipe.shards.shuffle and not (features.is_annotated or is_named):
        plan.warnings.append(
            f"{some(bare)} has no labels, is shuffled and keeps no id, so predictions cannot be "
            f"matched to rows. Pass --no-shuffle --keep {shlex.quote(recipe.source.id or PATH)}"
        )
    if features.in_role("label") and set(bare) - {"test", "pred"}:
        plan.warnings.append(f"No row of {some(bare)} has a label.")


def _check_names(job: Job, plan: Plan) -> None:
    names = collections.Counter(one.file_name(job.recipe, 0).lower() for one in plan.shards)
    if clash := next((name for name, uses in names.items() if uses > 1), None):
        raise UsageError(
            f"Two shards would be named {clash}. Put {{split}} and {{shard}} into --name, "
            "and give splits names that differ in more than letter case."
        )
    for export in exports_for(job.recipe):
        export.check(job.recipe, plan.labelled, Vocabulary.of(plan.vocabulary))

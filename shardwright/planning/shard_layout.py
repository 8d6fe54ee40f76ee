"""Lays out the plan's shards from the size of each split, and warns of odd splits."""

import collections
import shlex
from collections.abc import Iterable
from dataclasses import dataclass

from shardwright.dataset.exports import exports_for
from shardwright.errors import UsageError, some
from shardwright.job.model import Job
from shardwright.manifest.columns import PATH
from shardwright.manifest.rows import CARRIED
from shardwright.manifest.split_names import usual_order
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.planning import labels, splits
from shardwright.planning.keys import RowKeys
from shardwright.planning.plan import Plan, ShardId
from shardwright.planning.sizes import shard_sizes
from shardwright.recipe.model import Recipe
from shardwright.runtime.dtypes import Array


@dataclass
class SplitContents:
    samples: int
    labels: set[str]
    lacks_label: bool

    @classmethod
    def of(cls, keys: RowKeys, rows: Array) -> "SplitContents":
        samples = len(rows) if keys.units is None else int(keys.units[rows].sum())
        names = {name.removeprefix(CARRIED) for name in keys.labels_of(rows)}
        return cls(samples, names, bool(keys.lacks_label[rows].any()))


def sorted_splits(names: Iterable[str]) -> list[str]:
    """Returns each split's name once, in the order that the shards have."""
    return sorted(set(names), key=usual_order)


def add_shards(job: Job, plan: Plan, contents: dict[str, SplitContents]) -> None:
    recipe = job.recipe
    for name in sorted_splits(contents):
        if not (samples := contents[name].samples):
            if name in splits.names(recipe.splits, (), by_shares=True):
                plan.warnings.append(Notice("empty_split", f"The split {name!r} got no rows."))
            continue
        sizes = job.shard_sizes.get(name, [])
        if sum(sizes) != samples:
            sizes = shard_sizes(samples, name, recipe.shards, job.sample_bytes)
        plan.shards += [ShardId(name, index, len(sizes)) for index in range(len(sizes))]
        plan.sizes += sizes
        plan.labelled[name] = (
            bool(recipe.features.in_role("label")) and not contents[name].lacks_label
        )
    _warn_of_unlabelled(job, plan)
    _check_names(job, plan)


def warn_of_labels(
    job: Job,
    plan: Plan,
    seen: set[str],
    source_labels: Vocabulary,
    contents: dict[str, SplitContents],
) -> None:
    plan.warnings += labels.warnings(job, seen, source_labels, plan.rows)
    plan.warnings += labels.look_alikes("splits", plan.labelled)
    plan.warnings += labels.disjoint_splits({name: contents[name].labels for name in plan.labelled})


def splits_from(recipe: Recipe, by_the_layout: str) -> str:
    """Says where the splits come from. `by_the_layout` does so for a cell that the layout made."""
    settings = recipe.splits
    if settings.shares:
        return "--folds" if settings.folds else "--split"
    if settings.column == "split" and by_the_layout:
        return by_the_layout
    return f"the column {settings.column!r}" if settings.column else ""


def _warn_of_unlabelled(job: Job, plan: Plan) -> None:
    recipe, features = job.recipe, job.recipe.features
    bare = [name for name, labelled in plan.labelled.items() if not labelled]
    is_named = job.transcodes or features.naming_column()
    if bare and recipe.shards.shuffle and not (features.is_annotated or is_named):
        message = (
            f"{some(bare)} has no labels, is shuffled and keeps no id, so predictions cannot be "
            f"matched to rows. Pass --no-shuffle --keep {shlex.quote(recipe.source.id or PATH)}"
        )
        plan.warnings.append(Notice("predictions_unmatched", message))
    if features.in_role("label") and set(bare) - {"test", "pred", "unlabelled"}:
        plan.warnings.append(Notice("unlabelled_split", f"No row of {some(bare)} has a label."))


def _check_names(job: Job, plan: Plan) -> None:
    names = collections.Counter(one.file_name(job.recipe, 0).lower() for one in plan.shards)
    if clash := next((name for name, uses in names.items() if uses > 1), None):
        raise UsageError(
            f"Two shards would be named {clash}. Put {{split}} and {{shard}} into --name, "
            "and give splits names that differ in more than letter case."
        )
    for export in exports_for(job.recipe):
        export.check(job.recipe, plan.labelled, Vocabulary.of(plan.vocabulary))

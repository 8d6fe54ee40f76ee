"""Finds the classes that were renamed, and keeps a base's label numbers and splits."""

import numpy as np

from shardwright.dataset.digests import renamed_classes
from shardwright.dataset.metadata import Metadata
from shardwright.errors import UsageError, some
from shardwright.features.protocols import Labelled
from shardwright.job.model import Job
from shardwright.manifest.vocabulary import Vocabulary, is_integer
from shardwright.notices import Notice
from shardwright.planning import labels, splits
from shardwright.planning.keys import RowKeys
from shardwright.planning.plan import Plan
from shardwright.runtime.dtypes import Array


def inherit_labels(
    job: Job,
    previous: Metadata,
    keys: RowKeys,
    dataset_labels: Vocabulary,
    source_labels: Vocabulary,
    plan: Plan,
) -> tuple[Vocabulary, Vocabulary]:
    """Takes and returns what `labels.number_labels` returns. It notes renamed classes in `plan`."""
    rename, before = job.recipe.labels.rename, previous.labels
    canonical_names = {
        label: source_labels.aliases.get(label, label) for label in source_labels.numbers
    }
    labels.require_renamed(job, canonical_names, before.numbers)
    pairs = ((old, tuple(canonical_names.get(n, n) for n in new)) for old, new in keys.label_pairs)
    found = renamed_classes(pairs, before.numbers, dataset_labels.numbers)
    plan.previous_vocabulary = before.numbers
    plan.renamed = {old: new for old, new in (found | rename).items() if old in before.numbers}
    if not job.base:
        return dataset_labels, source_labels
    kept = before.renamed(plan.renamed)
    shifted = [name for name, n in dataset_labels.numbers.items() if kept.numbers.get(name, n) != n]
    by_number = any(is_integer(label) and label not in rename for label in source_labels.aliases)
    if by_number or not (job.recipe.features.having(Labelled) or labels.draws_classes(job.recipe)):
        if shifted:
            raise UsageError(
                f"The source holds numbers, and names {some(map(repr, shifted), 3)} by other "
                f"numbers than {job.base.folder} does. Mend its list of names, or "
                "leave out --base."
            )
        return dataset_labels, source_labels
    if shifted and job.vocabulary:
        message = (
            f"The source or --labels numbers {some(map(repr, shifted), 3)} otherwise. "
            "The base's numbers were kept."
        )
        plan.warnings.append(Notice("base_numbers_kept", message))
    dataset_labels = kept.extended(dataset_labels)
    labels.require_room(job, dataset_labels)
    numbers = {label: dataset_labels.numbers[name] for label, name in canonical_names.items()}
    return dataset_labels, Vocabulary(numbers, dataset_labels.classes, source_labels.aliases)


def inherit_splits(
    job: Job,
    base: Metadata,
    keys: RowKeys,
    rows: Array,
    assigned: Array,
    names: list[str],
    group_keys: Array,
    strata: Array | None,
    plan: Plan,
) -> tuple[Array, list[str]]:
    """Takes the splits that `rows` would get without a base, and returns those that they get."""
    shares = list(job.recipe.splits.shares.values())
    assert keys.previous_split is not None
    names = [*names, *(name for name in base.splits if name not in names)]
    known = np.array([*map(names.index, base.splits), -1])[keys.previous_split[rows]]
    if shares:
        strata = np.zeros(len(rows), np.int64) if strata is None else strata
        kept = splits.place_new_rows(known, group_keys, strata, shares)
    else:
        labelled = [name in base.splits and base.splits[name].labelled for name in names]
        if any(labelled) and job.recipe.features.in_role("label"):
            # A row that gained or lost its label cannot stay among rows of the other kind.
            known[np.array(labelled)[known] == keys.lacks_label[rows]] = -1
        kept = np.where(known < 0, assigned, known)
    first = splits.first_of_each(names)
    if not shares and (stayed := np.count_nonzero(first[kept] != first[assigned])):
        message = (
            f"The source puts {stayed:,} known image(s) into other splits, and they stayed "
            "where they were. To follow the source and keep the numbers, give --labels in "
            "place of --base."
        )
        plan.warnings.append(Notice("base_splits_kept", message))
    if keys.ids_with_moved_pictures:
        message = (
            f"{keys.ids_with_moved_pictures:,} id(s) now have a picture that the base holds in "
            "another split. "
            "They kept their ids' splits. If ids only count the rows, give --id a lasting column."
        )
        plan.warnings.append(Notice("ids_changed_pictures", message))
    return kept, names

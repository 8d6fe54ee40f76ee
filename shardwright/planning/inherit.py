"""Finds the classes that were renamed, and keeps a base's label numbers and splits."""

import numpy as np

from shardwright.dataset.traces import renamed_classes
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
    job: Job, keys: RowKeys, whole: Vocabulary, written: Vocabulary, plan: Plan
) -> tuple[Vocabulary, Vocabulary]:
    """Takes and returns what `labels.number_labels` returns. It notes renamed classes in `plan`."""
    rename, before = job.recipe.labels.rename, job.previous[0].open().vocabulary
    meant = {label: written.aliases.get(label, label) for label in written.numbers}
    labels.require_renamed(job, meant, before.numbers)
    pairs = ((old, tuple(meant.get(n, n) for n in new)) for old, new in keys.label_pairs)
    found = renamed_classes(pairs, before.numbers, whole.numbers)
    plan.previous_vocabulary = before.numbers
    plan.renamed = {old: new for old, new in (found | rename).items() if old in before.numbers}
    if not job.base:
        return whole, written
    kept = before.renamed(plan.renamed)
    shifted = [name for name, n in whole.numbers.items() if kept.numbers.get(name, n) != n]
    by_number = any(is_integer(label) and label not in rename for label in written.aliases)
    if by_number or not (job.recipe.features.having(Labelled) or labels.draws_classes(job.recipe)):
        if shifted:
            raise UsageError(
                f"The source holds numbers, and names {some(map(repr, shifted), 3)} by other "
                f"numbers than {job.base.folder} does. Mend its list of names, or "
                "leave out --base."
            )
        return whole, written
    if shifted and job.vocabulary:
        message = (
            f"The source or --labels numbers {some(map(repr, shifted), 3)} otherwise. "
            "The base's numbers were kept."
        )
        plan.warnings.append(Notice("base_numbers_kept", message))
    whole = kept.extended(whole)
    labels.require_room(job, whole)
    numbers = {label: whole.numbers[name] for label, name in meant.items()}
    return whole, Vocabulary(numbers, whole.classes, written.aliases)


def inherit_splits(
    job: Job,
    keys: RowKeys,
    rows: Array,
    assigned: Array,
    names: list[str],
    group_keys: Array,
    strata: Array | None,
    plan: Plan,
) -> tuple[Array, list[str]]:
    """Takes the splits that `rows` would get without a base, and returns those that they get."""
    old, shares = job.previous[0].open().metadata, list(job.recipe.splits.shares.values())
    assert old and keys.previous_split is not None
    names = [*names, *(name for name in old.splits if name not in names)]
    known = np.array([*map(names.index, old.splits), -1])[keys.previous_split[rows]]
    if shares:
        strata = np.zeros(len(rows), np.int64) if strata is None else strata
        kept = splits.around(known, group_keys, strata, shares)
    else:
        labelled = [name in old.splits and old.splits[name].labelled for name in names]
        if any(labelled) and job.recipe.features.in_role("label"):
            # A row that gained or lost its label cannot stay among rows of the other kind.
            known[np.array(labelled)[known] == keys.lacks_label[rows]] = -1
        kept = np.where(known < 0, assigned, known)
    first = np.array([names.index(name) for name in names])  # Names may repeat.
    if not shares and (stayed := np.count_nonzero(first[kept] != first[assigned])):
        message = (
            f"The source puts {stayed:,} known image(s) into other splits, and they stayed "
            "where they were. To follow the source and keep the numbers, give --labels in "
            "place of --base."
        )
        plan.warnings.append(Notice("base_splits_kept", message))
    if keys.crossed:
        message = (
            f"{keys.crossed:,} id(s) now have a picture that the base holds in another split. "
            "They kept their ids' splits. If ids only count the rows, give --id a lasting column."
        )
        plan.warnings.append(Notice("ids_changed_pictures", message))
    return kept, names

"""Gives each row its split, so that no picture enters another one than it has been in."""

from dataclasses import dataclass

import numpy as np

from shardwright.job.model import Job
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.planning import copies, made_splits, named_splits, splits
from shardwright.planning.history import History, left_out_keys
from shardwright.planning.keys import RowKeys
from shardwright.planning.known import Claim, Known
from shardwright.planning.plan import Plan
from shardwright.runtime.dtypes import Array


@dataclass
class Assigned:
    """The arrays follow the rows that were given. Splits are indices into `Known.names`."""

    split: Array
    leaks: dict[int, str]
    """The rows that must be left out after all, each with the split whose picture it copies."""


def look_up(job: Job, keys: RowKeys, kept: Array, history: History, plan: Plan) -> Known:
    """Returns what is known of the rows. That is nothing where the splits are decided afresh."""
    settings, followed = job.recipe.splits, job.followed
    names = splits.names(settings, keys.split_names, by_shares=bool(settings.shares))
    if settings.shares:
        names += sorted(keys.splits_of(_stays_out(keys)) - {*names})
    if followed and not followed.why_afresh:
        before = followed.open().splits
        all_names = [*names, *(n for n in {*before, *history.by_split} if n not in names)]
        all_names[len(names) :] = sorted(all_names[len(names) :])
        known = Known.of(keys, history, all_names, before)
        is_regrouped = settings.group and settings.group != followed.metadata.recipe.splits.group
        if job.base or not (is_regrouped and made_splits.groups_span_splits(keys, kept, known)):
            plan.follows_history = True
            return known
    if followed and (len(followed.metadata.splits) > 1 or len({*names}) > 1 or followed.is_fresh):
        message = (
            f"{followed.why_afresh or 'With another --group, the splits were made from scratch.'} "
            "A model that was trained on the earlier version may have seen any of these images."
        )
        plan.warnings.append(Notice("decided_afresh", message))
    return Known.of(keys, History({}), names, [])


def assign(
    job: Job,
    keys: RowKeys,
    rows: Array,
    labels: Vocabulary,
    known: Known,
    near_copies: list[list[int]],
    plan: Plan,
) -> Assigned:
    groups = _identical(job, keys, rows, known, plan)
    if job.recipe.source.duplicates == "together":
        groups = copies.merged([*groups, *near_copies])
    if not len(rows):
        return Assigned(np.empty(0, np.int16), {})
    if job.recipe.splits.shares:
        assigned, alone = _by_shares(job, keys, rows, labels, known, groups, plan)
    else:
        assigned, alone = _as_named(job, keys, rows, known, groups, plan)
    if _is_first_time_together(job, plan):
        staying = [[index for index in group if index not in assigned.leaks] for group in groups]
        assigned.split, warnings = copies.bring_together(
            copies.clusters_among(rows, staying, keys),
            assigned.split,
            known.names,
            keys.lacks_label[rows],
        )
        plan.warnings += warnings
    plan.kept_splits |= bool((assigned.split != alone).any())
    return assigned


def _is_first_time_together(job: Job, plan: Plan) -> bool:
    """Only the first time that it is asked for does `together` move what is known or named."""
    before = job.followed.metadata.recipe if job.followed and plan.follows_history else None
    was_together = bool(before and before.source.duplicates == "together")
    return job.recipe.source.duplicates == "together" and not was_together


def _by_shares(
    job: Job,
    keys: RowKeys,
    rows: Array,
    labels: Vocabulary,
    known: Known,
    groups: list[list[int]],
    plan: Plan,
) -> tuple[Assigned, Array]:
    """Returns the splits, and those that the source and the recipe alone would give."""
    is_divided = ~_stays_out(keys)[rows]
    if is_divided.all():
        return _divide(job, keys, rows, labels, known, groups, plan)
    own = [known.names.index(name) if name in known.names else -1 for name in keys.split_names]
    split = np.array(own, np.int16)[keys.split[rows]]
    alone = split.copy()
    if is_divided.any():
        divided, alone[is_divided] = _divide(
            job, keys, rows[is_divided], labels, known, groups, plan
        )
        split[is_divided] = divided.split
    return Assigned(split, {}), alone


def _stays_out(keys: RowKeys) -> Array:
    """Marks the unlabelled test rows, which keep their split although we make the others."""
    has_split = np.array([bool(name) for name in keys.split_names])[keys.split]
    if keys.is_carried is None:
        return np.asarray(has_split)
    return np.asarray(has_split & (keys.lacks_label | ~keys.is_carried))


def _divide(
    job: Job,
    keys: RowKeys,
    rows: Array,
    labels: Vocabulary,
    known: Known,
    groups: list[list[int]],
    plan: Plan,
) -> tuple[Assigned, Array]:
    first, claim = splits.first_of_each(list(known.names)), known.claim[rows]
    strata = splits.strata_of(keys, labels)[rows] if job.recipe.splits.stratify else None
    split = alone = first[made_splits.by_shares(job, keys.group[rows], strata)]
    if plan.follows_history and (job.base or claim.any() or known.group_split(rows).max() >= 0):
        split, claim = made_splits.keep_and_place(job, keys, rows, strata, known)
    if groups:
        placed = first[split], claim
        split = made_splits.join_copies(job, keys, rows, strata, known, placed, groups)
    return Assigned(first[split], {}), alone


def _as_named(
    job: Job, keys: RowKeys, rows: Array, known: Known, groups: list[list[int]], plan: Plan
) -> tuple[Assigned, Array]:
    """Returns the splits, and those that the source names."""
    split = named = splits.first_of_each(list(known.names))[keys.split[rows]]
    if job.base:
        split, warnings = named_splits.keep_the_base(job, keys, rows, split, known)
        plan.warnings += warnings
    if _is_first_time_together(job, plan):  # Copies that are all new will be moved, not left out.
        groups = [group for group in groups if known.claim[group].max() == Claim.SAME_ROW]
    elif job.recipe.source.duplicates == "together":
        split = _stay_with_copies(rows, split, known, groups)
    if not plan.follows_history or job.recipe.source.duplicates == "keep":
        return Assigned(split, {}), named
    original = named_splits.find_leaks(rows, split, known, groups)
    at = np.flatnonzero(original != named_splits.NOT_LEFT_OUT)
    return Assigned(split, {int(rows[n]): known.names[original[n]] for n in at}), named


def _identical(job: Job, keys: RowKeys, rows: Array, known: Known, plan: Plan) -> list[list[int]]:
    """Returns the groups of rows whose pictures are known to be identical, and not blank."""
    if keys.identity is None or job.recipe.source.duplicates == "keep":
        return []
    if job.output and job.output.own_steps:  # It has no second pass, and so cannot wait for one.
        return copies.identical(rows, keys.identity)
    # Splits that are decided afresh do not depend on which pictures an earlier version had.
    if not (plan.follows_history or job.is_second_pass):
        return []
    is_measured = (keys.identity["stored"][rows] != 0) | known.has_known_picture[rows]
    return copies.identical(rows[is_measured], keys.identity)


def _stay_with_copies(rows: Array, split: Array, known: Known, groups: list[list[int]]) -> Array:
    """Keeps the known copies that a source names apart where `together` has put them."""
    split = split.copy()
    for places in map(np.array, copies.places_of(rows, groups)):
        held = places[known.claim[rows[places]] == Claim.SAME_ROW]
        if len({*split[held].tolist()}) > 1:
            split[held] = known.split[rows[held]]
    return split


def to_remember(
    job: Job, rows: Array, split: Array, known: Known, left_out: dict[int, str], plan: Plan
) -> History:
    """Returns the history that the written rows will be added to, and warns of those that moved.

    `left_out` has each row that is left out as a copy, with the split of its original.
    """
    history = known.history
    if plan.follows_history:
        has_moved = (known.claim[rows] == Claim.SAME_ROW) & (known.split[rows] != split)
        if moved := np.count_nonzero(has_moved):
            history = history.without(known.picture_keys(rows[has_moved]))
            why = (
                "their --group or copies lie"
                if job.recipe.splits.shares
                else "the source puts them"
            )
            message = (
                f"{moved:,} known image(s) moved to another split, since {why} there. A model that "
                "was trained on the earlier version may have seen them."
            )
            plan.warnings.append(Notice("images_moved", message))
    if known.identity is None or not left_out:
        return history
    lost, splits_of_originals = np.array([*left_out]), np.array([*left_out.values()])
    parts = list(history.by_split.items())
    for name in {*left_out.values()}:
        own = lost[splits_of_originals == name]
        parts += [(name, known.picture_keys(own)), (name, left_out_keys(known.identity["id"][own]))]
    return History.of(parts)

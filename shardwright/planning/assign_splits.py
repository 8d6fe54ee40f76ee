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
            f"{followed.why_afresh or 'With another --group, the splits were decided afresh.'} "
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
    settings, first = job.recipe.splits, splits.first_of_each(list(known.names))
    groups = _identical(job, keys, rows, known, plan)
    joins_near_copies = job.recipe.source.duplicates == "together"
    # Only the first time that it is asked for does `together` move what is known or named.
    before = job.followed.metadata.recipe if job.followed and plan.follows_history else None
    is_first_time = joins_near_copies and not (before and before.source.duplicates == "together")
    if joins_near_copies:
        groups = copies.merged([*groups, *near_copies])
    leaks: dict[int, str] = {}
    if not len(rows):
        return Assigned(np.empty(0, np.int16), leaks)
    if settings.shares:
        strata = splits.strata_of(keys, labels)[rows] if settings.stratify else None
        split = alone = first[made_splits.by_shares(job, keys.group[rows], strata)]
        claim = known.claim[rows]
        if plan.follows_history and (job.base or claim.any() or known.group_split(rows).max() >= 0):
            split, claim = made_splits.keep_and_place(job, keys, rows, strata, known)
        if groups:
            placed = first[split], claim
            split = made_splits.join_copies(job, keys, rows, strata, known, placed, groups)
        split = first[split]
    else:
        split = alone = first[keys.split[rows]]
        if job.base:
            split, warnings = named_splits.keep_the_base(job, keys, rows, split, known)
            plan.warnings += warnings
        if joins_near_copies and not is_first_time:
            split = _stay_with_copies(rows, split, known, groups)
        if plan.follows_history and job.recipe.source.duplicates != "keep":
            original = named_splits.find_leaks(rows, split, known, [] if is_first_time else groups)
            at = np.flatnonzero(original != named_splits.NOT_LEFT_OUT)
            leaks = {int(rows[n]): known.names[original[n]] for n in at}
    if is_first_time:
        clusters = copies.clusters_among(rows, groups, keys)
        split, warnings = copies.bring_together(
            clusters, split, known.names, keys.lacks_label[rows]
        )
        plan.warnings += warnings
    plan.kept_splits |= bool((split != alone).any())
    return Assigned(split, leaks)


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

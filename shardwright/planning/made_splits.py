"""Makes the splits of `--split` and `--folds`.

Known rows stay, and new ones are placed. Only then are copies that lie apart brought together, so
a source without copies gets the same splits whether or not its pictures have been compared.
"""

import numpy as np

from shardwright.job.model import Job
from shardwright.planning import copies, splits
from shardwright.planning.keys import RowKeys
from shardwright.planning.known import Claim, Known
from shardwright.runtime.dtypes import Array


def by_shares(job: Job, group_keys: Array, strata: Array | None) -> Array:
    """Returns the splits that the source and the recipe alone give."""
    shares = list(job.recipe.splits.shares.values())
    if strata is None:
        return splits.by_hash(group_keys, shares)
    return splits.stratified(group_keys, strata, shares)


def keep_and_place(
    job: Job, keys: RowKeys, rows: Array, strata: Array | None, known: Known
) -> tuple[Array, Array]:
    """Returns the split of each of `rows`, and the strength of its claim to it."""
    split, claim, group_keys = known.split[rows], known.claim[rows], keys.group[rows]
    if job.recipe.source.duplicates == "keep" and not job.base:
        is_copy = known.further_copies(rows)
        split[is_copy], claim[is_copy] = -1, Claim.NONE
    of_group = known.group_split(rows)
    # A row that has got a label cannot stay among the unlabelled ones.
    is_closed = np.array([*(name in _closed_splits(job) for name in known.names), False])
    claim[is_closed[split]] = Claim.NONE
    split[is_closed[split]], of_group[is_closed[of_group]] = -1, -1
    in_force, strongest = _splits_of_groups(group_keys, split, claim, of_group)
    follows = split < 0
    if job.recipe.splits.group:
        follows = claim < Claim.SAME_ROW if job.base else np.ones(len(rows), bool)
    split[follows], claim[follows] = in_force[follows], strongest[follows]
    return _place(job, split, group_keys, strata, by_balance=bool(job.base)), claim


def _closed_splits(job: Job) -> set[str]:
    """Returns the previous version's splits that hold the unlabelled rows of its source."""
    assert job.followed
    before, now = job.followed.metadata, job.recipe.splits
    others = before.splits.keys() - {*splits.names(now, (), by_shares=True)}
    if not job.base:
        return others
    has_labels = any(split.labelled for split in before.splits.values())
    return {name for name in others if has_labels and not before.splits[name].labelled}


def groups_span_splits(keys: RowKeys, rows: Array, known: Known) -> bool:
    held = rows[known.claim[rows] == Claim.SAME_ROW]
    return bool(len(copies.spanning(keys.group[held], known.split[held])))


def join_copies(
    job: Job,
    keys: RowKeys,
    rows: Array,
    strata: Array | None,
    known: Known,
    placed: tuple[Array, Array],
    groups: list[list[int]],
) -> Array:
    """Brings each group of copies into one split, as far as no row has a claim to its own."""
    (split, claim), settings = placed, job.recipe.splits
    split, shared = split.copy(), keys.group[rows]
    for cluster in map(np.array, copies.clusters_among(rows, groups, keys)):
        if (split[cluster] == split[cluster[0]]).all():
            continue
        if (strongest := claim[cluster].max()) > Claim.NONE:
            target = split[cluster[claim[cluster] == strongest]].min()
            may_move = claim[cluster] <= Claim.SAME_ID
            if not settings.group:
                was_there = known.was_in(rows[cluster], np.full(len(cluster), target))
                may_move |= was_there & (claim[cluster] == Claim.SAME_PICTURE)
            split[cluster[may_move]] = target
        elif not _would_swallow_the_groups(job, len(cluster) / len(rows)):
            # One member's key stands for all. The least key would favour the first split.
            shared[cluster] = shared[cluster[keys.order[rows[cluster]].argmin()]]
            split[cluster] = -1
    return _place(job, split, shared, strata, by_balance=bool(job.base))


def _would_swallow_the_groups(job: Job, share: float) -> bool:
    """A title frame that all videos have must not make them one group, which fits no split."""
    settings, is_asked_for = job.recipe.splits, job.recipe.source.duplicates == "together"
    return bool(settings.group) and not is_asked_for and share > max(settings.shares.values())


def _place(
    job: Job, split: Array, group_keys: Array, strata: Array | None, *, by_balance: bool
) -> Array:
    """Gives a split to the rows that have -1."""
    shares, is_new = list(job.recipe.splits.shares.values()), split < 0
    if not is_new.any():
        return split
    if strata is None and not by_balance:
        return np.where(is_new, splits.by_hash(group_keys, shares), split)
    strata = np.zeros(len(split), np.int32) if strata is None else strata
    return splits.place_new_rows(split, group_keys, strata, shares)


def _splits_of_groups(
    group_keys: Array, split: Array, claim: Array, of_group: Array
) -> tuple[Array, Array]:
    """Returns for each row its group's split, which most of its strongest claims are to."""
    split, claim = split.copy(), claim.copy()
    by_group = (of_group >= 0) & (claim < Claim.SAME_GROUP)
    claim[(claim == Claim.SAME_ROW) & (split == of_group)] = Claim.SAME_ROW_AND_GROUP
    split[by_group], claim[by_group] = of_group[by_group], Claim.SAME_GROUP
    if not splits.has_repeats(group_keys):
        return split, claim
    groups = np.unique(group_keys, return_inverse=True)[1]
    # A vote is one integer, so that sorting brings a group's strongest claims to its end: the
    # group from bit 24, the claim from bit 16, and below that the split plus one.
    votes, counts = np.unique(
        (groups.astype(np.int64) << 24) | (claim.astype(np.int64) << 16) | (split + 1),
        return_counts=True,
    )
    votes = votes[np.lexsort((counts, votes >> 16))]
    winners = votes[np.diff(votes >> 24, append=-1) != 0][groups]
    return ((winners & 0xFFFF) - 1).astype(np.int16), (winners >> 16 & 0xFF).astype(np.int8)

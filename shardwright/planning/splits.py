"""Assigns rows to splits. `keys` are seeded hashes: rows that share one stay together."""

import collections
from collections.abc import Iterable, Sequence

import numpy as np

from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.balancing import Balancer
from shardwright.planning.keys import RowKeys
from shardwright.recipe.model import Splits
from shardwright.runtime.dtypes import Array


def names(settings: Splits, written: Iterable[str], *, by_shares: bool) -> list[str]:
    """Returns the name of each split in the result. Two may be the same."""
    own = settings.shares if by_shares else (name or "train" for name in written)
    return [settings.rename.get(name, name) for name in own]


def first_of_each(names: list[str]) -> Array:
    """Returns the number of the first split that has each one's name, since names may repeat."""
    return np.array([names.index(name) for name in names], np.int16)


def strata_of(keys: RowKeys, labels: Vocabulary) -> Array:
    """Returns the rank of each row's label number. Of several labels, the rarest counts."""
    label_sets = [{labels.numbers.get(name, 0) for name in names} for names in keys.label_sets]
    counts = np.bincount(keys.labels, minlength=len(label_sets)).tolist()
    uses = collections.Counter[int]()
    for numbers, count in zip(label_sets, counts, strict=True):
        for number in numbers:
            uses[number] += count
    rarest = [min(numbers, key=lambda n: (uses[n], n), default=-1 << 62) for numbers in label_sets]
    return np.asarray(np.unique(rarest, return_inverse=True)[1].astype(np.int32)[keys.labels])


def by_hash(keys: Array, shares: Sequence[float]) -> Array:
    """A row's split depends on its own key alone, so adding rows moves no other."""
    return np.searchsorted(np.cumsum(shares)[:-1], keys / 2.0**64, side="right").astype(np.int16)


def stratified(keys: Array, strata: Array, shares: Sequence[float]) -> Array:
    """Each split gets its share of each stratum, as nearly as whole groups allow."""
    if has_repeats(keys):
        return balanced(keys, strata, np.ones(len(keys), np.int64), shares)
    sizes = np.bincount(strata)
    return by_quota(keys, strata, quotas(sizes[sizes > 0], shares))


def has_repeats(keys: Array) -> bool:
    ordered = np.sort(keys)
    return bool((ordered[1:] == ordered[:-1]).any())


def balanced(keys: Array, strata: Array, counts: Array, shares: Sequence[float]) -> Array:
    """Each entry stands for `counts` rows of one group and stratum."""
    groups, strata = (np.unique(one, return_inverse=True)[1] for one in (keys, strata))
    return Balancer(groups, strata, counts, list(shares)).solve()[groups]


def place_new_rows(known: Array, keys: Array, strata: Array, shares: Sequence[float]) -> Array:
    """Places the rows whose `known` split is -1, so that the whole comes nearest to the shares."""
    placed, is_new, strata = known.copy(), known < 0, np.unique(strata, return_inverse=True)[1]
    held = np.zeros((max(len(shares), known.max() + 1), strata.max() + 1), np.int64)
    np.add.at(held, (known[~is_new], strata[~is_new]), 1)
    groups = np.unique(keys[is_new], return_inverse=True)[1]
    balancer = Balancer(
        groups, strata[is_new], np.ones_like(groups), list(shares), held[: len(shares)]
    )
    placed[is_new] = balancer.solve()[groups]
    return placed


def quotas(sizes: Array, wanted: Sequence[float]) -> Array:
    """Returns counts by stratum and split. Rows left over go to the splits furthest behind."""
    shares = np.array(wanted)
    counts = np.floor(np.outer(sizes, shares) + 1e-9).astype(np.int64)
    behind = np.zeros(len(shares))
    for size, quota in zip(sizes.tolist(), counts, strict=True):
        owed = size * shares - quota
        behind += owed
        lucky = np.argsort(np.where(owed > 1e-9, -behind, np.inf), kind="stable")[
            : size - quota.sum()
        ]
        quota[lucky] += 1
        behind[lucky] -= 1
    return np.asarray(counts)


def by_quota(keys: Array, strata: Array, counts: Array) -> Array:
    """Returns each row's split. A stratum's rows fill the splits in the order of their keys."""
    numbers = np.arange(counts.shape[1], dtype=np.int16)
    in_turn = np.repeat(np.tile(numbers, len(counts)), counts.ravel())
    splits = np.empty_like(in_turn)
    splits[np.lexsort((keys, strata))] = in_turn
    return splits

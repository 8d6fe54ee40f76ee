"""Assigns rows to splits. `keys` are seeded hashes: rows that share one stay together."""

from collections.abc import Sequence

import numpy as np

from shardwright.runtime.dtypes import Array

_PASSES = 6
_PLACEMENTS = 400_000
_SWAP_CELLS = 4_000_000


def by_hash(keys: Array, shares: Sequence[float]) -> Array:
    """A row's split depends on its own key alone, so adding rows moves no other."""
    return np.searchsorted(np.cumsum(shares)[:-1], keys / 2.0**64, side="right")


def stratified(keys: Array, strata: Array, shares: Sequence[float]) -> Array:
    """Each split gets its share of each stratum, as nearly as whole groups allow."""
    groups = np.unique(keys, return_inverse=True)[1]
    strata = np.unique(strata, return_inverse=True)[1]
    if groups.max() + 1 == len(keys):
        return _deal_rows(groups, strata, np.array(shares))
    return _Balancer(groups, strata, list(shares)).solve()[groups]


def around(known: Array, keys: Array, strata: Array, shares: Sequence[float]) -> Array:
    """Places the rows whose `known` split is -1, so that the whole comes nearest to the shares."""
    groups = np.unique(keys, return_inverse=True)[1]
    pairs, counts = np.unique(np.stack([groups, known], 1)[known >= 0], axis=0, return_counts=True)
    of_group = np.full(len(keys), -1)
    for_most = pairs[np.lexsort((counts, pairs[:, 0]))]
    last = np.diff(for_most[:, 0], append=-1) != 0
    of_group[for_most[last, 0]] = for_most[last, 1]
    placed = np.where(known < 0, of_group[groups], known)
    if (free := placed < 0).any():
        strata = np.unique(strata, return_inverse=True)[1]
        held = np.zeros((max(len(shares), placed.max() + 1), strata.max() + 1), np.int64)
        np.add.at(held, (placed[~free], strata[~free]), 1)
        groups = np.unique(groups[free], return_inverse=True)[1]
        placed[free] = _Balancer(groups, strata[free], list(shares), held[: len(shares)]).solve()[
            groups
        ]
    return placed


def _deal_rows(order: Array, strata: Array, shares: Array) -> Array:
    """Whole quotas first. Rows left over go to the splits that are furthest behind overall."""
    sizes = np.bincount(strata)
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
    dealt = np.repeat(np.tile(np.arange(len(shares)), len(sizes)), counts.ravel())
    splits = np.empty_like(dealt)
    splits[np.lexsort((order, strata))] = dealt
    return splits


class _Balancer:
    """Places groups, largest first, where they least raise the squared error of the shares.

    The number of rows counts as one more stratum, which keeps rare labels from piling up.
    """

    def __init__(
        self, groups: Array, strata: Array, shares: list[float], held: Array | None = None
    ) -> None:
        """`held` counts the rows that are placed already, by split and stratum."""
        self.fixed = held is not None
        held = np.zeros((len(shares), strata.max() + 1), np.int64) if held is None else held
        kinds = held.shape[1]
        whole = np.maximum(1, np.bincount(strata, minlength=kinds) + held.sum(axis=0))
        pairs, counts = np.unique(groups * kinds + strata, return_counts=True)
        self.totals = [*whole.tolist(), len(strata) + int(held.sum())]
        self.weights = [total**-2.0 for total in self.totals]
        # A label in few groups pulls them to the largest split. The overall size pulls back.
        lumpiness = float(np.sum((counts / whole[pairs % kinds]) ** 2))
        pull = round(lumpiness * (1 / min(shares) - 1 / max(shares)), 6)
        self.weights[-1] *= max(0.1, kinds / 20, 16 * pull)
        self.sizes = np.bincount(groups)
        self.members: list[list[tuple[int, int]]] = [[(kinds, n)] for n in self.sizes.tolist()]
        for pair, count in zip(pairs.tolist(), counts.tolist(), strict=True):
            self.members[pair // kinds].append((pair % kinds, count))
        self.shares = shares
        self.held = [[*own, sum(own)] for own in held.tolist()]
        self.split = [-1] * len(self.sizes)

    def solve(self) -> Array:
        order = np.argsort(-self.sizes, kind="stable").tolist()
        for _ in range(max(1, min(_PASSES, _PLACEMENTS // len(order)))):
            if not sum(map(self._place, order)):
                break
        if not self.fixed and len(order) * max(len(order), len(self.totals)) <= _SWAP_CELLS:
            self._swap()
        return np.array(self.split)

    def _place(self, group: int) -> bool:
        members, before = self.members[group], self.split[group]
        if before >= 0:
            for stratum, count in members:
                self.held[before][stratum] -= count
        weights = self.weights
        costs = [
            sum([weights[s] * n * (2 * held[s] + n) for s, n in members]) / share
            for held, share in zip(self.held, self.shares, strict=True)
        ]
        best = self.split[group] = costs.index(min(costs))
        for stratum, count in members:
            self.held[best][stratum] += count
        return best != before

    def _swap(self) -> None:
        """With few groups, single moves get stuck. This takes the best exchange, repeatedly."""
        vectors = np.zeros((len(self.members), len(self.totals)))
        for group, members in enumerate(self.members):
            for stratum, count in members:
                vectors[group, stratum] = count * self.weights[stratum] ** 0.5
        # Whole numbers make the products exact, so that every machine finds the same exchanges.
        vectors = np.rint(vectors / vectors.sum(axis=0).max() * 2**20)
        # An empty group in each split makes a plain move one more exchange.
        vectors = np.vstack([vectors, np.zeros((len(self.shares), vectors.shape[1]))])
        split = np.array([*self.split, *range(len(self.shares))])
        products = vectors @ vectors.T
        apart = products.diagonal()[:, None] + products.diagonal() - 2 * products
        inverse = 1 / np.array(self.shares)
        for _ in range(min(500, 20 * _SWAP_CELLS // products.size)):
            pull = (np.eye(len(inverse))[:, split] @ products)[split]
            half = (2 * (pull - pull.diagonal()[:, None]) + apart) * inverse[split][:, None]
            change = np.where(split[:, None] == split, 0, half + half.T)
            one, other = np.unravel_index(change.argmin(), change.shape)
            if change[one, other] > -1:
                break
            split[[one, other]] = split[[other, one]]
            split[len(self.split) :] = range(len(inverse))
        self.split = split[: len(self.split)].tolist()

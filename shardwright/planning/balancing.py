"""Places whole groups so that each split comes near its share of each stratum."""

import numpy as np

from shardwright.runtime.dtypes import Array

_PASSES = 6
_PLACEMENTS = 400_000
_SWAP_CELLS = 4_000_000


class Balancer:
    """Places groups, largest first, where they least raise the squared error of the shares.

    The number of rows counts as one more stratum, which keeps rare labels from piling up.
    """

    def __init__(
        self,
        groups: Array,
        strata: Array,
        rows: Array,
        shares: list[float],
        held: Array | None = None,
    ) -> None:
        """`held` counts the rows that are placed already, by split and stratum."""
        self.fixed = held is not None
        held = np.zeros((len(shares), strata.max() + 1), np.int64) if held is None else held
        kinds = held.shape[1]
        whole = np.maximum(1, _sums(strata, rows, kinds) + held.sum(axis=0))
        pairs, pair_of = np.unique(groups * kinds + strata, return_inverse=True)
        counts = _sums(pair_of, rows)
        self.totals = [*whole.tolist(), int(rows.sum() + held.sum())]
        self.weights = [total**-2.0 for total in self.totals]
        # A label in few groups pulls them to the largest split. The overall size pulls back.
        lumpiness = float(np.sum((counts / whole[pairs % kinds]) ** 2))
        pull = round(lumpiness * (1 / min(shares) - 1 / max(shares)), 6)
        self.weights[-1] *= max(0.1, kinds / 20, 16 * pull)
        self.sizes = _sums(groups, rows)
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
        """Exchanges the best two groups, repeatedly. With few groups, single moves get stuck."""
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


def _sums(keys: Array, counts: Array, length: int = 0) -> Array:
    return np.bincount(keys, counts, length).astype(np.int64)

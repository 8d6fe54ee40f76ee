"""Decides how often each sample comes in an epoch of a mix, or of balanced classes.

The samples of a group take turns in a fixed order, and each epoch goes on where the last one ended.
So after any number of epochs, the counts of two samples of a group differ by at most one.
"""

from collections.abc import Sequence

import numpy as np

from shardwright.runtime.dtypes import Array


def quotas(weights: Sequence[float], total: int) -> list[int]:
    """Divides `total` by the weights as closely as whole numbers can, and gives each at least 1."""
    exact = np.array(weights) / sum(weights) * total
    found = np.maximum(exact.astype(np.int64), 1)
    while lacking := total - int(found.sum()):
        at = np.argmax(exact - found) if lacking > 0 else np.argmax(found)
        found[at] += np.sign(lacking)
    return list(map(int, found))


def counts(turns: Array, classes: Array | None, quota: int, epoch: int) -> Array:
    """Returns how often each sample comes among the `quota` of this epoch.

    `turns` lists the samples in their fixed order. `classes` number their groups from 0.
    """
    groups = np.zeros(len(turns), np.int64) if classes is None else classes.astype(np.int64)
    sizes = np.bincount(groups)
    places = np.empty(len(turns), np.int64)
    places[turns[np.argsort(groups[turns], kind="stable")]] = ordinals(sizes)

    def before(epoch: int) -> Array:
        drawn = (epoch * quota + groups) // len(sizes)
        times: Array = (drawn - places + sizes[groups] - 1) // sizes[groups]
        return times

    own: Array = before(epoch + 1) - before(epoch)
    return own


def ordinals(lengths: Array) -> Array:
    """Counts from 0 within each of several runs: [2, 3] gives [0, 1, 0, 1, 2]."""
    found: Array = np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)
    return found

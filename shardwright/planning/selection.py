"""Leaves out the rows past `--limit`, and those past their label's cap."""

import collections

import numpy as np

from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.keys import RowKeys
from shardwright.planning.status import Status, has_problem
from shardwright.runtime.dtypes import Array


def past_limit(ordered: Array, status: Array, keys: RowKeys, limit: int) -> Array:
    """Returns the rows after the last good one within the limit, whatever faults they have."""
    good = np.flatnonzero(status[ordered] == Status.KEPT)
    later = ordered[good[limit - 1] + 1 :] if limit < len(good) else ordered[:0]
    return np.asarray(later[~has_problem(keys, "filtered")[later]])


def past_cap(rows: Array, keys: RowKeys, labels: Vocabulary, cap: int, is_new: Array) -> list[int]:
    """Returns the rows past the cap. A base's rows count first, and the rest by their hashes."""
    numbers = [{labels.numbers.get(name) for name in names} for names in keys.label_sets]
    in_turn = rows[np.lexsort((keys.order[rows], is_new))]
    taken, left_out = collections.Counter[int | None](), []
    for index, label_set in zip(in_turn.tolist(), keys.labels[in_turn].tolist(), strict=True):
        if any(taken[number] >= cap for number in numbers[label_set]):
            left_out.append(index)
        else:
            taken.update(numbers[label_set])
    return left_out

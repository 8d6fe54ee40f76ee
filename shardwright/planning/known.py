"""Looks up, for each row, the split that the previous versions have given it or its picture."""

import enum
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from shardwright.planning.history import PICTURE_KEYS, History, left_out_keys
from shardwright.planning.keys import RowKeys
from shardwright.runtime.dtypes import Array


class Claim(enum.IntEnum):
    """The reason why a row belongs in a split. Where rows must share one, the strongest wins."""

    NONE = 0
    SAME_ID = 1
    """Its id was there, with another picture."""
    SAME_PICTURE = 2
    """Its picture was there, in another row."""
    SAME_GROUP = 3
    SAME_ROW = 4
    SAME_ROW_AND_GROUP = 5


@dataclass
class Known:
    """The arrays have a value for each row. Splits are indices into `names`."""

    history: History
    names: Sequence[str]
    identity: Array | None
    split: Array
    """The split that the row has a claim to, or -1."""
    claim: Array
    has_known_picture: Array

    @classmethod
    def of(
        cls, keys: RowKeys, history: History, names: list[str], previous_names: list[str]
    ) -> "Known":
        """A picture counts before an id, since ids are given anew and files are overwritten."""
        identity, count = keys.identity, len(keys)
        if identity is None or not history.by_split:
            none = np.broadcast_to(np.int16(-1), count)
            no_claim, unknown = np.broadcast_to(np.int8(0), count), np.broadcast_to(False, count)
            return cls(history, names, identity, none, no_claim, unknown)
        assert keys.previous_split is not None and keys.has_same_picture is not None
        paired = np.array([*map(names.index, previous_names), -1], np.int16)[keys.previous_split]
        by_id = np.where(paired < 0, history.split_of(identity["id"], names), paired)
        by_file, by_stored = (history.split_of(identity[key], names) for key in PICTURE_KEYS)
        by_picture = np.where(by_file < 0, by_stored, by_file)
        known = cls(history, names, identity, by_id, np.zeros(count, np.int8), by_picture >= 0)
        agrees = known.was_in(np.arange(count), by_id)
        was_left_out = history.split_of(left_out_keys(identity["id"]), names) >= 0
        is_same_row = np.where(by_picture < 0, keys.has_same_picture, agrees & ~was_left_out)
        known.split = np.where((by_picture < 0) | agrees, by_id, by_picture)
        known.claim[by_id >= 0] = Claim.SAME_ID
        known.claim[by_picture >= 0] = Claim.SAME_PICTURE
        known.claim[is_same_row] = Claim.SAME_ROW
        return known

    def was_in(self, rows: Array, splits: Array) -> Array:
        """Marks the rows whose pictures have been in these splits."""
        found = np.zeros(len(rows), bool)
        for key in PICTURE_KEYS if self.identity is not None else ():
            assert self.identity is not None
            found |= self.history.holds(self.identity[key][rows], splits, self.names)
        return found

    def group_split(self, rows: Array) -> Array:
        if self.identity is None:
            return np.full(len(rows), -1, np.int16)
        return self.history.split_of(self.identity["group"][rows], self.names)

    def picture_keys(self, rows: Array) -> Array:
        if self.identity is None:
            return np.empty(0, np.uint64)
        return np.concatenate([self.identity[key][rows] for key in PICTURE_KEYS])

    def further_copies(self, rows: Array) -> Array:
        """Marks the new rows whose pictures one of the known `rows` still has."""
        claim = self.claim[rows]
        if self.identity is None:
            return np.zeros(len(rows), bool)
        held = self.picture_keys(rows[claim == Claim.SAME_ROW])
        is_held = np.isin(self.picture_keys(rows), held[held != 0]).reshape(2, -1).any(axis=0)
        return np.asarray(is_held & (claim == Claim.SAME_PICTURE))

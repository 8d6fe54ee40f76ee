"""Makes the keys by which a dataset's history knows the rows that are written."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from shardwright.manifest.rows import Row
from shardwright.planning.history import IDENTITY, group_key, id_key, picture_key
from shardwright.runtime.dtypes import Array
from shardwright.update.cache import Match
from shardwright.workspace.ledger import LedgerEntry


class ShardIdentities(NamedTuple):
    """The arrays follow a shard's ledger."""

    keys: Array
    is_new: Array
    """Marks the rows whose stored pictures were not known when the splits were planned."""

    @classmethod
    def of(
        cls, keys: Array, rows: Sequence[Row], matches: Mapping[int, Match]
    ) -> "ShardIdentities":
        if not matches:
            return cls(keys, np.ones(len(keys), bool))
        expected = np.array([picture_key(matches[row.index].stored) for row in rows], np.uint64)
        return cls(keys, expected != keys["stored"])


def of_rows(rows: Iterable[Row], entries: Iterable[LedgerEntry | None]) -> Array:
    """A rejected row has no entry. Its id is remembered with the split that it was given."""
    pairs = zip(rows, entries, strict=True)
    return np.array([(*names_of(row), *pictures_of(entry)) for row, entry in pairs], IDENTITY)


def of_entry(entry: LedgerEntry) -> tuple[int, int, int, int]:
    return id_key(entry.sample.id), entry.group_key, *pictures_of(entry)


def names_of(row: Row) -> tuple[int, int]:
    return 0 if row.is_numbered else id_key(row.id), group_key_of(row)


def group_key_of(row: Row) -> int:
    return row.origin.group_key if row.origin and not row.group else group_key(row.group)


def pictures_of(entry: LedgerEntry | None) -> tuple[int, int]:
    if not entry or entry.is_blank:
        return 0, 0
    file = picture_key(entry.source.identity) if entry.source else 0
    return file, picture_key(entry.sample.picture)

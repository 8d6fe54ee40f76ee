"""The history of a dataset: the split of every picture, id and group that it has ever held.

Each is known by a key of eight bytes, and nothing else is kept of it.
"""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import msgspec
import numpy as np
import xxhash

from shardwright.manifest.split_names import usual_order
from shardwright.runtime.dtypes import Array

IDENTITY = np.dtype([("id", "<u8"), ("group", "<u8"), ("file", "<u8"), ("stored", "<u8")])
"""The keys of one row. Each is 0 where it is not known, and the last two for a blank picture."""
PICTURE_KEYS = ("file", "stored")
"""A picture is known by its source file, and by the bytes that were stored of it."""
_LEFT_OUT = np.uint64(0x9E3779B97F4A7C15)


def id_key(name: str) -> int:
    """A prefix tells ids from groups. Seeds would not: short texts collide across them."""
    return xxhash.xxh3_64_intdigest(b"id " + name.encode())


def group_key(name: str) -> int:
    return xxhash.xxh3_64_intdigest(b"group " + name.encode()) if name else 0


def picture_key(digest: bytes) -> int:
    return int.from_bytes(digest[:8], "little")


def left_out_keys(id_keys: Array) -> Array:
    """Returns the keys that say of these ids that they were left out as copies."""
    return np.where(id_keys == 0, id_keys, id_keys ^ _LEFT_OUT)


@dataclass(frozen=True)
class History:
    by_split: dict[str, Array]
    """The sorted keys of each split. A source that leaks puts one key into several."""

    @classmethod
    def of(cls, parts: Iterable[tuple[str, Array]]) -> "History":
        """Takes any number of splits' names, each with some keys or identities."""
        found: dict[str, list[Array]] = {}
        for split, keys in parts:
            found.setdefault(split, []).append(np.ascontiguousarray(keys).view("<u8"))
        joined = {name: _distinct(found[name]) for name in sorted(found, key=usual_order)}
        return cls({name: keys for name, keys in joined.items() if len(keys)})

    @classmethod
    def loads(cls, data: bytes) -> "History":
        stored = msgspec.msgpack.decode(data, type=dict[str, bytes])
        return cls({name: np.frombuffer(keys, "<u8") for name, keys in stored.items()})

    def dumps(self) -> bytes:
        return msgspec.msgpack.encode({name: keys.data for name, keys in self.by_split.items()})

    def __or__(self, other: "History") -> "History":
        return History.of([*self.by_split.items(), *other.by_split.items()])

    def without(self, keys: Array) -> "History":
        gone = _distinct([keys]) if self.by_split else keys
        return History({name: own[~_is_in(own, gone)] for name, own in self.by_split.items()})

    def keys(self) -> Array:
        return self._table[0]

    def shared_keys(self) -> Array:
        """Returns the keys that stand in several splits."""
        keys = self.keys()
        return np.unique(keys[1:][keys[1:] == keys[:-1]])

    def split_of(self, keys: Array, names: Sequence[str]) -> Array:
        """Returns the first split of each key as an index into `names`, or -1."""
        found = np.full(len(keys), -1, np.int16)
        for places, splits in self._lookups(keys, names):
            found[places] = splits
            break
        return found

    def holds(self, keys: Array, splits: Array, names: Sequence[str]) -> Array:
        """Marks the keys that stand in the split which is given for each."""
        found = np.zeros(len(keys), bool)
        for places, own in self._lookups(keys, names):
            found[places] |= own == splits[places]
        return found

    def _lookups(self, keys: Array, names: Sequence[str]) -> Iterator[tuple[Array, Array]]:
        """Yields the places of the known keys with their first splits, then their second ones."""
        known, splits = self._table
        numbers = np.array([names.index(name) for name in self.by_split], np.int16)
        places, at = np.arange(len(keys)), known.searchsorted(keys)
        while len(places) and len(known):
            is_known = (at < len(known)) & (known.take(at, mode="clip") == keys[places])
            places, at = places[is_known], at[is_known]
            yield places, numbers[splits[at]]
            at += 1

    @functools.cached_property
    def _table(self) -> tuple[Array, Array]:
        keys = np.concatenate([np.empty(0, "<u8"), *self.by_split.values()])
        sizes = [len(own) for own in self.by_split.values()]
        order = np.argsort(keys, kind="stable")
        return keys[order], np.repeat(np.arange(len(sizes), dtype=np.int16), sizes)[order]


def _distinct(parts: list[Array]) -> Array:
    """Returns each key once, sorted, and without 0."""
    keys = np.concatenate([np.zeros(1, "<u8"), *parts])
    keys.sort()
    return np.asarray(keys[1:][keys[1:] != keys[:-1]])


def _is_in(keys: Array, ordered: Array) -> Array:
    if not len(ordered):
        return np.zeros(len(keys), bool)
    return np.asarray(ordered.take(ordered.searchsorted(keys), mode="clip") == keys)

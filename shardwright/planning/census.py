"""One pass over all rows that keeps a few numbers for each, and no row itself."""

import array
import collections
import dataclasses
import hashlib
import itertools
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from shardwright.errors import UsageError
from shardwright.manifest.rows import Row
from shardwright.recipe.model import Recipe
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array


@dataclass
class Census:
    """Arrays in the source's order."""

    order: Array
    """A seeded hash of the id. Changing how it is made would change every dataset's bytes."""
    group: Array
    """Another hash, of the group or else of the id."""
    split: Array
    labels: Array
    lacks_label: Array
    usable: Array
    split_names: list[str]
    label_sets: list[tuple[str, ...]]

    def take(self, rows: Array) -> "Census":
        arrays: dict[str, Any] = {
            name: held[rows] for name, held in vars(self).items() if isinstance(held, np.ndarray)
        }
        return dataclasses.replace(self, **arrays)

    def labels_of(self, rows: Array) -> set[str]:
        sets = map(self.label_sets.__getitem__, np.unique(self.labels[rows]).tolist())
        return set(itertools.chain.from_iterable(sets))


@dataclass
class Facts:
    """What a row's fate needs to know of all the others. Any two merge, in any order."""

    label_sets: collections.Counter[tuple[str, ...]] = field(default_factory=collections.Counter)
    """Only strata need whole sets and their counts. Otherwise it holds each label alone."""
    splits: set[str] = field(default_factory=set)
    labelled_splits: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, census: Census, recipe: Recipe) -> "Facts":
        sets = dict(zip(census.label_sets, np.bincount(census.labels).tolist(), strict=False))
        if not recipe.splits.stratify and max(map(len, sets), default=0) > 1:
            sets = {(name,): 1 for names in sets for name in names}
        splits, labelled = (
            {census.split_names[at] for at in np.unique(census.split[rows])}
            for rows in (census.usable, census.usable & ~census.lacks_label)
        )
        return cls(collections.Counter(sets), splits, labelled)

    def merge(self, other: "Facts") -> None:
        self.label_sets.update(other.label_sets)
        self.splits |= other.splits
        self.labelled_splits |= other.labelled_splits

    @property
    def labels(self) -> set[str]:
        return set(itertools.chain.from_iterable(self.label_sets))


def take_census(rows: Iterable[Row], recipe: Recipe) -> Census:
    numbers = array.array("i")
    hashes = bytearray()
    splits: dict[str, int] = {}
    label_sets: dict[tuple[str, ...], int] = {(): 0}
    seeded = hashlib.blake2b(f"{recipe.seed}:".encode(), digest_size=16)

    def hash_of(text: str) -> bytes:
        (state := seeded.copy()).update(text.encode("utf-8", "backslashreplace"))
        return state.digest()

    for row in rows:
        names, lacking, usable = row.labels, row.lacks_label, row.problem is None
        if usable and row.split not in splits:
            splits[row.split] = len(splits)
            limit_splits(len(splits), recipe)
        split = splits[row.split] if usable else 0
        numbers.extend((split, label_sets.setdefault(names, len(label_sets)), lacking, usable))
        digest = hash_of(row.private_id or row.id)
        hashes += digest[:8] + hash_of(row.group)[8:] if row.group else digest
    split_of, labels, lacks, sound = np.frombuffer(numbers, np.int32).reshape(-1, 4).T
    order, group = np.frombuffer(hashes, "<u8").reshape(-1, 2).T
    split_names = list(splits) or [""]
    return Census(
        order, group, split_of, labels, lacks > 0, sound > 0, split_names, list(label_sets)
    )


def limit_splits(count: int, recipe: Recipe) -> None:
    if count > limits.SPLITS:
        raise UsageError(
            f"The column {recipe.splits.column!r} names over {limits.SPLITS:,} splits. "
            "Choose another with --split-column, or set it aside with --split."
        )

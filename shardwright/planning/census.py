"""One pass over all rows that keeps a few numbers for each, and no row itself."""

import array
import dataclasses
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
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


def take_census(rows: Iterable[Row], recipe: Recipe) -> Census:
    numbers = array.array("i")
    hashes = bytearray()
    splits: dict[str, int] = {}
    label_sets: dict[tuple[str, ...], int] = {(): 0}
    seed = f"{recipe.seed}:"
    for row in rows:
        names, lacking, usable = row.labels, row.lacks_label, row.problem is None
        split = splits.setdefault(row.split, len(splits)) if usable else 0
        if len(splits) > limits.SPLITS:
            raise UsageError(
                f"The column {recipe.splits.column!r} names over {limits.SPLITS:,} splits. "
                "Choose another with --split-column, or set it aside with --split."
            )
        numbers.extend((split, label_sets.setdefault(names, len(label_sets)), lacking, usable))
        digest = _hash(seed + row.id)
        hashes += digest[:8] + (_hash(seed + row.group) if row.group else digest)[8:]
    split_of, labels, lacks, sound = np.frombuffer(numbers, np.int32).reshape(-1, 4).T
    order, group = np.frombuffer(hashes, "<u8").reshape(-1, 2).T
    split_names = list(splits) or [""]
    return Census(
        order, group, split_of, labels, lacks > 0, sound > 0, split_names, list(label_sets)
    )


def _hash(text: str) -> bytes:
    return hashlib.blake2b(text.encode(errors="backslashreplace"), digest_size=16).digest()

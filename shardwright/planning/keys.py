"""The few numbers of each row that the planner decides by. They hold no row itself."""

import collections
import hashlib
import itertools
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np

from shardwright.errors import ListKind, UsageError
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.planning import excluding
from shardwright.planning.excluding import ExcludedRow
from shardwright.planning.reviewing import Outcome
from shardwright.recipe.model import Recipe
from shardwright.runtime import limits
from shardwright.runtime.dtypes import Array

H = TypeVar("H", bound=Hashable)
LabelPairs = set[tuple[tuple[str, ...], tuple[str, ...]]]
"""The old and the new labels of rows that the previous version holds."""


@dataclass
class RowKeys:
    """Arrays with a value for each row, and the lists that three of them point into."""

    index: Array
    """Sorts the rows as the source has them. After `gather` it is empty, and they are in order."""
    order: Array
    """A seeded hash of the id. Changing how it is made would change every dataset's bytes."""
    group: Array
    """Another hash, of the group or else of the id."""
    lacks_label: Array
    labels: Array
    label_sets: list[tuple[str, ...]]
    split: Array
    split_names: list[str]
    problem: Array
    problems: list[tuple[ListKind, str] | None]
    """The kind and reason of each problem. The first is None, for a row that has none."""
    units: Array | None = None
    """How many samples each row gives, if the job has a splitter."""
    named_in_exclude: list[ExcludedRow] = field(default_factory=list)
    """The rows that the file of --exclude names."""

    # Only rows that have been matched with previous versions have the rest.
    identity: Array | None = None
    """The keys by which the history knows each row."""
    previous_split: Array | None = None
    """The number of the split that the row's counterpart in the previous version has, or -1."""
    has_same_picture: Array | None = None
    """Marks the rows whose counterpart is not known to have another picture."""
    is_carried: Array | None = None
    reviewed: Outcome = field(default_factory=Outcome)
    label_pairs: LabelPairs = field(default_factory=set)
    previous_keys: list[tuple[str, Array]] = field(default_factory=list)
    """The keys of the previous version's rows by split, if it has no history to read them from."""
    vanished: collections.Counter[str] = field(default_factory=collections.Counter)
    """Counts by their places the previous version's rows that have no usable counterpart."""

    def __len__(self) -> int:
        return len(self.order)

    def labels_of(self, rows: Array) -> set[str]:
        used = np.unique(self.labels[rows]).tolist()
        return set(itertools.chain.from_iterable(map(self.label_sets.__getitem__, used)))

    def splits_of(self, rows: Array) -> set[str]:
        return {self.split_names[number] for number in np.unique(self.split[rows]).tolist()}


def keys_of(rows: Sequence[Row], job: Job) -> RowKeys:
    seeded = hashlib.blake2b(f"{job.recipe.seed}:".encode(), digest_size=16)

    def hash_of(text: str) -> bytes:
        state = seeded.copy()
        state.update(text.encode("utf-8", "backslashreplace"))
        return state.digest()

    hashes = bytearray()
    for row in rows:
        digest = hash_of(row.private_id or row.id)
        hashes += digest[:8] + hash_of(row.group)[8:] if row.group else digest
    order, group = np.frombuffer(hashes, "<u8").reshape(-1, 2).T
    label_sets, splits, problems = _numbering(()), _numbering(""), _numbering(None)
    labels = _numbers(label_sets, (label_set(row.labels) for row in rows))
    split = _numbers(splits, ("" if row.problem else row.split for row in rows))
    _limit_splits(len(splits), job.recipe)
    found = (row.problem and (row.problem.kind, row.problem.reason) for row in rows)
    problem = _numbers(problems, found)
    keys = RowKeys(
        index=np.array([row.index for row in rows], np.int64),
        order=order.copy(),
        group=group.copy(),
        lacks_label=np.array([row.lacks_label for row in rows], bool),
        labels=labels,
        label_sets=list(label_sets),
        split=split.astype(np.int16),
        split_names=list(splits),
        problem=problem.astype(np.uint8),
        problems=list(problems),
        named_in_exclude=excluding.named_rows(job, rows),
    )
    if job.recipe.features.splitter:
        keys.units = np.array(
            [row.unit_count.total if row.unit_count else 1 for row in rows], np.int32
        )
    return keys


def label_set(labels: tuple[str, ...]) -> tuple[str, ...]:
    """Returns each label once, sorted, so that rows with the same classes share one set."""
    return labels if len(labels) < 2 else tuple(sorted(set(labels)))


def gather(
    blocks: Iterable[tuple[int, RowKeys]], recipe: Recipe
) -> tuple[RowKeys, dict[int, Array]]:
    """Joins the keys of all blocks, which may come in any order, in the order of the source.

    Also returns, for each block's number, where its rows are among all.
    """
    label_sets, splits, problems = _numbering(()), _numbering(""), _numbering(None)
    parts = collections.defaultdict[str, list[Array]](list)
    numbers, listed, label_pairs, previous_keys = [], [], LabelPairs(), []
    vanished, reviewed = collections.Counter[str](), Outcome()
    for number, keys in blocks:
        arrays = {name: held for name, held in vars(keys).items() if isinstance(held, np.ndarray)}
        arrays["labels"] = _numbers(label_sets, keys.label_sets)[keys.labels]
        arrays["split"] = _numbers(splits, keys.split_names).astype(np.int16)[keys.split]
        arrays["problem"] = _numbers(problems, keys.problems).astype(np.uint8)[keys.problem]
        _limit_splits(len(splits), recipe)
        for name, held in arrays.items():
            parts[name].append(held)
        numbers.append(number)
        listed += keys.named_in_exclude
        label_pairs |= keys.label_pairs
        previous_keys += keys.previous_keys
        vanished.update(keys.vanished)
        reviewed.add(keys.reviewed)
    ends = np.cumsum([len(part) for part in parts["index"]])
    index = np.concatenate(parts.pop("index"))
    places = np.split(_ranks(index), ends[:-1])
    index.sort()
    listed = sorted(row._replace(index=int(index.searchsorted(row.index))) for row in listed)
    del index
    joined: dict[str, Any] = {name: _scatter(parts.pop(name), places) for name in list(parts)}
    keys = RowKeys(
        **joined,
        index=np.empty(0, np.int64),
        label_sets=list(label_sets),
        split_names=list(splits),
        problems=list(problems),
        named_in_exclude=listed,
        label_pairs=label_pairs,
        previous_keys=previous_keys,
        vanished=vanished,
        reviewed=reviewed,
    )
    return keys, dict(zip(numbers, places, strict=True))


def sorted_rows(values: Array) -> Array:
    """Returns the rows in the order of their values. Rows with equal values keep their order."""
    return np.argsort(values, kind="stable").astype(row_type(len(values)))


def row_type(count: int) -> Any:
    """Returns the type for the numbers of rows. The smaller one saves a fifth of the memory."""
    return np.int32 if count < 1 << 31 else np.int64


def _ranks(values: Array) -> Array:
    rows = sorted_rows(values)
    ranks = np.empty_like(rows)
    ranks[rows] = np.arange(len(rows), dtype=rows.dtype)
    return ranks


def _scatter(parts: list[Array], places: list[Array]) -> Array:
    joined = np.empty(sum(map(len, parts)), parts[0].dtype)
    for part, rows in zip(parts, places, strict=True):
        joined[rows] = part
    return joined


def _numbering(first: Hashable) -> dict[Any, int]:
    return {first: 0}


def _numbers(numbering: dict[H, int], values: Iterable[H]) -> Array:
    """Returns the number of each value. One that is new to `numbering` gets the next."""
    return np.array([numbering.setdefault(value, len(numbering)) for value in values], np.int32)


def _limit_splits(count: int, recipe: Recipe) -> None:
    """`count` includes the empty name."""
    if count - 1 > limits.SPLITS:
        raise UsageError(
            f"The column {recipe.splits.column!r} names over {limits.SPLITS:,} splits. Choose "
            "another with --split-column, or pass --split to ignore it and make new splits."
        )

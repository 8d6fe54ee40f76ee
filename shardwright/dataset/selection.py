"""Chooses rows, in the same way for every reader and view."""

import itertools
import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from shardwright.containers.fields import Fields
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord, UsageError

Choice = str | Sequence[str] | None
"""`"train"`, `"fold0+fold1"`, `"train[:10%]"`, a list of those, or None for all."""

_BOUND = r"\s*(-?\d+|-?\d+(?:\.\d+)?%)?\s*"
_SLICE = re.compile(rf"(.+)\[{_BOUND}:{_BOUND}\]")


class ShardSlice(NamedTuple):
    """Some of a shard's samples. Without `stop`, all from `start` on."""

    shard: StoredShard
    start: int = 0
    stop: int | None = None


def choose(dataset: StoredDataset, choice: Choice) -> list[ShardSlice]:
    chosen = [
        piece
        for member in dataset.members or [dataset]
        for piece in of_member(dataset, member, choice)
    ]
    if not chosen and choice is not None:
        raise UsageError(f"{choice!r} chooses no sample of {dataset.target}.")
    return chosen


def of_member(dataset: StoredDataset, member: StoredDataset, choice: Choice) -> list[ShardSlice]:
    """Each member of a mix is sliced by itself, and may lack a split that another has."""
    if choice is None:
        return [ShardSlice(shard) for shard in member.shards]
    chosen: list[ShardSlice] = []
    for part in parts(dataset, choice):
        found = None if part in dataset.splits else _SLICE.fullmatch(part)
        shards = dataset.select(found[1].strip() if found else part)
        if member is not dataset:
            shards = [shard for shard in member.shards if shard.split == shards[0].split]
        chosen += _sliced(member, shards, found) if found else map(ShardSlice, shards)
    return chosen


def parts(dataset: StoredDataset, choice: Choice) -> list[str]:
    if choice is None:
        return dataset.splits
    given = [choice] if isinstance(choice, str) else list(choice)
    if not all(isinstance(text, str) for text in given):
        raise UsageError(
            f"A split must be a name, such as 'train', or a list of names, not {choice!r}."
        )
    cut = ([text] if text in dataset.splits else map(str.strip, text.split("+")) for text in given)
    return list(itertools.chain.from_iterable(cut))


def lengths(dataset: StoredDataset, pieces: list[ShardSlice]) -> list[int]:
    counts = dataset.count([piece.shard for piece in pieces])
    return [(s.stop or count) - s.start for s, count in zip(pieces, counts, strict=True)]


def samples(dataset: StoredDataset, choice: Choice) -> Iterator[tuple[StoredShard, Fields]]:
    chosen = choose(dataset, choice)
    return ((s.shard, fields) for s in chosen for fields in samples_of(dataset, s))


def samples_of(dataset: StoredDataset, piece: ShardSlice) -> Iterator[Fields]:
    shard, start, stop = piece
    stored = dataset.samples(shard, start)
    if stop is None:
        yield from stored
        return
    count = start
    for fields in itertools.islice(stored, stop - start):
        count += 1
        yield fields
    # A count that was taken from a file's name is held against the file here.
    if count < stop or ([stop] == dataset.count([shard]) and next(stored, None) is not None):
        message = f"{shard.path} does not hold the {dataset.count([shard])[0]:,} records expected."
        raise BadRecord(f"{message} Is its name or its index wrong?", "record_count")


def _sliced(
    dataset: StoredDataset, shards: list[StoredShard], found: re.Match[str]
) -> Iterator[ShardSlice]:
    counts = dataset.count(shards)
    total = sum(counts)
    start, stop, _ = slice(*(_bound(text, total) for text in found.groups()[1:])).indices(total)
    for shard, count in zip(shards, counts, strict=True):
        if max(0, start) < min(count, stop):
            yield ShardSlice(shard, max(0, start), min(count, stop))
        start, stop = start - count, stop - count


def _bound(text: str | None, total: int) -> int | None:
    """A share is rounded alike at either end, so `[:10%]` and `[10%:]` meet exactly."""
    if not (text and text.endswith("%")):
        return int(text) if text else None
    share = float(text[:-1]) / 100
    if abs(share) > 1:
        raise UsageError(f"{text} is more than the whole split.")
    return math.floor(total * (share + 1 if share < 0 else share) + 0.5)

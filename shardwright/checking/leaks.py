"""Finds identical images and repeated ids, and the groups that span splits."""

import collections
import zlib
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from shardwright.checking.report import Problem
from shardwright.checking.shards import SampleKeys
from shardwright.dataset.stored import StoredShard
from shardwright.errors import some


class ShardKeys(NamedTuple):
    """Some of one shard's samples, as (value to compare, id, record, sample)."""

    file: str
    split: str
    seen: list[tuple[bytes | str | int, str | None, int, int]]


def into_buckets(
    shard: StoredShard, keys: list[SampleKeys], buckets: int
) -> Iterator[tuple[int, ShardKeys]]:
    """Equal contents, ids and groups meet in one bucket."""
    found: dict[int, ShardKeys] = collections.defaultdict(
        lambda: ShardKeys(shard.name, shard.split, [])
    )
    groups = set[int]()
    for content, name, record, group, sample, *_ in keys:
        if group and group not in groups:
            groups.add(group)
            found[group % buckets].seen.append((group, name, record, sample))
        if content:
            found[zlib.crc32(content) % buckets].seen.append((content, name, record, sample))
        if name:
            found[zlib.crc32(name.encode()) % buckets].seen.append((name, name, record, sample))
    return iter(found.items())


def find_repeats(bucket: Iterable[ShardKeys]) -> list[Problem]:
    places = collections.defaultdict(list)
    for file, split, seen in bucket:
        for value, name, record, sample in seen:
            places[value].append((split, file, record, sample, name or ""))
    return [
        _describe(value, sorted(found))
        for value, found in places.items()
        if len({place[0] for place in found} if isinstance(value, int) else found) > 1
    ]


def _describe(value: bytes | str | int, found: list[tuple[str, str, int, int, str]]) -> Problem:
    firsts = {place[0]: place for place in reversed(found)}
    # One from each split goes first, so that a shortened list still shows the leak.
    ordered = sorted(found, key=lambda place: place is not firsts[place[0]])
    split, file = found[0][:2]
    if isinstance(value, str):
        where = some(f"{file} record {record}" for _, file, record, _, _ in ordered)
        return Problem(file, "repeated_id", f"the id {value!r} is in {where}", (value,))
    where = some(f"{name} ({file} record {record})".strip() for _, file, record, _, name in ordered)
    ids = tuple(name for *_, name in found if name)
    if isinstance(value, int):
        members = (f"{one[4] or f'record {one[2]}'} in {one[0]}" for one in sorted(firsts.values()))
        return Problem(file, "group_leak", f"one group spans splits: {some(members)}", ids)
    if len(firsts) > 1:
        splits = " and ".join(sorted(firsts)) if len(firsts) <= 5 else f"{len(firsts):,} splits"
        samples = tuple((file, sample, name) for _, file, _, sample, name in ordered[:5])
        return Problem(file, "leak", f"one image is in {splits}: {where}", ids, samples)
    return Problem(file, "duplicate", f"identical images in {split}: {where}", ids)

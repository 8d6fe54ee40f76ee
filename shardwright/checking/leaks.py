"""Finds identical images and repeated ids, within splits and across them."""

import collections
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from shardwright.checking.report import Problem
from shardwright.checking.shards import SampleKeys
from shardwright.dataset.stored import StoredShard
from shardwright.errors import some

EXAMPLES_KEPT = 20


@dataclass
class Findings:
    """How many there are of each kind, and the first few in a fixed order."""

    counts: collections.Counter[str] = field(default_factory=collections.Counter)
    examples: dict[str, list[Problem]] = field(default_factory=dict)

    def add(self, problem: Problem, count: int = 1) -> None:
        self.counts[problem.kind] += count
        self.examples[problem.kind] = sorted([*self.examples.get(problem.kind, ()), problem])[
            :EXAMPLES_KEPT
        ]

    def merge(self, other: "Findings") -> None:
        self.counts.update(other.counts)
        for problems in other.examples.values():
            for problem in problems:
                self.add(problem, 0)

    def listed(self) -> Iterator[Problem]:
        for kind, problems in sorted(self.examples.items()):
            yield from problems
            if more := self.counts[kind] - len(problems):
                yield Problem("", kind, f"and {more:,} more of this kind")


class ShardKeys(NamedTuple):
    """Some of one shard's samples, as (value to compare, id, record)."""

    file: str
    split: str
    seen: list[tuple[bytes | str, str | None, int]]


def into_buckets(
    shard: StoredShard, keys: list[SampleKeys], buckets: int
) -> Iterator[tuple[int, ShardKeys]]:
    """Equal contents, and equal ids, meet in one bucket."""
    found: dict[int, ShardKeys] = collections.defaultdict(
        lambda: ShardKeys(shard.name, shard.split, [])
    )
    for content, name, record in keys:
        if content:
            found[zlib.crc32(content) % buckets].seen.append((content, name, record))
        if name:
            found[zlib.crc32(name.encode()) % buckets].seen.append((name, name, record))
    return iter(found.items())


def find_repeats(bucket: Iterable[ShardKeys]) -> Findings:
    places = collections.defaultdict(list)
    for file, split, seen in bucket:
        for value, name, record in seen:
            places[value].append((split, file, record, name or ""))
    findings = Findings()
    for value, found in places.items():
        if len(found) > 1:
            findings.add(_describe(value, sorted(found)))
    return findings


def _describe(value: bytes | str, found: list[tuple[str, str, int, str]]) -> Problem:
    firsts = {split: at for at, (split, *_) in reversed(list(enumerate(found)))}
    # One from each split goes first, so that a shortened list still shows the leak.
    ordered = [
        place for _, place in sorted(enumerate(found), key=lambda p: p[0] not in firsts.values())
    ]
    if isinstance(value, str):
        where = some(f"{file} record {record}" for _, file, record, _ in ordered)
        return Problem(found[0][1], "repeated_id", f"the id {value!r} is in {where}")
    where = some(f"{name} ({file} record {record})".strip() for _, file, record, name in ordered)
    if len(firsts) > 1:
        return Problem(
            found[0][1], "leak", f"one image is in {' and '.join(sorted(firsts))}: {where}"
        )
    return Problem(found[0][1], "duplicate", f"identical images in {found[0][0]}: {where}")

"""Finds the differences between two datasets, from their records."""

import collections
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any

import msgspec

from shardwright.checking import details
from shardwright.containers.fields import Fields
from shardwright.dataset import digests
from shardwright.dataset.digests import SampleDigest
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.job.summary import Renumbering
from shardwright.update.changes import renumbered
from shardwright.workspace import finished
from shardwright.workspace.settings import flattened


class Change(msgspec.Struct, frozen=True):
    id: str
    old: str | list[str] | None
    new: str | list[str] | None


class Counts(msgspec.Struct):
    old: int = 0
    new: int = 0
    added: int = 0
    removed: int = 0


class Setting(msgspec.Struct):
    old: Any
    new: Any


class Diff(msgspec.Struct):
    """A sample that has a new id is `renamed`, and is listed by that id."""

    same: bool
    added: list[str]
    removed: list[str]
    changed: list[str]
    relabelled: list[Change]
    moved: list[Change]
    renamed: list[Change]
    renumbered: list[Renumbering]
    renamed_labels: dict[str, str]
    labels: dict[str, Counts]
    splits: dict[str, Counts]
    settings: dict[str, Setting]
    details: dict[str, list[str]] = {}
    """For each sample that is `changed`, the pictures, boxes and cells that differ."""


def compare(old: StoredDataset, new: StoredDataset) -> Diff:
    before, after = _traces(old), _traces(new)
    named = all(trace.id for trace in (*before, *after))
    keys: list[Callable[[SampleDigest], Hashable]] = [
        lambda t: (named and t.id, t.split, t.labels, t.picture, t.rest),
        lambda t: t.id and (t.id, t.picture),
        lambda t: t.id and (t.id, t.split),
        lambda t: t.id,
    ]
    if old.features.in_role("picture") and new.features.in_role("picture"):
        keys += [
            lambda t: (t.picture, t.id.rpartition("/")[2], t.split),
            lambda t: (t.picture, t.id.rpartition("/")[2]),
            lambda t: (t.picture, t.split),
            lambda t: t.picture,
        ]
    pairs, removed, added = digests.pair(before, after, *zip(keys, keys, strict=True))
    _name_by_place(before)
    _name_by_place(after)
    found = collections.defaultdict[str, list[tuple[SampleDigest, SampleDigest]]](list)
    places = {(trace.picture, trace.split) for trace in before}
    for one, other in sorted((p for p in pairs if p[0] != p[1]), key=lambda pair: pair[1].id):
        # Where ids have shifted, a sample has another picture, which has stayed in its split.
        has_stayed = one.picture != other.picture and (other.picture, other.split) in places
        for kind in digests.differences(one, other):
            if (named or kind != "renamed") and not (has_stayed and kind == "moved"):
                found[kind].append((one, other))
    used = {label for trace in after for label in trace.labels}
    classes = digests.renamed_classes(
        {(a.labels, b.labels) for a, b in pairs}, old.vocabulary.numbers, used
    )
    numbers = renumbered(old.vocabulary, new.vocabulary, classes)
    sides = {"old": before, "new": after, "added": added, "removed": removed}
    return Diff(
        not (added or removed or numbers or any(found.values())),
        sorted(trace.id for trace in added),
        sorted(trace.id for trace in removed),
        [b.id for _, b in found["changed"]],
        [Change(b.id, _label(a), _label(b)) for a, b in found["relabelled"]],
        [Change(b.id, a.split, b.split) for a, b in found["moved"]],
        [Change(b.id, a.id, b.id) for a, b in found["renamed"]],
        numbers,
        classes,
        dict(sorted(_counts(sides, lambda trace: trace.labels).items())),
        _counts(sides, lambda trace: [trace.split]),
        _settings(old, new),
        _details(old, before, new, after, found["changed"]),
    )


def _details(
    old: StoredDataset,
    before: list[SampleDigest],
    new: StoredDataset,
    after: list[SampleDigest],
    changed: list[tuple[SampleDigest, SampleDigest]],
) -> dict[str, list[str]]:
    """Reads both datasets once more, and holds only the changed samples without their pixels."""
    if not changed:
        return {}
    were = _contents(old, before, [one for one, _ in changed])
    are = _contents(new, after, [one for _, one in changed])
    found = collections.defaultdict[str, list[str]](list)
    for (_, sample), was, now in zip(changed, were, are, strict=True):
        found[sample.id] += details.differences(was, now)
    return dict(found)


def _contents(
    dataset: StoredDataset, traces: list[SampleDigest], wanted: list[SampleDigest]
) -> list[details.Contents]:
    """`traces` has all the dataset's samples in order, and `wanted` some of those very objects."""
    objects = set(map(id, wanted))
    samples = (
        fields for shard in dataset.shards for fields in dataset.samples(shard, verify=False)
    )
    found = {
        id(trace): details.contents_of(dataset, fields)
        for trace, fields in zip(traces, samples, strict=True)
        if id(trace) in objects
    }
    return [found[id(trace)] for trace in wanted]


def _traces(dataset: StoredDataset) -> list[SampleDigest]:
    def named(shard: StoredShard) -> Iterator[tuple[str, Fields]]:
        for name, fields in finished.with_ids(dataset, shard, required=False, verify=True):
            yield dataset.with_place(name, fields), fields

    return [
        t
        for shard in dataset.shards
        for t in digests.digests_of(dataset, shard.split, named(shard))
    ]


def _name_by_place(found: list[SampleDigest]) -> None:
    seen: collections.Counter[str] = collections.Counter()
    for trace in found:
        trace.id = trace.id or f"{trace.split}[{seen[trace.split]}]"
        seen[trace.split] += 1


def _label(trace: SampleDigest) -> str | list[str] | None:
    return [*trace.labels] if len(trace.labels) > 1 else next(iter(trace.labels), None)


def _counts(
    sides: dict[str, list[SampleDigest]], names: Callable[[SampleDigest], Iterable[str]]
) -> dict[str, Counts]:
    counts: dict[str, Counts] = collections.defaultdict(Counts)
    for side, found in sides.items():
        for name, count in collections.Counter(n for trace in found for n in names(trace)).items():
            setattr(counts[name], side, count)
    return dict(counts)


def _settings(old: StoredDataset, new: StoredDataset) -> dict[str, Setting]:
    if not (old.metadata and new.metadata):
        return {}
    before, after = (
        dict(flattened(msgspec.to_builtins(m.recipe))) for m in (old.metadata, new.metadata)
    )
    keys = (key for key in {**before, **after} if before.get(key) != after.get(key))
    return {key: Setting(before.get(key), after.get(key)) for key in keys}

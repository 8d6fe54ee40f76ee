"""Says which picture, box or cell differs between two versions of a sample."""

import collections
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardwright.containers.fields import Field, Fields, as_text, values_of
from shardwright.dataset.digests import digest_of
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import cut
from shardwright.features.boxes import BoxesFeature
from shardwright.features.category import CategoryFeature
from shardwright.features.protocols import Identifying
from shardwright.manifest.rows import CORNERS

_LONGEST_VALUE = 60
_MOST_VALUES = 16
_SAME_OBJECT = 0.3
"""Two boxes that overlap by this share of their union count as one that has changed."""


class Box(NamedTuple):
    label: str
    corners: tuple[float, ...]
    rest: tuple[tuple[str, str], ...]

    def __str__(self) -> str:
        return f"{self.label!r} at {_corners(self)}"


class Contents(NamedTuple):
    """A sample without its pixels. Only a digest stands for what is too large to show."""

    values: dict[str, str | bytes]
    boxes: list[Box]


def contents_of(dataset: StoredDataset, fields: Fields) -> Contents:
    features, contents = dataset.features, Contents({}, [])
    categories, named = features.having(CategoryFeature), features.having(Identifying)
    for key, feature in features.items():
        if isinstance(feature, BoxesFeature):
            contents.boxes.extend(_boxes(dataset, key, fields))
        elif feature.role in ("picture", "mask"):
            contents.values[key] = digest_of([fields], [key])
        elif key in categories:
            contents.values[key] = repr(categories[key].cell(key, fields))
        elif feature.role == "other" and not (key in named and named[key].id_rank(key) == 0):
            for name in features.schemas[key]:
                values = values_of(fields, name)
                is_long = len(values) > _MOST_VALUES
                contents.values[name] = digest_of([fields], [name]) if is_long else _shown(values)
    return contents


def differences(old: Contents, new: Contents) -> Iterator[str]:
    for key in {**old.values, **new.values}:
        before, after = old.values.get(key), new.values.get(key)
        if before is None or after is None:
            yield f"{key} was {'added' if before is None else 'removed'}"
        elif before != after and isinstance(before, str) and isinstance(after, str):
            yield f"{key} was {cut(before, _LONGEST_VALUE)} and is {cut(after, _LONGEST_VALUE)}"
        elif before != after:
            yield f"{key} differs"
    yield from _of_boxes(old.boxes, new.boxes)


def _of_boxes(old: list[Box], new: list[Box]) -> Iterator[str]:
    were, are = collections.Counter(old), collections.Counter(new)
    gone, come = list((were - are).elements()), list((are - were).elements())
    if old != new and not (gone or come):
        yield "the boxes are in another order"
    for before in gone:
        after = max(
            come, key=lambda box: (_overlap(before, box), box.label == before.label), default=None
        )
        is_alone = after and len(gone) == len(come) == 1 and after.label == before.label
        if not (after and (is_alone or _overlap(before, after) >= _SAME_OBJECT)):
            yield f"box {before} was removed"
            continue
        come.remove(after)
        changes = [f"is now {after.label!r}"] if after.label != before.label else []
        if after.corners != before.corners:
            changes.append(f"moved to {_corners(after)}")
        was, now = dict(before.rest), dict(after.rest)
        changes += (
            f"has {name} {now.get(name, 'no longer')} (was {was.get(name, 'absent')})"
            for name in {**was, **now}
            if was.get(name) != now.get(name)
        )
        yield f"box {before} {' and '.join(changes)}"
    yield from (f"box {box} was added" for box in come)


def _boxes(dataset: StoredDataset, key: str, fields: Fields) -> Iterator[Box]:
    corners = list(zip(*(values_of(fields, f"{key}/bbox/{one}") for one in CORNERS), strict=False))
    numbers, texts = (values_of(fields, f"{key}/class/{name}") for name in ("label", "text"))
    labels = [*map(as_text, texts)] or [*map(dataset.vocabulary.name, numbers)]
    others = {
        name.removeprefix(f"{key}/"): values_of(fields, name)
        for name in dataset.features.schemas[key]
        if not name.startswith((f"{key}/bbox/", f"{key}/class/"))
    }
    for at, own in enumerate(corners):
        rest = []
        for name, values in others.items():
            each = len(values) // len(corners)
            part = values[at * each : (at + 1) * each]
            is_file = name == "mask"
            shown = (
                digest_of([{name: Field("bytes", part)}], [name]).hex() if is_file else _shown(part)
            )
            rest.append((name, shown))
        yield Box(labels[at] if at < len(labels) else "", own, tuple(rest))


def _overlap(one: Box, other: Box) -> float:
    def area(corners: tuple[float, ...]) -> float:
        return max(0, corners[2] - corners[0]) * max(0, corners[3] - corners[1])

    ours, theirs = one.corners, other.corners
    shared = area((*map(max, ours[:2], theirs[:2]), *map(min, ours[2:], theirs[2:])))
    return shared / (area(ours) + area(theirs) - shared or 1)


def _corners(box: Box) -> str:
    return "({:.4g}, {:.4g})-({:.4g}, {:.4g})".format(*box.corners)


def _shown(values: list[bytes | int | float]) -> str:
    texts = [
        repr(as_text(one))
        if isinstance(one, bytes)
        else str(np.float32(one) if isinstance(one, float) else one)
        for one in values
    ]
    return texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"

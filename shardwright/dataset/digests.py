"""A sample cut down to what tells it from another, and the pairing of two versions' samples."""

import array
import collections
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Sequence
from typing import TypeVar

import msgspec
import xxhash

from shardwright.containers.fields import Fields
from shardwright.dataset.stored import StoredDataset
from shardwright.features.category import CategoryFeature
from shardwright.features.collection import Features
from shardwright.features.protocols import Identifying, Labelled, Tabulated
from shardwright.manifest.vocabulary import is_integer

Old = TypeVar("Old")
New = TypeVar("New")
Pairs = Iterable[tuple[tuple[str, ...], tuple[str, ...]]]


class SampleDigest(msgspec.Struct, array_like=True, gc=False):
    id: str
    split: str
    labels: tuple[str, ...]
    """The names of its labels, sorted."""
    picture: bytes
    rest: bytes
    """A digest of all else, but for names of the file and the numbers that stand for labels."""


def digest_of(samples: Iterable[Fields], keys: Sequence[str]) -> bytes:
    """Equal for a sample as it is made and as it is read back, which rounds its floats."""
    state = xxhash.xxh3_64()
    for fields in samples:
        for key in keys:
            kind, values = fields.get(key) or ("", ())
            if kind == "float":
                state.update(array.array("f", values))
            elif kind == "int64":
                state.update(array.array("q", values))
            else:
                for value in values:
                    state.update(value)
                    state.update(b"%d" % len(value))
            state.update(b"%d;" % len(values))
    return state.digest()


class SampleDigester:
    def __init__(self, features: Features) -> None:
        def keys(of: Iterable[str]) -> set[str]:
            return {name for key in of for name in features.schemas[key]}

        named = features.having(Identifying).items()
        ids = {key for key, f in named if f.id_rank(key) is not None} | {features.naming_column()}
        pictures, labels = keys(features.in_role("picture")), features.in_role("label")
        numbers = {key for key in features.schema if key.endswith("/class/label")}
        numbers &= {
            key.replace("/class/text", "/class/label") for key in keys(features.in_role("boxes"))
        }
        numbers |= keys([*labels, *features.having(CategoryFeature)])
        self._pictures = sorted(features.in_role("picture"))
        self._rest = sorted(features.schema.keys() - pictures - numbers - ids)
        cells = features.having(Tabulated).items()
        self._targets = [
            (k, f) for k, f in cells if k in labels and k not in features.having(Labelled)
        ]
        self._cells = [(k, f) for k, f in cells if k in features.having(CategoryFeature)]

    def digest(
        self, name: str, split: str, labels: Iterable[str], samples: list[Fields]
    ) -> SampleDigest:
        rest, first = digest_of(samples, self._rest), samples[0]
        if self._cells:
            rest = xxhash.xxh3_64_digest(
                repr([rest, *(f.cell(k, first) for k, f in self._cells)]).encode()
            )
        if self._targets:
            labels = [*labels, *(f.cell(key, first) for key, f in self._targets if key in first)]
        return SampleDigest(
            name, split, tuple(sorted({*labels})), digest_of(samples, self._pictures), rest
        )


def digests_of(
    dataset: StoredDataset, split: str, samples: Iterable[tuple[str, Fields]]
) -> Iterator[SampleDigest]:
    digester = SampleDigester(dataset.features)
    for name, fields in samples:
        dataset.features.check_schema(fields)
        yield digester.digest(name, split, dataset.label_names(fields), [fields])


def pair(
    old: list[Old],
    new: list[New],
    *passes: tuple[Callable[[Old], Hashable], Callable[[New], Hashable]],
) -> tuple[list[tuple[Old, New]], list[Old], list[New]]:
    """Pairs old with new items, one to one and in order, by each pair of keys in turn.

    Returns the pairs, and what is left of each side.
    """
    pairs = []
    for old_key, new_key in passes:
        if not (old and new):
            break
        waiting = collections.defaultdict(list)
        for at in reversed(range(len(old))):
            waiting[old_key(old[at])].append(at)
        left, taken = [], set()
        for one in new:
            if (key := new_key(one)) and (same := waiting.get(key)):
                taken.add(at := same.pop())
                pairs.append((old[at], one))
            else:
                left.append(one)
        old, new = [one for at, one in enumerate(old) if at not in taken], left
    return pairs, old, new


def differences(old: SampleDigest, new: SampleDigest) -> list[str]:
    found = {
        "changed": (old.picture, old.rest) != (new.picture, new.rest),
        "relabelled": old.labels != new.labels,
        "moved": old.split != new.split,
        "renamed": old.id != new.id,
    }
    return [kind for kind, differs in found.items() if differs]


def renamed_classes(pairs: Pairs, before: Collection[str], used: Collection[str]) -> dict[str, str]:
    """Returns the classes no longer `used` whose images all have one and the same new name.

    `pairs` has the old and the new labels of images.
    """
    heirs: dict[str, set[str]] = {}
    for old, new in pairs:
        for name in old:
            if name in before and name not in used:
                heirs[name] = heirs.get(name, {*new}) & {
                    label for label in new if label not in before
                }
    # A label that is its own number means that number, whichever images have it.
    found = {name: min(heirs[name]) for name in before if len(heirs.get(name, ())) == 1}
    return {old: new for old, new in found.items() if not (is_integer(old) and is_integer(new))}

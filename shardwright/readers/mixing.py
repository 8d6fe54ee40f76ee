"""Makes one dataset of several, whose labels are matched by name."""

import dataclasses
import math
import numbers
from collections.abc import Iterator, Sequence

import msgspec

from shardwright.containers.fields import Fields, ints
from shardwright.dataset.merged_features import merged_features
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import UsageError
from shardwright.features.base import LoadedRow
from shardwright.features.category import CategoryFeature
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.features.protocols import Labelled
from shardwright.manifest.rows import NEW_CLASSES, Row
from shardwright.manifest.split_names import usual_order
from shardwright.manifest.vocabulary import is_integer
from shardwright.readers.parts import Part
from shardwright.sources.records import merging


@dataclasses.dataclass
class MixedDataset(StoredDataset):
    """It has all its members' shards, and gives their samples one set of keys and numbers."""

    mask_classes: list[dict[int, int]] = dataclasses.field(default_factory=list)

    @classmethod
    def of_parts(cls, parts: Sequence[Part]) -> "MixedDataset":
        members = [part.dataset for part in parts]
        _require_comparable_labels(members)
        shards = sorted(
            (s for one in members for s in one.shards), key=lambda s: usual_order(s.split)
        )
        mixed = cls(" + ".join(one.target for one in members), shards, members=members)
        mixed.vocabulary = merging.vocabulary_of(members, {})
        mixed.features = _features(members, mixed.vocabulary.classes)
        mixed.mask_classes = [
            merging.new_mask_classes(one, mixed.vocabulary, {}) for one in members
        ]
        return mixed

    def samples(self, shard: StoredShard, start: int = 0, verify: bool = True) -> Iterator[Fields]:
        at = next(at for at, one in enumerate(self.members) if shard in one.shards)
        return (self.adapted(at, one) for one in self.members[at].samples(shard, start, verify))

    def adapted(self, member: int, stored: Fields) -> Fields:
        """Returns a member's sample with the mix's numbers, and with a value for every key."""
        own, fields = self.members[member], dict(stored)
        if own.vocabulary.numbers and own.vocabulary != self.vocabulary:
            new_classes = self.mask_classes[member]
            cells = {NEW_CLASSES: msgspec.json.encode(new_classes).decode()} if new_classes else {}
            loaded = LoadedRow(Row("", cells), vocabulary=self.vocabulary, stored=stored)
            for key, feature in own.features.items():
                fields |= feature.renumber(key, loaded, own.vocabulary.names)
        for key, category in own.features.having(CategoryFeature).items():
            known = self.features.having(CategoryFeature)[key].vocabulary.numbers
            fields[key] = ints([known.get(category.cell(key, stored), -1)])
        for key, feature in self.features.items():
            fields |= feature.empty_values(key, fields)
        return fields


def share_of(weight: object) -> float:
    if not (isinstance(weight, numbers.Real) and 0 < float(weight) < math.inf):
        raise UsageError(f"A dataset's weight must be a number above 0, not {weight!r}.")
    return float(weight)


def _features(members: list[StoredDataset], classes: int) -> Features:
    features = merged_features({one.target: one.features.with_classes(classes) for one in members})

    def with_common_size(key: str, image: ImageFeature) -> ImageFeature:
        others = (one.features.having(ImageFeature)[key] for one in members)
        sizes = {(other.fixed_size, other.is_bucketed) for other in others}
        return image if len(sizes) == 1 else image.replace(resize=None, found=None)

    return features.changed(ImageFeature, with_common_size)


def _require_comparable_labels(members: list[StoredDataset]) -> None:
    """A bare number cannot be matched to a name, and would silently pass for some class."""
    labelled = [one for one in members if one.features.having(Labelled)]
    named = [one for one in labelled if not all(map(is_integer, one.vocabulary.numbers))]
    bare = next((one for one in labelled if all(map(is_integer, one.vocabulary.numbers))), None)
    if named and bare:
        raise UsageError(
            f"{bare.target} has numbers for labels and {named[0].target} has names, so they cannot "
            "be matched. Convert the first with --labels, which gives its numbers their names."
        )

"""Several datasets as one source. Their labels are matched by name."""

import functools
import posixpath

from shardwright import storage
from shardwright.containers import format_by_name
from shardwright.dataset import joining, metadata
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import UsageError, some
from shardwright.features.category import CategoryFeature
from shardwright.features.collection import Features
from shardwright.features.protocols import Labelled
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.sources.files import is_annotation, is_junk, is_wanted
from shardwright.sources.table import Source
from shardwright.storage.base import FIRST_CHILDREN


def dataset_folders(source: Source) -> list[str]:
    """Returns the datasets that were listed, match a pattern, or are all that a folder holds."""
    location = source.location
    if source.others:
        return [location, *source.others]
    if not source.is_folder:
        return joining.matching_datasets(location)
    names = storage.at(location).first_children(location)
    if any(format_by_name(name) or is_wanted(name) or is_annotation(name) for name in names):
        return []
    folders = [f"{location}/{name[:-1]}" for name in names if name[-1] == "/" and not is_junk(name)]
    return folders if len(names) < FIRST_CHILDREN and all(map(metadata.is_dataset, folders)) else []


def parts_of(source: Source) -> list[StoredDataset]:
    if folders := dataset_folders(source):
        return [StoredDataset.of(folder) for folder in folders]
    dataset = StoredDataset.of(source.location)
    holders = sorted({posixpath.dirname(shard.path) for shard in dataset.shards})
    known = [
        metadata.load(f).vocabulary for f in holders if len(holders) > 1 and metadata.is_dataset(f)
    ]
    merged = functools.reduce(Vocabulary.extended, map(Vocabulary.of, known), Vocabulary())
    if any(not own.items() <= merged.numbers.items() for own in known):
        raise UsageError(
            f"{source.location} holds the shards of datasets that number their labels differently. "
            f"Give their folders as the sources, which merges labels by name: {some(holders, 3)}"
        )
    return [dataset]


def vocabulary_of(parts: list[StoredDataset]) -> Vocabulary:
    """The first's numbers stay, and the others' new names come after."""
    whole = functools.reduce(Vocabulary.extended, (part.vocabulary for part in parts))
    for part in parts:
        in_pixels = part.features.in_role("mask") and not part.features.having(Labelled)
        if in_pixels and not part.vocabulary.numbers.items() <= whole.numbers.items():
            raise UsageError(
                f"The masks of {part.target} number their classes unlike those of "
                f"{parts[0].target}. "
                "Convert both with one --labels and --colour-map."
            )
    return whole


def features_of(parts: list[StoredDataset]) -> Features:
    if not parts[0].metadata:
        return parts[0].features
    categories: dict[str, Vocabulary] = {}
    for key, own in (
        item for part in parts for item in part.features.having(CategoryFeature).items()
    ):
        categories[key] = categories.get(key, Vocabulary()).extended(own.vocabulary)
    classes, alike = vocabulary_of(parts).classes, []
    for part in parts:
        features = part.features.with_classes(classes)
        alike.append(same := StoredDataset(part.target, part.shards, part.metadata))
        same.features = Features(
            {
                key: f.replace(source=key, labels=categories[key].numbers)
                if key in categories
                else f
                for key, f in features.items()
            }
        )
    return joining.common_features(alike)

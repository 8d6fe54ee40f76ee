"""Several datasets as one source. Their labels are matched by name."""

import functools
import posixpath
from collections.abc import Mapping

from shardwright import storage
from shardwright.containers import format_by_name
from shardwright.dataset import joining, metadata
from shardwright.dataset.merged_features import merged_features
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import UsageError, some
from shardwright.features.category import CategoryFeature
from shardwright.features.collection import Features
from shardwright.features.mask import MaskFeature
from shardwright.features.protocols import Labelled
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.sources.files import is_annotation, is_junk, is_wanted
from shardwright.sources.table import Source
from shardwright.storage.base import FIRST_CHILDREN

_CLASSES_IN_A_MASK = 255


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


def vocabulary_of(parts: list[StoredDataset], rename: Mapping[str, str]) -> Vocabulary:
    """The first's numbers stay, and the others' new names come after."""
    whole = parts[0].vocabulary.renamed(rename)
    for part in parts[1:]:
        whole = whole.extended(part.vocabulary.renamed(rename).without(rename))
    return whole


def new_mask_classes(
    part: StoredDataset, whole: Vocabulary, rename: Mapping[str, str]
) -> dict[int, int]:
    """Returns the classes in a part's masks whose numbers change, each with its new one."""
    masks = [] if part.features.having(Labelled) else part.features.in_role("mask")
    own = part.vocabulary.numbers if masks else {}
    new = {n: whole.numbers[rename.get(name, name)] for name, n in own.items()}
    new = {old: number for old, number in new.items() if number != old}
    if new.get(0):
        raise UsageError(
            f"In {masks[0]!r}, {part.target} calls the class 0 {part.vocabulary.name(0)!r}, and "
            f"another dataset {whole.name(0)!r}. Give them the same name with --rename-label, or "
            "convert both with one --labels."
        )
    is_png = part.features.having(MaskFeature).keys() >= {*masks}
    if new and not (is_png and max(new.values()) < _CLASSES_IN_A_MASK):
        raise UsageError(
            f"The classes in {masks[0]!r} of {part.target} cannot be given the numbers of the "
            "other datasets. Convert all with one --labels and --colour-map."
        )
    return new


def features_of(parts: list[StoredDataset]) -> Features:
    if not parts[0].metadata:
        return parts[0].features
    classes = vocabulary_of(parts, {}).classes
    merged = merged_features({part.target: part.features.with_classes(classes) for part in parts})
    return merged.changed(CategoryFeature, lambda key, feature: feature.replace(source=key))

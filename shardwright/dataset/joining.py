"""Opens several datasets as one."""

import posixpath
from collections.abc import Sequence

from shardwright import storage
from shardwright.dataset import metadata
from shardwright.dataset.merged_features import refusal
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import DataError, UsageError, some
from shardwright.features.category import CategoryFeature
from shardwright.features.collection import Features
from shardwright.manifest.split_names import usual_order
from shardwright.manifest.vocabulary import Vocabulary


def opened(targets: Sequence[str], label_key: str | None) -> StoredDataset:
    if not targets:
        raise UsageError("Give at least one dataset.")
    parts = [
        _opened(one, label_key)
        for target in targets
        for one in matching_datasets(target) or [target]
    ]
    if len(parts) == 1:
        return parts[0]
    first, shards = parts[0], [shard for part in parts for shard in part.shards]
    shards.sort(key=lambda shard: usual_order(shard.split))
    whole = StoredDataset(" + ".join(part.target for part in parts), shards, first.metadata)
    whole.vocabulary = _agreed({part.target: part.vocabulary for part in parts})
    whole.features = _common_features(parts)
    return whole


def matching_datasets(target: str) -> list[str]:
    """A pattern may match whole datasets."""
    has_wildcard = not {*"*?["}.isdisjoint(target) and not storage.is_folder(target)
    found = storage.matching(f"{target}/{metadata.FILE_NAME}") if has_wildcard else []
    return [posixpath.dirname(path) for path in found]


def _opened(target: str, label_key: str | None) -> StoredDataset:
    dataset = StoredDataset.of(target, label_key)
    dataset.frugal = True
    if dataset.metadata or label_key:
        return dataset
    # Shards that were picked out of datasets keep those datasets' label names.
    paths, known = {shard.path for shard in dataset.shards}, {}
    for folder in sorted({posixpath.dirname(path) for path in paths}):
        try:
            own = metadata.load(folder)
        except DataError:
            return dataset
        known[folder] = own.labels
        paths -= {f"{folder}/{name}" for name in own.file_names()}
    if not paths:
        dataset.vocabulary = _agreed(known)
    return dataset


def _agreed(vocabularies: dict[str, Vocabulary]) -> Vocabulary:
    numbers: dict[str, int] = {}
    names: dict[int, str] = {}
    for target, own in vocabularies.items():
        clashes = [name for name, n in own.numbers.items() if numbers.setdefault(name, n) != n]
        clashes += [name for n, name in own.names.items() if names.setdefault(n, name) != name]
        if clashes:
            raise UsageError(
                f"{target} gives {some(map(repr, dict.fromkeys(clashes)), 3)} other numbers than "
                f"the datasets before it do. Convert it with --labels {next(iter(vocabularies))}"
            )
    return Vocabulary.of(numbers)


def _common_features(parts: list[StoredDataset]) -> Features:
    """Returns the features of the part that has most. Another may lack only the label."""
    fullest = max(parts, key=lambda part: len(part.features))
    for part in parts:
        if part.batch != fullest.batch:
            raise UsageError(
                f"{part.target} and {fullest.target} were made with different values of --batch."
            )
        for key in {**fullest.features, **part.features}:
            ours, theirs = part.features.get(key), fullest.features.get(key)
            if ours is None and theirs and theirs.role == "label":
                continue
            schemas = part.features.schemas.get(key, {}), fullest.features.schemas.get(key, {})
            has_other_numbers = isinstance(ours, CategoryFeature) and (
                ours.vocabulary != getattr(theirs, "vocabulary", None)
            )
            has_other_scale = getattr(ours, "scales", None) != getattr(theirs, "scales", None)
            if schemas[0] != schemas[1] or has_other_numbers or has_other_scale:
                raise refusal(part.target, schemas[0], fullest.target, schemas[1], key)
    features = Features(fullest.features)
    for key, feature in features.items():
        sizes = {getattr(part.features.get(key), "fixed_size", None) for part in parts}
        if len(sizes) > 1:
            features[key] = feature.replace(resize=None, found=None)
    if (key := fullest.features.bucketed) and not all(part.features.bucketed for part in parts):
        features[key] = features[key].replace(resize=None, found=None)
    return features

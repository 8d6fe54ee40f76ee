"""Holds a reader's options against the rows that it was given."""

import math

import numpy as np

from shardwright.dataset.selection import ShardSlice, samples_of
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import UsageError
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.readers.augmentation import Augmentation, Options

_LEAST_SIDE = 16


def changes_for(
    dataset: StoredDataset, chosen: list[ShardSlice], options: Options, *, one_form: bool
) -> Augmentation:
    """Returns the changes that the options ask for, or refuses them.

    With `one_form`, the label is in for all of these rows or for none.
    """
    features = dataset.features
    if one_form and (keys := features.in_role("label")):
        shards = [piece.shard for piece in chosen]
        labelled = {shard.labelled for shard in shards if shard.entry}
        for shard in {shard.split: shard for shard in shards if not shard.entry}.values():
            if record := next(shard.first_records(), None):
                labelled.add(shard.container.parse(record.payload).keys() >= {*keys})
        if len(labelled) > 1:
            raise UsageError(
                f"Only some splits have labels. Name one of: {', '.join(dataset.splits)}."
            )
        features = Features({k: f for k, f in features.items() if k not in keys or any(labelled)})
    others = frozenset[str]() if options == Options() else _other_arrays(dataset, chosen)
    return Augmentation(options, features, dataset.name_key, dataset.vocabulary.classes, others)


def _other_arrays(dataset: StoredDataset, chosen: list[ShardSlice]) -> frozenset[str]:
    """Returns the further arrays whose shape, in the first sample, is not that of its picture."""
    keys = dataset.features.in_role("picture")
    arrays = [key for key in keys[1:] if key not in dataset.features.having(ImageFeature)]
    samples = (fields for piece in chosen for fields in samples_of(dataset, piece))
    if not (fields := next(samples, None) if arrays else None):
        return frozenset(arrays)
    values = dataset.features.decode(fields)
    picture = np.shape(values[keys[0]])
    return frozenset(key for key in arrays if not _lies_over(np.shape(values[key]), picture))


def _lies_over(shape: tuple[int, ...], picture: tuple[int, ...]) -> bool:
    if len(shape) not in (2, 3) or len(picture) < 2:
        return False
    is_in_proportion = math.isclose(shape[0] * picture[1], shape[1] * picture[0], rel_tol=0.02)
    return shape[:2] == picture[:2] or (is_in_proportion and min(shape[:2]) >= _LEAST_SIDE)

"""Makes the recipe for a source of records, which bring their own features."""

from collections.abc import Mapping
from typing import Any

from shardwright.containers import DEFAULT_FORMAT
from shardwright.dataset import metadata
from shardwright.errors import UsageError
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.recipe import options
from shardwright.recipe.model import Labels, Recipe
from shardwright.recipe.option_table import flag
from shardwright.sources.records import merging
from shardwright.sources.table import Source

_FIXED_IN_RECORDS = (
    "recipe", "image", "label", "keep", "label_encoding", "multi_label", "stats", "mask",
    "colour_map", "no_label", "rle", "sha256", "tile", "window", "frames", "caption", "target",
)  # fmt: skip
_ARRANGING = ("seed", "shards", "records_per_shard", "batch", "split", "folds", "limit")
_FIXED_IN_ARRAYS = (*_FIXED_IN_RECORDS, "encoding")


def recipe_for(source: Source, features: Features, given: Mapping[str, Any]) -> Recipe:
    fixed = _FIXED_IN_RECORDS if features.having(ImageFeature) else _FIXED_IN_ARRAYS
    if refused := next((name for name in fixed if given.get(name)), None):
        raise UsageError(
            f"TFRecords keep their own keys, so {flag(refused)} cannot be used with them."
        )
    parts = [part.metadata for part in merging.parts_of(source)]
    has_label_map = all(part and part.recipe.labels.pbtxt for part in parts)
    return Recipe(features=features, labels=Labels(pbtxt=has_label_map))


def keep_shard_layout(
    source: Source, recipe: Recipe, given: Mapping[str, Any]
) -> tuple[Recipe, dict[str, list[int]]]:
    """Lets a dataset that only changes its format keep its order. Also returns the shard sizes."""
    if source.others or not metadata.is_dataset(source.location):
        return recipe, {}
    old = metadata.load(source.location)
    is_same = old.recipe.shards.format == options.format_name(given.get("format") or DEFAULT_FORMAT)
    if is_same or any(given.get(name) is not None for name in _ARRANGING):
        return recipe, {}
    sizes = {
        name: [shard.records for shard in split.shards if shard.records]
        for name, split in old.splits.items()
    }
    return recipe.replace(shards=recipe.shards.replace(shuffle=False)), sizes

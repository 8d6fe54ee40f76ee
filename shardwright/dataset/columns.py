"""A dataset's keys, as a format with columns is told them."""

from shardwright.containers import CONTAINERS
from shardwright.containers.base import Column
from shardwright.errors import UsageError
from shardwright.features.base import Feature, FieldSpec
from shardwright.features.category import CategoryFeature
from shardwright.features.collection import Features
from shardwright.features.protocols import Labelled
from shardwright.features.stored import StoredFeature
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.recipe.model import Recipe
from shardwright.runtime import limits


def columns_of(features: Features, vocabulary: Vocabulary) -> list[Column]:
    features = features.with_classes(vocabulary.classes)
    return [
        _column(
            key,
            spec,
            feature,
            feature.vocabulary if isinstance(feature, CategoryFeature) else vocabulary,
        )
        for own, feature in features.items()
        for key, spec in features.schemas[own].items()
    ]


def check(recipe: Recipe) -> None:
    """Refuses what the shards' format cannot hold."""
    shards, container = recipe.shards, CONTAINERS[recipe.shards.format]
    try:
        if not container.has_offsets and (shards.index or shards.compression != "none"):
            raise ValueError("an --index" if shards.index else "--compression")
        if container.has_columns and shards.batch:
            raise ValueError("a --batch of samples in one record")
        container.check(columns_of(recipe.features, Vocabulary()))
    except UsageError:
        raise
    except ValueError as error:
        raise UsageError(
            f"--format {shards.format} cannot hold {error}. Change that, or choose another format."
        ) from None


def class_names(vocabulary: Vocabulary) -> list[str]:
    """Returns the names in the order of their numbers from 0, or none if the numbers forbid it."""
    if min(vocabulary.names, default=0) < 0 or vocabulary.classes > limits.ONE_HOT_CLASSES:
        return []
    return [vocabulary.names.get(n, f"unused_{n}") for n in range(vocabulary.classes)]


def _column(key: str, spec: FieldSpec, feature: Feature, vocabulary: Vocabulary) -> Column:
    column = Column(
        key, spec.kind, spec.count == 1, "other", spec.encoding, spec.dtype, tuple(spec.shape)
    )
    is_class = spec.meaning in ("label", "category") or (
        isinstance(feature, Labelled) and key.endswith("/class/label")
    )
    if is_class and spec.kind == "int64":
        is_label = feature.role == "label"
        return column._replace(
            holds="label" if is_label else "other",
            names=class_names(vocabulary),
            is_optional=is_label,
        )
    if spec.meaning == "image":
        return column._replace(holds="image")
    if spec.meaning == "caption":
        return column._replace(holds="caption")
    if "mask" in spec.meaning:
        return column._replace(holds="mask", encoding="png")
    if spec.encoding:
        return column._replace(holds="array")
    return column if isinstance(feature, StoredFeature) else column._replace(holds="text")

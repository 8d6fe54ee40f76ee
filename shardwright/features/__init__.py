"""Feature types, by the `type` that a recipe gives."""

import functools
import operator
import types
from typing import Any

from shardwright.errors import UsageError
from shardwright.features.array import ArrayFeature
from shardwright.features.base import Feature
from shardwright.features.boxes import BoxesFeature
from shardwright.features.caption import CaptionFeature
from shardwright.features.category import CategoryFeature
from shardwright.features.column import ColumnFeature
from shardwright.features.column_list import ListFeature
from shardwright.features.frames import FrameFeature
from shardwright.features.image import ImageFeature
from shardwright.features.instances import InstancesFeature
from shardwright.features.label import LabelFeature
from shardwright.features.mask import MaskFeature
from shardwright.features.pair import PairFeature
from shardwright.features.stored import StoredFeature
from shardwright.features.target import TargetFeature
from shardwright.features.tiles import TileFeature

FEATURE_TYPES: list[type[Feature]] = [
    ImageFeature,
    LabelFeature,
    ColumnFeature,
    ArrayFeature,
    MaskFeature,
    BoxesFeature,
    StoredFeature,
    InstancesFeature,
    TargetFeature,
    CategoryFeature,
    ListFeature,
    TileFeature,
    FrameFeature,
    CaptionFeature,
    PairFeature,
]


def register(kind: type[Feature]) -> None:
    """Adds a type from outside the package. Call it wherever its datasets are written or read."""
    if tag_of(kind) in map(tag_of, FEATURE_TYPES):
        raise UsageError(f"There is a feature type named {tag_of(kind)!r} already.")
    FEATURE_TYPES.append(kind)


def tag_of(feature: Feature | type[Feature]) -> str:
    return str(feature.__struct_config__.tag)


def features_type() -> Any:
    """A table of features, as msgspec needs to be told it."""
    return types.GenericAlias(dict, (str, functools.reduce(operator.or_, FEATURE_TYPES)))

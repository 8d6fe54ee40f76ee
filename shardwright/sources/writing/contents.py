"""Sorts a dataset's features into the parts that a layout can or cannot hold."""

import enum
import functools

from shardwright.dataset.stored import StoredDataset
from shardwright.errors import DataError, some
from shardwright.features.base import Feature
from shardwright.features.boxes import ATTRIBUTES, BoxesFeature
from shardwright.features.caption import CaptionFeature
from shardwright.features.column import ColumnFeature
from shardwright.features.image import ImageFeature
from shardwright.features.instances import InstancesFeature
from shardwright.features.label import LabelFeature
from shardwright.features.mask import MaskFeature
from shardwright.features.protocols import Extracted
from shardwright.features.splitter import Splitter
from shardwright.features.stored import StoredFeature
from shardwright.manifest.columns import ID, PATH, columns_in
from shardwright.manifest.rows import BoxAttribute


class Part(enum.Enum):
    LABELS = "the images' labels"
    BOXES = "boxes"
    INSTANCE_MASKS = "the objects' masks"
    KEYPOINTS = "keypoints"
    CAPTIONS = "captions"
    CLASS_MASK = "class masks"
    OTHER_IMAGES = "further images"
    ARRAYS = "arrays"
    COLUMNS = "further columns"
    UNKNOWN = "values of a kind that it does not know"


class Contents:
    def __init__(self, dataset: StoredDataset) -> None:
        self.dataset, features = dataset, dataset.features
        self.files: dict[str, str] = {}
        """The key of each feature that becomes a file, by its column. The first is `image`."""
        for key, feature in features.pictures_first:
            if key in features.having(Extracted):
                is_mask = feature.role == "mask" and "mask" not in self.files
                column = "image" if not self.files else "mask" if is_mask else key
                self.files[f"other_{column}" if column in self.files else column] = key
        if not self.files:
            raise DataError(f"{dataset.target} holds no image or array. See `shardwright inspect`.")
        self.boxes = next(iter(features.having(BoxesFeature)), "")
        """The key of the boxes, if there are any."""
        instances = features.having(InstancesFeature).get(self.boxes)
        self.keypoints = (instances and instances.keypoints) or []
        self.flip_idx = (instances and instances.flip_idx) or []
        self.has_instance_masks = f"{self.boxes}/mask" in features.schema
        self.attributes: list[BoxAttribute] = [
            name for name in ATTRIBUTES if f"{self.boxes}/{name}" in features.schema
        ]
        self.has_several_labels = any(f.separator for f in features.having(LabelFeature).values())
        self.has_several_captions = any(f.several for f in features.having(CaptionFeature).values())
        self.is_split = bool(features.having(Splitter))
        """True if the samples are tiles or frames."""

    @functools.cached_property
    def path_key(self) -> str:
        """The key that holds the name which the image's file had, if there is one."""
        columns = self.dataset.features.having(ColumnFeature).items()
        own = (key for key, one in columns if one.source in (PATH, f"{{{PATH}|name}}"))
        has_foreign = isinstance(self.dataset.features.get("image/filename"), StoredFeature)
        return next(own, "image/filename" if has_foreign else "")

    @functools.cached_property
    def parts(self) -> dict[Part, list[str]]:
        """The keys of the features that make up each part of the dataset."""
        found: dict[Part, list[str]] = {}
        for key, feature in self.dataset.features.items():
            if part := self._part_of(key, feature):
                found.setdefault(part, []).append(key)
        if self.has_instance_masks:
            found[Part.INSTANCE_MASKS] = [f"{self.boxes}/mask"]
        if self.keypoints:
            found[Part.KEYPOINTS] = [f"{self.boxes}/keypoint"]
        return found

    def describe(self, part: Part) -> str:
        return f"{part.value} ({some(self.parts[part])})"

    def _part_of(self, key: str, feature: Feature) -> Part | None:
        """Returns None for what every layout has: the image, and the names that it goes by."""
        if key in self.files.values():
            if isinstance(feature, MaskFeature) and key == self.files.get("mask"):
                return Part.CLASS_MASK
            if not isinstance(feature, ImageFeature | MaskFeature) or _has_floats(feature):
                return Part.ARRAYS
            return None if key == self.files["image"] else Part.OTHER_IMAGES
        if key == self.boxes:
            return Part.BOXES
        if isinstance(feature, LabelFeature) or getattr(feature, "is_label", False):
            return Part.LABELS
        if isinstance(feature, CaptionFeature):
            return Part.CAPTIONS
        if self.boxes and key.startswith(f"{self.boxes}/"):  # Somebody else's records have these.
            is_known = key.removeprefix(f"{self.boxes}/") in (*ATTRIBUTES, "mask")
            return None if is_known else Part.UNKNOWN
        if key in (self.path_key, *(own for _, own in self.dataset.id_keys[:1])):
            return None
        if isinstance(feature, ColumnFeature) and columns_in(feature.source or ID) == [ID]:
            return None  # It is a constant, or repeats the id.
        has_files = any(spec.encoding for spec in feature.schema(key).values())
        return Part.UNKNOWN if has_files or feature.role == "boxes" else Part.COLUMNS


def _has_floats(feature: Feature) -> bool:
    return getattr(feature, "dtype", None) == "float32"

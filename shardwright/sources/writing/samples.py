"""A stored sample as the writers see it: files, labels, objects, captions and cells."""

import dataclasses
import functools
import posixpath
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardwright.containers.fields import Fields, as_text, values_of
from shardwright.dataset import selection
from shardwright.dataset.stored import StoredShard
from shardwright.errors import BadRecord, Reject
from shardwright.features import boxes
from shardwright.features.category import CategoryFeature
from shardwright.features.instances import mask_of
from shardwright.features.protocols import Extracted
from shardwright.features.splitter import Splitter
from shardwright.features.stored import StoredFeature
from shardwright.imaging import arrays, decode, video_names
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.imaging.geometry import Corners, Size
from shardwright.manifest.rows import ONE_CLASS, BoxAttribute
from shardwright.manifest.split_names import UNNAMED
from shardwright.runtime.dtypes import Array
from shardwright.sources.writing.contents import Contents, Part

_SUFFIXES = (*IMAGE_SUFFIXES, *arrays.SUFFIXES, *video_names.SUFFIXES)


class Instance(NamedTuple):
    """One object in an image. Its corners and keypoints are fractions of the image."""

    label: str
    number: int | None
    corners: Corners
    attributes: dict[BoxAttribute, Any]
    mask_file: bytes
    keypoints: list[tuple[float, float, int]]

    @property
    def is_crowd(self) -> bool:
        return bool(self.attributes.get("is_crowd"))

    def mask(self) -> Array:
        return mask_of(self.mask_file) > 0


@dataclasses.dataclass
class Sample:
    contents: Contents
    split: str
    fields: Fields
    number: int
    """Counts the extracted samples from 1."""

    @functools.cached_property
    def id(self) -> str:
        dataset = self.contents.dataset
        return dataset.with_place(self.row_id, self.fields) or f"{self.number:06d}"

    @property
    def row_id(self) -> str:
        return self.contents.dataset.id_of(self.fields) or ""

    @property
    def stem(self) -> str:
        """The name that its file had, without the suffix. It is a user's text, and not yet safe."""
        paths = values_of(self.fields, self.contents.path_key)
        path = (as_text(paths[0]) if paths else "") or self.row_id
        name = posixpath.basename(path.replace("\\", "/"))
        if name.lower().endswith(_SUFFIXES):
            name = name.rpartition(".")[0]
        return self.contents.dataset.with_place(name, self.fields) or f"{self.number:06d}"

    def file(self, column: str) -> tuple[str, bytes]:
        """Returns the suffix and the content of one of `contents.files`."""
        key = self.contents.files[column]
        return self.contents.dataset.features.having(Extracted)[key].extract(key, self.fields)

    @functools.cached_property
    def image(self) -> tuple[str, bytes]:
        return self.file("image")

    @functools.cached_property
    def size(self) -> Size:
        try:
            return decode.open_header(self.image[1]).size
        except Reject as reject:
            raise BadRecord(f"its image cannot be read: {reject.detail}") from reject

    @functools.cached_property
    def labels(self) -> list[str] | None:
        """The image's own labels, or None if it is unlabelled."""
        dataset, keys = self.contents.dataset, self.contents.parts.get(Part.LABELS, [])
        own = {key: self.fields[key] for key in keys if key in self.fields}
        is_labelled = any(
            isinstance(dataset.features[key], StoredFeature)
            or dataset.features.is_labelled(key, own)
            for key in own
        )
        return dataset.label_names(own) if is_labelled else None

    @property
    def captions(self) -> list[str]:
        return self.contents.dataset.features.captions(self.fields)

    @functools.cached_property
    def objects(self) -> list[Instance]:
        if not (key := self.contents.boxes):
            return []
        corners = boxes.corners_in(key, self.fields)

        def each(name: str, per_box: int = 1) -> list[Any]:
            values = values_of(self.fields, f"{key}/{name}")
            if values and len(values) != per_box * len(corners):
                raise BadRecord(f"{key}/{name} has {len(values)} values for {len(corners)} boxes")
            return values

        numbers, masks, count = each("class/label"), each("mask"), len(self.contents.keypoints)
        known = self.contents.dataset.vocabulary.names
        labels = boxes.class_names(numbers, each("class/text"), known)
        attributes = {name: each(name) for name in self.contents.attributes}
        lists = [each(f"keypoint/{name}", count) for name in ("x", "y", "visibility") if count]
        points = list(zip(*lists, strict=True))
        return [
            Instance(
                label=(labels[at] if labels else "")
                or (str(numbers[at]) if numbers else ONE_CLASS),
                number=numbers[at] if numbers else None,
                corners=box,
                attributes={name: _plain(own[at]) for name, own in attributes.items() if own},
                mask_file=masks[at] if masks else b"",
                keypoints=points[at * count : (at + 1) * count],
            )
            for at, box in enumerate(corners)
        ]

    @property
    def cells(self) -> dict[str, Any]:
        """Its further columns. Every sample has the same ones."""
        features, found = self.contents.dataset.features, dict[str, Any]()
        for key in self.contents.parts.get(Part.COLUMNS, ()):
            if isinstance(feature := features[key], CategoryFeature):
                found[key] = feature.cell(key, self.fields)
                continue
            if isinstance(feature, Splitter):
                found["source_id"] = self.row_id
            for name, spec in features.schemas[key].items():
                values = [*map(_plain, values_of(self.fields, name))]
                found[name] = values[0] if spec.count == 1 else values
        return found


def read(contents: Contents, split: selection.Choice) -> Iterator[Sample]:
    for number, (shard, fields) in enumerate(selection.samples(contents.dataset, split), 1):
        contents.dataset.features.check_schema(fields)
        yield Sample(contents, split_of(shard), fields, number)


def split_of(shard: StoredShard) -> str:
    """Files whose names tell no split are for training, as `convert` takes them."""
    return "train" if shard.split == UNNAMED and not shard.entry else shard.split


def in_pixels(fraction: float, side: int) -> float:
    """Returns the plainest number of pixels that would be stored as this very fraction."""
    (pixels,) = rounded([fraction * side], lambda value: [value / side], [fraction])
    return int(pixels) if pixels.is_integer() else pixels


def rounded(
    values: Sequence[float], read_back: Callable[..., Sequence[float]], stored: Sequence[float]
) -> Sequence[float]:
    """Rounds the values as far as `read_back` still turns them into the `stored` float32s."""
    for digits in (0, 1, 2, 3, 6, 9, 12):
        shorter = [round(value, digits) for value in values]
        if all(
            np.float32(one) == own for one, own in zip(read_back(*shorter), stored, strict=True)
        ):
            return shorter
    return values


def _plain(value: object) -> object:
    """Gives text for bytes, and 0.1 for the float32 that is nearest to it."""
    if isinstance(value, float):
        return float(str(np.float32(value)))
    return as_text(value) if isinstance(value, bytes) else value

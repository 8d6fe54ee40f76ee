"""Writes YOLO as Ultralytics reads it: `images/SPLIT/`, `labels/SPLIT/` and `data.yaml`."""

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from shardwright.errors import UsageError
from shardwright.imaging import tracing
from shardwright.notices import Notice
from shardwright.sources.annotations.yolo_config import CLASS_LISTS
from shardwright.sources.box_formats import to_corners
from shardwright.sources.writing.contents import Contents, Part
from shardwright.sources.writing.folder import Folder
from shardwright.sources.writing.samples import Instance, Sample, rounded
from shardwright.sources.writing.writer import Loss, Writer, about, lost_attributes

_SETTINGS = ("path", "names", "nc", "download", "task", "kpt_shape", "kpt_names", "flip_idx")
_PIXELS_OF_SLACK = 1.5
_CROWDS = "crowd region(s) are left out, since YOLO would learn each as one object"
_WITHOUT_MASK = "object(s) have no mask, and are written as a line across their box"
_OTHER_BOX = "box(es) do not fit their mask closely, and YOLO takes the box around the mask"


class YoloWriter(Writer):
    holds = (Part.BOXES, Part.INSTANCE_MASKS, Part.KEYPOINTS)
    needs = (Part.BOXES,)
    examines = True

    def __init__(self, contents: Contents, folder: Folder, splits: list[str]) -> None:
        super().__init__(contents, folder, splits)
        if taken := next((name for name in splits if name in _SETTINGS), None):
            raise UsageError(f"YOLO's data.yaml cannot have a split named {taken!r}. Rename it.")
        # A line is a pose or a polygon, and never both.
        self._has_polygons = contents.has_instance_masks and not contents.keypoints
        for split in self.splits.values():
            for name in CLASS_LISTS:  # No image's label file may be taken for one of these.
                folder.reserve(name, f"images/{split}")

    def left_out(self) -> list[Part]:
        loses_masks = self.contents.has_instance_masks and not self._has_polygons
        return [*super().left_out(), *([Part.INSTANCE_MASKS] if loses_masks else [])]

    def examine(self, sample: Sample) -> Iterator[Loss]:
        yield from super().examine(sample)
        yield from lost_attributes(sample, ["is_crowd"])
        for at, one in enumerate(sample.objects, 1):
            if one.is_crowd:
                yield Loss("crowd_left_out", _CROWDS, about(at, one))
            elif self._has_polygons and not (one.mask_file and (mask := one.mask()).any()):
                yield Loss("box_without_mask", _WITHOUT_MASK, about(at, one))
            elif self._has_polygons:
                xs, ys = (np.flatnonzero(mask.any(axis)) for axis in (0, 1))
                box = np.multiply(one.corners, mask.shape[::-1] * 2)
                if np.abs(box - (xs[0], ys[0], xs[-1] + 1, ys[-1] + 1)).max() > _PIXELS_OF_SLACK:
                    yield Loss("box_from_mask", _OTHER_BOX, about(at, one))

    def warnings(self) -> Iterator[Notice]:
        yield from self.unusual_splits("YOLO's trainers know")
        if "train" in self.splits and self.splits.keys().isdisjoint({"val", "validation"}):
            yield Notice(
                "no_validation_split",
                "Ultralytics needs a split named val, and there is none. Convert with a --split "
                "such as train=0.8,val=0.2 first.",
            )
        numbers = list(self.classes().values())
        if numbers and numbers[-1] - numbers[0] >= len(numbers):
            yield Notice(
                "labels_renumbered",
                "YOLO's classes count from 0 without gaps, so their numbers are not the dataset's. "
                "data.yaml has the new numbers, and labels.json the old ones.",
            )

    def add(self, sample: Sample) -> dict[str, bytes]:
        split, (suffix, content) = self.splits[sample.split], sample.image
        stem = self.folder.new_name(sample.stem, f"images/{split}")
        lines = (self._line(one) for one in sample.objects if not one.is_crowd)
        return {
            f"images/{split}/{stem}{suffix}": content,
            f"labels/{split}/{stem}.txt": "".join(lines).encode(),
        }

    def finish(self) -> None:
        import yaml

        contents = self.contents
        settings: dict[str, Any] = {name: f"images/{own}" for name, own in self.splits.items()}
        settings["names"] = dict(enumerate(self._indices))
        if self._has_polygons:
            settings["task"] = "segment"
        if contents.keypoints:
            settings["kpt_shape"] = [len(contents.keypoints), 3]
            settings["kpt_names"] = {at: [*contents.keypoints] for at in self._indices.values()}
        if contents.flip_idx:
            settings["flip_idx"] = contents.flip_idx
        self.write_labels()
        text = yaml.safe_dump(settings, sort_keys=False, allow_unicode=True)
        self.folder.write("data.yaml", [text.encode()])

    @functools.cached_property
    def _indices(self) -> dict[str, int]:
        return {name: at for at, name in enumerate(self.classes())}

    def _line(self, one: Instance) -> str:
        words = _polygon(one) if self._has_polygons else _box(one)
        for x, y, visibility in one.keypoints:
            words += [*_as_stored([x, y]), str(visibility)]
        return f"{self._indices[one.label]} {' '.join(words)}\n"


def _box(one: Instance) -> list[str]:
    x0, y0, x1, y1 = one.corners
    exact = [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0]
    values = rounded(exact, lambda *numbers: to_corners(numbers, "cxcywh"), one.corners)
    return [np.format_float_positional(value, trim="-") for value in values]


def _polygon(one: Instance) -> list[str]:
    if not (one.mask_file and (mask := one.mask()).any()):
        return _as_stored([*one.corners, *one.corners[:2]])
    fractions = tracing.polygon(mask) / mask.shape[::-1]
    return [f"{value:.7f}".rstrip("0").rstrip(".") for value in fractions.ravel().tolist()]


def _as_stored(values: Sequence[float]) -> list[str]:
    return [np.format_float_positional(np.float32(value), trim="-") for value in values]

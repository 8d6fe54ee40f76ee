"""Writes COCO: `images/SPLIT/`, and `instances_SPLIT.json` or `captions_SPLIT.json` for each."""

import functools
import itertools
from collections.abc import Iterator
from typing import Any

import msgspec

from shardwright.imaging import tracing
from shardwright.manifest.vocabulary import is_integer
from shardwright.sources.annotations.coco import OurInfo
from shardwright.sources.writing.contents import Contents, Part
from shardwright.sources.writing.folder import Folder
from shardwright.sources.writing.samples import Instance, Sample, in_pixels
from shardwright.sources.writing.writer import Loss, Writer

_EXACT_IN_JSON = range(2**53)


class CocoWriter(Writer):
    holds = (Part.BOXES, Part.INSTANCE_MASKS, Part.KEYPOINTS, Part.CAPTIONS)
    needs = (Part.BOXES, Part.CAPTIONS)
    examines = True

    def __init__(self, contents: Contents, folder: Folder, splits: list[str]) -> None:
        super().__init__(contents, folder, splits)
        self._annotation_ids = itertools.count(1)
        self._largest_id = 0

    def examine(self, sample: Sample) -> Iterator[Loss]:
        self._largest_id = max(self._largest_id, _as_number(sample.id) or 0)
        return super().examine(sample)

    def add(self, sample: Sample) -> dict[str, bytes]:
        split, (suffix, content) = self.splits[sample.split], sample.image
        name = self.folder.new_name(sample.stem, f"images/{split}") + suffix
        image_id, (width, height) = self._image_id(sample), sample.size
        image = {"id": image_id, "file_name": name, "width": width, "height": height}
        self._append(f"{split}/images", image | {"source_id": sample.id})
        for kind, entries in (
            ("instances", (self._object(sample, one) for one in sample.objects)),
            ("captions", ({"caption": text} for text in sample.captions)),
        ):
            for entry in entries:
                ids = {"id": next(self._annotation_ids), "image_id": image_id}
                self._append(f"{split}/{kind}", ids | entry)
        return {f"images/{split}/{name}": content}

    def finish(self) -> None:
        contents = self.contents
        points = {"keypoints": contents.keypoints, "skeleton": []} if contents.keypoints else {}
        categories = [{"id": n, "name": name, **points} for name, n in self._classes.items()]
        for name in self.splits:
            if Part.BOXES in contents.parts:
                self._write(
                    name, "instances", b',\n"categories":' + msgspec.json.encode(categories)
                )
            if Part.CAPTIONS in contents.parts:
                self._write(name, "captions", b"")

    def _write(self, name: str, kind: str, after_annotations: bytes) -> None:
        split, contents = self.splits[name], self.contents
        info = OurInfo(name, f"images/{split}", contents.attributes, contents.flip_idx)
        self.folder.write(
            f"annotations/{kind}_{split}.json",
            [
                b'{"info":{"shardwright":%s},\n"licenses":[],\n"images":['
                % msgspec.json.encode(info),
                self.folder.spool(f"{split}/images"),
                b'],\n"annotations":[',
                self.folder.spool(f"{split}/{kind}"),
                b"]%s}\n" % after_annotations,
            ],
        )

    @functools.cached_property
    def _classes(self) -> dict[str, int]:
        return self.classes()

    def _image_id(self, sample: Sample) -> int:
        """Keeps an id that is a number, so that results can be scored against the source's file."""
        number = _as_number(sample.id)
        if number is not None and self.folder.reserve(sample.id, f"ids/{sample.split}"):
            return number
        return self._largest_id + sample.number

    def _object(self, sample: Sample, one: Instance) -> dict[str, Any]:
        width, height = sample.size
        x0, y0, x1, y1 = map(in_pixels, one.corners, sample.size * 2)
        box = [x0, y0, round(x1 - x0, 12), round(y1 - y0, 12)]
        entry: dict[str, Any] = {"category_id": self._classes[one.label], "bbox": box}
        entry |= {
            "area": round(box[2] * box[3], 4),
            "iscrowd": int(one.is_crowd),
            "segmentation": [],
        }
        if one.mask_file:
            counts = tracing.coco_counts(mask := one.mask())
            entry["segmentation"] = {"size": mask.shape, "counts": counts}
            entry["area"] = int(mask.sum()) or entry["area"]
        entry["area"] = one.attributes.get("area") or entry["area"]
        if one.keypoints:
            points = [(in_pixels(x, width), in_pixels(y, height), v) for x, y, v in one.keypoints]
            entry["keypoints"] = [value for point in points for value in point]
            entry["num_keypoints"] = sum(visibility > 0 for _, _, visibility in points)
        others = {k: v for k, v in one.attributes.items() if k not in ("area", "is_crowd")}
        return entry | ({"attributes": others} if others else {})

    def _append(self, key: str, entry: dict[str, Any]) -> None:
        spool = self.folder.spool(key)
        spool.write((b",\n" if spool.tell() else b"\n") + msgspec.json.encode(entry))


def _as_number(image_id: str) -> int | None:
    return int(image_id) if is_integer(image_id) and int(image_id) in _EXACT_IN_JSON else None

"""Writes Pascal VOC: `JPEGImages/`, `Annotations/` or `SegmentationClass/`, and `ImageSets/`."""

import re
from collections.abc import Iterator
from xml.etree import ElementTree

from shardwright.errors import UsageError
from shardwright.features.image import ImageFeature
from shardwright.manifest.rows import CORNERS
from shardwright.notices import Notice
from shardwright.sources.writing.contents import Part
from shardwright.sources.writing.samples import Instance, Sample, in_pixels
from shardwright.sources.writing.writer import Loss, Writer, about, lost_attributes

_TASKS = {Part.BOXES: "Main", Part.CLASS_MASK: "Segmentation"}
_NOT_IN_XML = re.compile("[\x00-\x08\x0b-\x1f\ufffe\uffff]")
_CROWDS = "crowd region(s) are marked as difficult, which is VOC's way to have a box ignored"


class VocWriter(Writer):
    holds = needs = tuple(_TASKS)
    examines = True

    def examine(self, sample: Sample) -> Iterator[Loss]:
        yield from super().examine(sample)
        yield from lost_attributes(
            sample, ["is_crowd", "difficult", "truncated", "view", "occluded"]
        )
        for at, one in enumerate(sample.objects, 1):
            if _NOT_IN_XML.search(one.label + one.attributes.get("view", "")):
                raise UsageError(
                    f"In {sample.id}, {about(at, one)!a} has a control character, which XML cannot "
                    "hold. Convert with --rename-label, or choose --layout coco."
                )
            if one.is_crowd:
                yield Loss("crowd_as_difficult", _CROWDS, about(at, one))

    def warnings(self) -> Iterator[Notice]:
        yield from self.unusual_splits("VOC's readers know")
        if self._image.encoding != "jpeg":
            yield Notice(
                "images_not_jpeg",
                "The images are not JPEGs, and some of VOC's readers look only for .jpg files. "
                "Convert with --encoding jpeg for those.",
            )

    def add(self, sample: Sample) -> dict[str, bytes]:
        # Some readers cut the lines of a list at their spaces.
        stem = self.folder.new_name(sample.stem.replace(" ", "_"), "JPEGImages")
        self.folder.spool(sample.split).write(f"{stem}\n".encode())
        suffix, content = sample.image
        files = {f"JPEGImages/{stem}{suffix}": content}
        if Part.BOXES in self.contents.parts:
            files[f"Annotations/{stem}.xml"] = _xml(sample, stem + suffix, self._image.channels)
        if Part.CLASS_MASK in self.contents.parts:
            files[f"SegmentationClass/{stem}.png"] = sample.file("mask")[1]
        return files

    def finish(self) -> None:
        self.write_labels()
        for task in (task for part, task in _TASKS.items() if part in self.contents.parts):
            for name, own in self.splits.items():
                self.folder.write(f"ImageSets/{task}/{own}.txt", [self.folder.spool(name)])

    @property
    def _image(self) -> ImageFeature:
        return self.contents.dataset.features.having(ImageFeature)[self.contents.files["image"]]


def _xml(sample: Sample, file_name: str, channels: int) -> bytes:
    root = ElementTree.Element("annotation")
    _add(root, folder="JPEGImages", filename=file_name)
    width, height = sample.size
    _add(ElementTree.SubElement(root, "size"), width=width, height=height, depth=channels)
    _add(root, segmented=int(Part.CLASS_MASK in sample.contents.parts))
    for one in sample.objects:
        _add_object(ElementTree.SubElement(root, "object"), sample, one)
    ElementTree.indent(root)
    data: bytes = ElementTree.tostring(root, "utf-8")
    return data + b"\n"


def _add_object(node: ElementTree.Element, sample: Sample, one: Instance) -> None:
    attributes = one.attributes
    _add(
        node,
        name=one.label,
        pose=attributes.get("view") or "Unspecified",
        truncated=attributes.get("truncated", 0),
        difficult=int(attributes.get("difficult", 0) or one.is_crowd),
    )
    if "occluded" in attributes:
        _add(node, occluded=attributes["occluded"])
    corners = map(in_pixels, one.corners, sample.size * 2)
    _add(ElementTree.SubElement(node, "bndbox"), **dict(zip(CORNERS, corners, strict=True)))


def _add(parent: ElementTree.Element, **texts: object) -> None:
    for tag, text in texts.items():
        ElementTree.SubElement(parent, tag).text = str(text)

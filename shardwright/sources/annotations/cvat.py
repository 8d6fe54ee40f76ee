"""CVAT for images 1.1: one XML file for a task or a project, or one for each split."""

import posixpath
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from shardwright.errors import Reject, UsageError
from shardwright.manifest.columns import label_name
from shardwright.manifest.rows import Annotation, Box, Outline, Row
from shardwright.recipe.model import Recipe
from shardwright.sources.annotations import export
from shardwright.sources.table import Source, Table
from shardwright.sources.tables import typed_tables


def _claims(name: str, head: bytes) -> bool:
    return name.lower().endswith(".xml") and bool(re.search(rb"<annotations[\s>]", head[:300]))


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    found = export.ExportFolder(source, recipe, "CVAT")
    files, roots = found.by_split(found.claimed(".xml", _claims)), {}
    for name in files.values():
        with typed_tables.reading(path := f"{found.folder}/{name}", "CVAT's XML"):
            roots[name] = ElementTree.fromstring(found.read(name).lstrip())
        if roots[name].find("track") is not None:
            raise UsageError(f"{path} holds video tracks. ExportFolder it as CVAT for images.")
    listed = (node for root in roots.values() for node in root.iterfind("meta/*/labels/label/name"))
    names = dict.fromkeys(label_name((node.text or "").strip()) for node in listed)

    def rows() -> Iterator[Row]:
        for split, name in files.items():
            for number, image in enumerate(roots[name].iterfind("image"), 1):
                yield _row(found, name, number, image, split)

    subsets = (_subset(image) for root in roots.values() for image in root.iterfind("image"))
    named = any(subset != "default" for subset in subsets if subset)
    splits_from = "CVAT's subsets" if named else export.FILES if any(files) else ""
    return found.table(
        rows(), splits_from, export.numbered(dict(enumerate(names)), recipe, found.folder)
    )


def _subset(image: ElementTree.Element) -> str:
    return image.get("subset", "")


def _row(
    found: export.ExportFolder, file: str, number: int, image: ElementTree.Element, split: str
) -> Row:
    row = Row(f"{file}:{number}", {"image": "", "split": _subset(image) or split})
    here = posixpath.dirname(file)
    folders = [posixpath.join(here, "images", _subset(image)), posixpath.join(here, "images"), here]
    try:
        row.cells["image"] = found.image_named(image.attrib["name"], folders)
        width, height = (int(image.get(side, "0")) for side in ("width", "height"))
        boxes = (_box(found, shape, at) for at, shape in enumerate(image, 1))
        size = (width, height) if width and height else None
        row.annotation = Annotation(list(filter(None, boxes)), size)
    except (KeyError, ValueError, OverflowError) as error:
        row.problem = Reject("bad_annotation", f"An attribute is missing or wrong ({error}).")
    except Reject as reject:
        row.problem = reject
    return row


def _box(found: export.ExportFolder, shape: ElementTree.Element, number: int) -> Box | None:
    held, place, outlines = shape.attrib, f"shape {number}", list[Outline]()
    if float(held.get("rotation", "0")) % 180:
        raise Reject("bad_box", f"{place} is rotated, and oriented boxes are not supported.")
    if shape.tag == "box":
        points = [[float(held[x]), float(held[y])] for x, y in (("xtl", "ytl"), ("xbr", "ybr"))]
    elif shape.tag == "polygon":
        points = [[*map(float, point.split(","))] for point in held["points"].split(";")]
        outlines.append(Outline.of_polygon(points))
    elif shape.tag == "mask":
        x, y, width, height = (int(float(held[key])) for key in ("left", "top", "width", "height"))
        points = [[x, y], [x + width, y + height]]
        outlines.append(Outline("cvat", held["rle"].encode(), (x, y, width, height)))
    else:
        found.note("shapes_unused", f"shape(s) of the kind {shape.tag[:40]!a} were not used")
        return None
    if not held["label"].strip():
        found.note("shapes_without_label", "shape(s) have no label, and were not used")
        return None
    if shape.find("attribute") is not None:
        found.note("fields_unused", "shape(s) have attributes, which were not used")
    return found.shaped(export.box_around(points, held["label"], place), outlines)


LAYOUT = export.layout(_read, _claims)

"""CVAT for images 1.1: one XML file for a task or a project, or one for each split."""

import posixpath
import re
from collections.abc import Iterator
from xml.etree import ElementTree

from shardwright.errors import Reject, UsageError
from shardwright.manifest.columns import label_name
from shardwright.manifest.rows import Annotation, Box, Row
from shardwright.recipe.model import Recipe
from shardwright.sources import export, typed_tables
from shardwright.sources.table import Source, Table


def _claims(name: str, head: bytes) -> bool:
    return name.lower().endswith(".xml") and bool(re.search(rb"<annotations[\s>]", head[:300]))


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    found = export.Export(source.location, "CVAT")
    files, roots = found.by_split(found.claimed(".xml", _claims)), {}
    for name in files.values():
        with typed_tables.reading(path := f"{found.folder}/{name}", "CVAT's XML"):
            roots[name] = ElementTree.fromstring(found.read(name).lstrip())
        if roots[name].find("track") is not None:
            raise UsageError(f"{path} holds video tracks. Export it as CVAT for images.")
    listed = (node for root in roots.values() for node in root.iterfind("meta/*/labels/label/name"))
    names = dict.fromkeys(label_name((node.text or "").strip()) for node in listed)

    def rows() -> Iterator[Row]:
        for split, name in files.items():
            for number, image in enumerate(roots[name].iterfind("image"), 1):
                yield _row(found, name, number, image, split)

    subsets = (_subset(image) for root in roots.values() for image in root.iterfind("image"))
    has_splits = any(files) or any(subset != "default" for subset in subsets if subset)
    return found.table(
        rows(), has_splits, export.numbered(dict(enumerate(names)), recipe, found.folder)
    )


def _subset(image: ElementTree.Element) -> str:
    return image.get("subset", "")


def _row(
    found: export.Export, file: str, number: int, image: ElementTree.Element, split: str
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
    except (KeyError, ValueError) as error:
        row.problem = Reject("bad_annotation", f"An attribute is missing or wrong ({error}).")
    except Reject as reject:
        row.problem = reject
    return row


def _box(found: export.Export, shape: ElementTree.Element, number: int) -> Box | None:
    held, place = shape.attrib, f"shape {number}"
    if shape.tag == "box":
        if float(held.get("rotation", "0")) % 180:
            raise Reject("bad_box", f"{place} is rotated, and oriented boxes are not supported.")
        points = [[held["xtl"], held["ytl"]], [held["xbr"], held["ybr"]]]
    elif shape.tag == "polygon":
        found.note("polygon(s) were stored as their boxes")
        points = [point.split(",") for point in held["points"].split(";")]
    else:
        found.note(f"shape(s) of the kind {shape.tag[:40]!a} were not used")
        return None
    if shape.find("attribute") is not None:
        found.note("shape(s) have attributes, which were not used")
    return export.box_around(([*map(float, point)] for point in points), held["label"], place)


LAYOUT = export.layout(_read, _claims)

"""CVAT's XML for images or for video: one file for a task or a project, or one for each split."""

import collections
import posixpath
import re
from collections.abc import Iterator
from xml.etree.ElementTree import Element, SubElement

from shardwright.errors import Reject
from shardwright.manifest.columns import label_name
from shardwright.manifest.rows import Annotation, Box, BoxAttribute, Outline, Row
from shardwright.recipe.model import Recipe
from shardwright.sources.annotations import export
from shardwright.sources.files import is_wanted, stem_of
from shardwright.sources.table import Layout, Reading, Source, Table, cell_text
from shardwright.sources.tables import typed_tables

_ATTRIBUTES: dict[BoxAttribute, str] = {"occluded": "occluded", "group": "group_id"}
_FRAME = re.compile(r"frame_(\d+)")
_SHAPE = re.compile(rb"<(tag|box|polygon|mask|track) ")
Points = list[list[float]]


def _claims(name: str, head: bytes) -> bool:
    return name.lower().endswith(".xml") and bool(re.search(rb"<annotations[\s>]", head[:300]))


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    found = export.ExportFolder(source, recipe, "CVAT", "cvat")
    files, roots = found.by_split(found.claimed(".xml", _claims)), {}
    for name in files:
        with typed_tables.reading(f"{found.folder}/{name}", "CVAT's XML"):
            roots[name] = export.xml_root(found.read_bytes(name), source.text_encoding)
            _add_frames(found, name, roots[name])
    listed = (node for root in roots.values() for node in root.iterfind("meta/*/labels/label/name"))
    names = dict.fromkeys(label_name((node.text or "").strip()) for node in listed)
    images = [image for root in roots.values() for image in root.iterfind("image")]

    def rows() -> Iterator[Row]:
        for name, split in files.items():
            for number, image in enumerate(roots[name].iterfind("image"), 1):
                yield _row(found, name, number, image, split)

    named = any(subset != "default" for subset in map(_subset, images) if subset)
    splits_from = "CVAT's subsets" if named else export.FILES if any(files.values()) else ""
    attributes = [
        name
        for name, key in _ATTRIBUTES.items()
        if any(shape.get(key, "0") != "0" for image in images for shape in image)
    ]
    kinds = {shape.tag for image in images for shape in image}
    vocabulary = export.numbered(dict(enumerate(names)), recipe)
    table = found.table(rows(), splits_from, vocabulary, None if kinds == {"tag"} else attributes)
    if "tag" in kinds:
        table.columns, table.spare = [*table.columns, "label"], ["label"]
    return table


def _explains(source: Source, _recipe: Recipe) -> Reading | None:
    if not (files := export.claimed_in(source, _claims)):
        return None
    kinds = {kind for name in files for kind in _SHAPE.findall(source.heads[name])}
    return Reading(files, "labels") if kinds == {b"tag"} else Reading(files, "boxes", "detection")


def _add_frames(found: export.ExportFolder, file: str, root: Element) -> None:
    """Gives the export of a video an `image` for each frame, with the shapes of all its tracks.

    CVAT writes a track's shape for every frame, so none need be interpolated.
    """
    if root.find("track") is None:
        return
    frames = collections.defaultdict[tuple[str, int], list[Element]](list)
    for track in root.iterfind("track"):
        for shape in (shape for shape in track if shape.get("outside", "0") == "0"):
            inherited = {key: track.get(key, "") for key in ("label", "group_id") if track.get(key)}
            shape.attrib = inherited | shape.attrib
            frames[_subset(track), int(shape.attrib["frame"])].append(shape)
    here = posixpath.join(posixpath.dirname(file), "")
    for name in found.images if not any(subset for subset, _ in frames) else ():
        if name.startswith(here) and (frame := _FRAME.fullmatch(stem_of(name))):
            frames.setdefault(("", int(frame[1])), [])
    size = {
        side: root.findtext(f"meta//original_size/{side}") or "0" for side in ("width", "height")
    }
    for (subset, number), shapes in sorted(frames.items()):
        SubElement(root, "image", size, name=f"frame_{number:06d}", subset=subset).extend(shapes)


def _subset(image: Element) -> str:
    return image.get("subset", "")


def _row(found: export.ExportFolder, file: str, number: int, image: Element, split: str) -> Row:
    row = Row(f"{file}:{number}", {"image": "", "split": _subset(image) or split})
    tags = [tag.get("label", "") for tag in image.iterfind("tag")]
    row.cells["label"] = cell_text(tags) if len(tags) > 1 else "".join(tags)
    here = posixpath.dirname(file)
    folders = [posixpath.join(here, "images", _subset(image)), posixpath.join(here, "images"), here]
    try:
        name, near = image.attrib["name"], posixpath.join(here, _subset(image))
        if not is_wanted(name):  # The frames of a video are named without their suffix.
            alike = found.by_stem.of(posixpath.basename(name), near)
            name += posixpath.splitext(alike[0])[1] if alike else ""
        row.cells["image"] = found.image_named(
            name, folders, posixpath.join(near, posixpath.basename(file))
        )
        width, height = (int(image.get(side, "0")) for side in ("width", "height"))
        row.annotation = Annotation(
            _boxes(found, image), (width, height) if width and height else None
        )
    except (KeyError, ValueError, OverflowError) as error:
        row.problem = Reject("bad_annotation", f"An attribute is missing or wrong ({error}).")
    except Reject as reject:
        row.problem = reject
    return row


def _boxes(found: export.ExportFolder, image: Element) -> list[Box]:
    """Shapes of one label and group are one object."""
    objects = collections.defaultdict[tuple[str, str], list[Element]](list)
    for number, shape in enumerate(image, 1):
        group = shape.get("group_id", "0")
        place = f"shape {number}" if group == "0" else f"group {group}"
        if float(shape.get("rotation", "0")) % 180:
            raise Reject("bad_box", f"{place} is rotated, and oriented boxes are not supported.")
        if shape.tag == "tag":
            continue
        if shape.tag not in ("box", "polygon", "mask"):
            found.note("shapes_unused", f"shape(s) of the kind {shape.tag[:40]!a} were not used")
        elif not shape.attrib["label"].strip():
            found.note("shapes_without_label", "shape(s) have no label, and were not used")
        else:
            objects[shape.attrib["label"], place].append(shape)
            if shape.find("attribute") is not None:
                found.note("fields_unused", "shape(s) have attributes, which were not used")
    boxes = []
    for key, shapes in objects.items():
        parts = list(map(_geometry, shapes))
        box = export.box_around((point for points, _ in parts for point in points), *key)
        for name, own in _ATTRIBUTES.items():
            box.attributes[name] = max(int(shape.get(own, "0")) for shape in shapes)
        boxes.append(found.shaped(box, [outline for _, outline in parts if outline]))
    return boxes


def _geometry(shape: Element) -> tuple[Points, Outline | None]:
    held = shape.attrib
    if shape.tag == "box":
        return [[float(held[x]), float(held[y])] for x, y in (("xtl", "ytl"), ("xbr", "ybr"))], None
    if shape.tag == "polygon":
        points = [[*map(float, point.split(","))] for point in held["points"].split(";")]
        return points, Outline.of_polygon(points)
    x, y, width, height = (int(float(held[key])) for key in ("left", "top", "width", "height"))
    outline = Outline("cvat", held["rle"].encode(), (x, y, width, height))
    return [[x, y], [x + width, y + height]], outline


LAYOUT = Layout(None, _read, explains=_explains, claims=_claims)

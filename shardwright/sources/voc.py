"""Pascal VOC's layout: XML annotations or class masks beside a folder of images."""

import posixpath
import re
from collections.abc import Callable, Iterator
from xml.etree import ElementTree

from shardwright import storage
from shardwright.errors import Reject, UsageError
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.columns import Cells, label_name
from shardwright.manifest.rows import CORNERS, Annotation, Box, BoxAttribute, Row
from shardwright.manifest.split_names import split_of_folder
from shardwright.recipe.model import Recipe
from shardwright.runtime import parallel
from shardwright.sources import delimited, export, folders
from shardwright.sources.table import Layout, Source, Table, folder_of

_UNLISTED = "unassigned"
_ATTRIBUTES = ("difficult", "truncated", "view")


def _boxes(source: Source, _recipe: Recipe, _scratch: str | None) -> Table:
    folder = source.location
    held = _subfolder(folder, "annotations") or folder
    root = folder
    if held == folder and not folders.files_in(folder, IMAGE_SUFFIXES):
        root = folder_of(folder)  # The source is the Annotations folder itself.
    names = folders.files_in(held, (".xml",))
    if not names:
        return _boxes_in_folders(folder)
    images_in, images = _images(root)
    known = set(images.values())
    splits, add_split = _splits(root, "Main")

    def row(name: str) -> Row:
        stem = _stem(name)
        cells: Cells = add_split({"id": stem, "image": images.get(stem, f"{stem}.jpg")})
        try:
            stated, annotation = _parse(storage.read(f"{held}/{name}"))
        except Reject as reject:
            return Row(name, cells, reject)
        # Files get renamed while the XML keeps the old name, so the XML's own name comes first.
        if stem not in images and stated:
            cells["image"] = stated if stated in known else images.get(_stem(stated), stated)
        return Row(name, cells, annotation=annotation)

    rows = (parallel.fetch if storage.at(folder).slow else map)(row, names)
    table = Table(["id", "image", *splits], rows, images_in, box_attributes=_ATTRIBUTES)
    if (bare := len(images) - len(names)) > 0:
        table.warnings.append(f"Skipped {bare:,} image(s) that have no XML file.")
    if masks := _subfolder(root, "segmentationclass"):
        table.warnings.append(f"{masks} was not used. --recipe segmentation reads it.")
    return table


def _boxes_in_folders(folder: str) -> Table:
    found = export.Export(folder, "Pascal VOC")
    names = [name for name in found.names if name.lower().endswith(".xml")]
    if not names:
        raise UsageError(
            f"{folder} holds no Pascal VOC XML, nor boxes in another layout that is known. "
            "For a table of boxes, give the file itself."
        )

    def row(name: str) -> Row:
        cells = {"image": "", "split": split_of_folder(name)}
        try:
            stated, annotation = _parse(data := found.read(name))
            if not _claims(name, data):
                raise Reject("bad_annotation", "It is not Pascal VOC's XML. Move it away.")
            cells["image"] = found.image_beside(name, stated)
        except Reject as reject:
            return Row(name, cells, reject)
        return Row(name, cells, annotation=annotation)

    return found.table(found.each(row, names), any(map(split_of_folder, names)), None, _ATTRIBUTES)


def _claims(name: str, head: bytes) -> bool:
    return name.lower().endswith(".xml") and bool(re.search(rb"<annotation[\s>]", head[:1000]))


def _masks(source: Source, _recipe: Recipe, _scratch: str | None) -> Table:
    folder = source.location
    held = _subfolder(folder, "segmentationclass", "masks")
    if not held:
        raise UsageError(
            f"{folder} has no SegmentationClass/ or masks/ folder. "
            "Give VOC's layout, or a manifest with image and mask columns."
        )
    images_in, images = _images(folder)
    splits, add_split = _splits(folder, "Segmentation")
    names = folders.files_in(held, IMAGE_SUFFIXES)

    def rows() -> Iterator[Row]:
        for number, name in enumerate(names, 1):
            stem = _stem(name)
            image = f"{images_in}/{images.get(stem, stem + '.jpg')}"
            paths = {"image": image[len(folder) + 1 :], "mask": f"{held}/{name}"[len(folder) + 1 :]}
            yield Row(str(number), add_split({"id": stem, **paths}))

    table = Table(["id", "image", "mask", *splits], rows(), folder)
    if bare := len(images.keys() - set(map(_stem, names))):
        table.warnings.append(f"Skipped {bare:,} image(s) that have no mask.")
    return table


def _stem(name: str) -> str:
    return posixpath.splitext(name)[0]


def _subfolder(folder: str, *names: str) -> str | None:
    found = {name.lower(): name for name in folders.subfolders(folder)}
    return next((f"{folder}/{found[name]}" for name in names if name in found), None)


def _images(root: str) -> tuple[str, dict[str, str]]:
    folder = _subfolder(root, "jpegimages", "images") or root
    return folder, {_stem(name): name for name in folders.files_in(folder, IMAGE_SUFFIXES)}


def _splits(root: str, task: str) -> tuple[list[str], Callable[[Cells], Cells]]:
    """The split column, if ImageSets/ has lists, and a function that fills it in."""
    listed: dict[str, str] = {}
    lists = {"trainval": "train", "train": "train", "val": "val", "test": "test"}
    for name, split in lists.items():
        if storage.exists(path := f"{root}/ImageSets/{task}/{name}.txt"):
            listed |= {line.strip(): split for line in delimited.text_lines(path, "utf-8-sig")}
    if not listed:  # VoTT writes only a list for each class and split, of "a.jpg -1".
        for name in folders.files_in(f"{root}/ImageSets/{task}", (".txt",)):
            if split := lists.get(_stem(name).rpartition("_")[2], ""):
                lines = delimited.text_lines(f"{root}/ImageSets/{task}/{name}", "utf-8-sig")
                images = (re.sub(r"\s+-?[01]$", "", line.strip()) for line in lines)
                for image in images:
                    stem = _stem(image) if image.lower().endswith(IMAGE_SUFFIXES) else image
                    listed[stem] = split if split != "train" else listed.get(stem, split)

    def with_split(cells: Cells) -> Cells:
        return cells | {"split": listed.get(cells["id"], _UNLISTED)}

    return ["split"] if listed else [], with_split


def _parse(data: bytes) -> tuple[str, Annotation]:
    try:
        root = ElementTree.fromstring(data.lstrip())
        width, height = (
            round(float(_text(root, f"size/{side}") or 0)) for side in ("width", "height")
        )
        found = [_box(number, node) for number, node in enumerate(root.iterfind("object"), 1)]
    except (ElementTree.ParseError, ValueError, LookupError, OverflowError) as error:
        raise Reject("bad_annotation", f"The XML cannot be read ({error}). Correct it.") from error
    return _text(root, "filename"), Annotation(found, (width, height) if width and height else None)


def _box(number: int, node: ElementTree.Element) -> Box:
    x0, y0, x1, y1 = (float(_text(node, f"bndbox/{corner}")) for corner in CORNERS)
    if not (name := label_name(_text(node, "name"))):
        raise Reject("missing_label", f"Object {number} has no name. Give it one.")
    attributes: dict[BoxAttribute, object] = {
        "difficult": int(_text(node, "difficult").lower() in ("1", "true")),
        "truncated": int(_text(node, "truncated").lower() in ("1", "true")),
        "view": _text(node, "pose") or "Unspecified",
    }
    return Box((x0, y0, x1, y1), name, f"object {number}", attributes)


def _text(node: ElementTree.Element, path: str) -> str:
    return (node.findtext(path) or "").strip()


def _wants_masks(source: Source, recipe: Recipe) -> bool:
    drawn_on = (f for f in recipe.features.values() if f.role == "mask" and f.needs_geometry)
    return source.is_folder and any(drawn_on)


BOXES = export.layout(_boxes, _claims)
MASKS = Layout(_wants_masks, _masks)

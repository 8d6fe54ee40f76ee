"""Pascal VOC's layout: an XML file for each image."""

import re
from collections.abc import Collection, Iterator
from xml.etree import ElementTree

from shardwright import storage
from shardwright.errors import Reject, UsageError, some
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.columns import label_name
from shardwright.manifest.rows import CORNERS, Annotation, Box, BoxAttribute, Row
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.runtime import parallel
from shardwright.sources import files
from shardwright.sources.annotations import export, voc_folders
from shardwright.sources.files import stem_of
from shardwright.sources.folders import mask_names, split_lists
from shardwright.sources.table import Source, Table

_FIELDS = {"name", "bndbox", "pose", "difficult", "truncated"}
_ATTRIBUTES = ("difficult", "truncated", "view")


def _boxes(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    folder = root = source.folder
    held = voc_folders.subfolder(folder, "annotations") or folder
    if held == folder and not files.files_in(folder, IMAGE_SUFFIXES):
        root = files.folder_of(folder)  # The source is the Annotations folder itself.
    names, start = files.files_in(held, (".xml",)), len(folder) + 1
    homes = {files.folder_of(f"{folder}/{name}") for name in export.claimed_in(source, _claims)}
    images_in, images = voc_folders.images(root)
    are_elsewhere = _has_images_elsewhere(source, {*map(stem_of, names)} - images.keys(), images)
    if not names or homes - {held} or recipe.source.annotations or are_elsewhere:
        return _boxes_in_folders(source, recipe)
    splits, passed_over = voc_folders.SplitLists(root, "Main", source.text_encoding), set[str]()
    used = {f"{held}/{name}"[start:] for name in names}
    warnings = splits.warnings()

    def row(name: str) -> Row:
        stem = stem_of(name)
        found = splits.place(Row(name, {"id": stem, "image": images.get(stem, [f"{stem}.jpg"])[0]}))
        try:
            stated, found.annotation = _parse(storage.read(f"{held}/{name}"), source, passed_over)
            # Files get renamed while the XML keeps the old name, so the XML's own name comes first.
            alike = images.get(stem) or images.get(stem_of(stated)) or [stated or f"{stem}.jpg"]
            found.cells["image"] = voc_folders.only_image(alike, stated)
        except Reject as reject:
            found.problem = reject
        used.add(f"{images_in}/{found.cells['image']}"[start:])
        return found

    def rows() -> Iterator[Row]:
        yield from (parallel.fetch if storage.at(folder).slow else map)(row, names)
        warnings.extend(_unused_fields(passed_over))
        if root == folder and not source.image_root:
            layout = "" if splits.columns else "voc"  # Its lists say which images belong.
            warnings.extend(voc_folders.account(source, recipe, layout, used, "VOC file"))

    if masks := voc_folders.subfolder(root, "segmentationclass"):
        warnings.append(
            Notice("masks_unused", f"{masks} was not used. --recipe segmentation reads it.")
        )
    columns = ["id", "image", *splits.columns]
    table = Table(
        columns, rows(), images_in, None, warnings, _ATTRIBUTES, splits_from=splits.source
    )
    table.box_format = "xyxy"
    used.update(split_lists.apply(source, table, "image", source.text_encoding))
    return table


def _has_images_elsewhere(source: Source, lacking: set[str], images: Collection[str]) -> bool:
    """True if images that VOC's own folder lacks lie in others. Its masks do not count."""
    others = [
        name
        for folder, names in source.seen.images.items()
        for name in (names if lacking else ())
        if not mask_names.is_named_as_mask(folder + name)
    ]
    return bool(others) and (not images or not lacking.isdisjoint(map(stem_of, others)))


def _unused_fields(tags: set[str]) -> list[Notice]:
    return (
        [
            Notice(
                "fields_unused",
                f"These fields of the objects were not used: {some(sorted(tags), 10)}.",
            )
        ]
        if tags
        else []
    )


def _boxes_in_folders(source: Source, recipe: Recipe) -> Table:
    found, passed_over = export.ExportFolder(source, recipe, "Pascal VOC", "voc"), set[str]()
    if not found.candidates(".xml"):
        raise UsageError(
            f"{found.folder} holds no Pascal VOC XML, nor boxes in another layout that is known. "
            "For a table of boxes, give the file itself."
        )

    names = found.claimed(".xml", _claims, per_image=True)
    splits = found.splits_of(names)

    def row(name: str) -> Row:
        cells = {"image": "", "split": splits[name]}
        try:
            stated, annotation = _parse(found.read_bytes(name), source, passed_over)
            cells["image"] = found.image_beside(name, stated)
        except Reject as reject:
            return Row(name, cells, reject)
        return Row(name, cells, annotation=annotation)

    def rows() -> Iterator[Row]:
        yield from found.each(row, names)
        found.warnings += _unused_fields(passed_over)

    table = found.table(rows(), export.FOLDERS if any(splits.values()) else "", None, _ATTRIBUTES)
    table.box_format = "xyxy"
    return table


def _claims(name: str, head: bytes) -> bool:
    return name.lower().endswith(".xml") and bool(re.search(rb"<annotation[\s>]", head[:1000]))


def _parse(data: bytes, source: Source, passed_over: set[str]) -> tuple[str, Annotation]:
    try:
        root = export.xml_root(data, source.text_encoding)
        if root.tag != "annotation":
            raise Reject(
                "bad_annotation", "It is not Pascal VOC's XML, although an image has its name."
            )
        width, height = (
            round(float(_text(root, f"size/{side}") or 0)) for side in ("width", "height")
        )
        found = [_box(number, node) for number, node in enumerate(root.iterfind("object"), 1)]
    except (ElementTree.ParseError, ValueError, LookupError, OverflowError) as error:
        remedy = (
            "Correct it." if data.isascii() else "If its text is at fault, pass --text-encoding."
        )
        raise Reject("bad_annotation", f"The XML cannot be read ({error}). {remedy}") from error
    filled = (
        node for node in root.iterfind("object/*") if len(node) or _text(node, ".").strip("0")
    )
    passed_over |= {node.tag for node in filled} - _FIELDS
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


BOXES = export.layout(_boxes, _claims, per_image=True)

"""COCO's JSON. Outlines are most of such a file, and only a worker parses them."""

import collections
import contextlib
import json
import re
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import msgspec

from shardwright import storage
from shardwright.errors import DataError, Reject, UsageError, some
from shardwright.features.boxes import BoxesFeature, checked_attributes
from shardwright.manifest.columns import label_name
from shardwright.manifest.rows import UNANNOTATED, Annotation, Box, BoxAttribute, Outline, Row
from shardwright.manifest.vocabulary import Vocabulary, told_apart
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources.annotations import coco_captions
from shardwright.sources.box_formats import LARGEST_FRACTION
from shardwright.sources.files import folder_of
from shardwright.sources.table import Source, Table

T = TypeVar("T")

OUTLINE = re.compile(rb'"segmentation"\s*:\s*(\{\s*"|[\[\s]+-?\d)')
_POSE = re.compile(rb'"keypoints"\s*:\s*\[\s*-?\d')
_OUR_INFO = re.compile(rb'"info"\s*:\s*\{\s*"shardwright"\s*:\s*')
_INFO_BYTES = 1 << 16
_NEXT_OBJECT = re.compile(r"[\s,]*\{")


class OurInfo(msgspec.Struct):
    """What `extract` notes in a file's `info`, so that converting it gives the same records."""

    split: str
    images: str
    """Their folder, from the one above the file's."""
    attributes: list[BoxAttribute]
    flip_idx: list[int]


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None
    source_id: object = None


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    id: int | str = "without an id"
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: int | bool | None = None
    attributes: msgspec.Raw = msgspec.Raw()


class _Shaped(_Object, gc=False):
    segmentation: msgspec.Raw = msgspec.Raw()
    keypoints: tuple[float, ...] | None = None


class _Category(msgspec.Struct):
    id: int
    name: str
    supercategory: object = None
    keypoints: list[Any] | None = None


class _File(msgspec.Struct, Generic[T]):
    images: list[_Image]
    annotations: list[T] = []
    categories: list[_Category] = []


def read(path: str, data: bytes, recipe: Recipe, source: Source) -> Table:
    shaped, first = bool(recipe.features.outlined), recipe.labels.first
    try:
        coco = msgspec.json.decode(
            data, type=_File[_Shaped] if shaped else _File[_Object], strict=False
        )
    except (msgspec.MsgspecError, UnicodeError) as error:
        if coco_captions.are_in(data):
            return _of_captions(path, data, recipe, source)
        raise DataError(
            f"{path} is not COCO JSON: {error}. A manifest in JSON is a list of objects, "
            "or has one object a line and the suffix .jsonl."
        ) from error
    given: dict[int, str] = {}
    for category in (c for c in coco.categories if not _is_parent(c, coco, path)):
        if (other := given.setdefault(category.id, label_name(category.name))) != label_name(
            category.name
        ):
            raise DataError(
                f"{path}: category {category.id} is {other!r} and {category.name!r}. Remove one."
            )
    names = told_apart(given)
    shift = first if 0 in names and "background" not in names[0].lower() else 0
    raised = Notice(
        "labels_raised",
        f"The categories' ids were raised by {shift}, since the recipe counts from there.",
    )
    keypoints = _Keypoints(coco) if shaped and recipe.features.having(BoxesFeature) else None
    warnings = [raised] if shift else []
    ours = our_info(data)
    warnings += _warnings(coco, data, shaped, bool(keypoints))
    attributes: list[str] = [*ours.attributes] if ours else ["is_crowd", "area"]
    if shaped and OUTLINE.search(data):
        attributes.append("mask")
    return Table(
        ["id", "image"],
        _rows(coco, names, keypoints, ours, needs_boxes=bool(recipe.features.having(BoxesFeature))),
        _image_folder(path, coco.images, ours, source, warnings),
        Vocabulary.of({name: id_ + shift for id_, name in names.items()}) if names else None,
        warnings,
        box_attributes=tuple(attributes),
        keypoints=keypoints.names if keypoints else (),
        flip_idx=ours.flip_idx if ours and keypoints else (),
        box_format="xywh",
    )


def our_info(head: bytes) -> OurInfo | None:
    """Returns the note of a file that `extract` has written."""
    found = _OUR_INFO.search(head[:_INFO_BYTES])
    with contextlib.suppress(ValueError):
        text = head[found.end() : _INFO_BYTES].decode(errors="replace") if found else ""
        return msgspec.convert(json.JSONDecoder().raw_decode(text)[0], OurInfo)
    return None


def _of_captions(path: str, data: bytes, recipe: Recipe, source: Source) -> Table:
    if recipe.features.is_annotated:
        raise UsageError(
            f"{path} holds COCO's captions, and no boxes. Give that file as the source, with "
            "--recipe default."
        )
    try:
        coco = msgspec.json.decode(data, type=_File[coco_captions.Caption], strict=False)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise DataError(f"{path} is not a file of COCO's captions: {error}.") from error
    warnings: list[Notice] = []
    root = _image_folder(path, coco.images, ours := our_info(data), source, warnings)
    rows = coco_captions.rows(coco.images, coco.annotations, are_ours=bool(ours))
    table = Table(["id", "image", "caption"], rows, root)
    table.warnings, table.inferred["caption"], table.has_caption_lists = warnings, "caption", True
    return table


def require_same_keypoints(first: Table, other: Table, files: str) -> None:
    if other.keypoints and other.keypoints != first.keypoints:
        raise UsageError(f"{files} list different keypoints.")


class _Keypoints:
    """The keypoints of all categories. Each object gets a place for every one of them."""

    def __init__(self, coco: "_File[Any]") -> None:
        self._own = {c.id: [*map(str, c.keypoints)] for c in coco.categories if c.keypoints}
        unnamed = (f for f in coco.annotations if f.keypoints and f.category_id not in self._own)
        self._numbered = [
            *map(str, range(max((len(f.keypoints) // 3 for f in unnamed), default=0)))
        ]
        listed = (name for own in (*self._own.values(), self._numbered) for name in own)
        self.names = list(dict.fromkeys(listed))

    def of(self, found: _Shaped) -> tuple[float, ...]:
        own, values = self._own.get(found.category_id, self._numbered), found.keypoints or ()
        if not values or (own == self.names and len(values) == 3 * len(own)):
            return values
        if len(values) != 3 * len(own) or len(set(own)) < len(own):
            detail = f"annotation {found.id} does not fit its category's {len(own)} keypoints."
            raise Reject("bad_keypoints", detail)
        by_name = {name: values[3 * at : 3 * at + 3] for at, name in enumerate(own)}
        return tuple(value for name in self.names for value in by_name.get(name, (0, 0, 0)))


def _warnings(coco: "_File[Any]", data: bytes, outlines: bool, keypoints: bool) -> Iterator[Notice]:
    for what, pattern, kept in (("outlines", OUTLINE, outlines), ("keypoints", _POSE, keypoints)):
        if not kept and pattern.search(data):
            yield Notice(
                "shapes_unused",
                f"The objects' {what} were not used. --recipe instances keeps them.",
            )
    used = {*_Shaped.__struct_fields__, "num_keypoints"} - (
        set() if our_info(data) else {"attributes"}
    )
    if others := _first_keys(data) - used:
        yield Notice(
            "fields_unused",
            f"These fields of the objects were not used: {some(sorted(others), 10)}.",
        )
    if repeats := len(coco.images) - len({image.file_name for image in coco.images}):
        yield (
            Notice(
                "images_listed_again",
                f"{repeats:,} image(s) are listed again under another id, each time with its own "
                "boxes.",
            )
        )


def _first_keys(data: bytes) -> set[str]:
    """Returns the keys of the objects in the first 100 kB, since all would take gigabytes."""
    start, keys = re.search(rb'"annotations"\s*:\s*\[', data), set[str]()
    text, at = data[start.end() : start.end() + 100_000].decode("latin-1") if start else "", 0
    with contextlib.suppress(ValueError, RecursionError):
        while opening := _NEXT_OBJECT.match(text, at):
            found, at = json.JSONDecoder().raw_decode(text, opening.end() - 1)
            keys |= {key for key, value in found.items() if value}
    return keys


def _is_parent(category: _Category, coco: "_File[Any]", path: str) -> bool:
    """Roboflow lists the project's name as category 0, which no box has."""
    if category.id or any(found.category_id == 0 for found in coco.annotations):
        return False
    above = (other.supercategory for other in coco.categories if other is not category)
    return path.endswith("_annotations.coco.json") or category.name in above


def _rows(
    coco: "_File[Any]",
    names: dict[int, str],
    keypoints: _Keypoints | None,
    ours: OurInfo | None,
    *,
    needs_boxes: bool,
) -> Iterator[Row]:
    by_image = collections.defaultdict(list)
    for found in coco.annotations:
        by_image[str(found.image_id)].append(found)
    uses = collections.Counter(str(image.id) for image in coco.images)
    is_annotated, fractions = bool(coco.annotations), _are_fractions(coco)
    coco.annotations = []  # So that each object is freed once its row is made.
    for number, image in enumerate(coco.images, 1):
        cells = {"id": str((ours and image.source_id) or image.id), "image": image.file_name}
        cells |= {} if is_annotated else {UNANNOTATED: "1"}
        size = (round(image.width), round(image.height)) if image.width and image.height else None
        objects = by_image.pop(str(image.id), ()) if uses[str(image.id)] == 1 else None
        try:
            if objects is None and str(image.id) in by_image:
                raise Reject(
                    "ambiguous_image", f"Several images have the id {image.id}. Change one."
                )
            boxes = [_box(found, names, keypoints, needs_boxes) for found in objects or ()]
            for box, found in zip(boxes, objects or (), strict=True) if ours else ():
                box.attributes.update(_our_attributes(found))
        except Reject as reject:
            yield Row(str(number), cells, reject)
        else:
            yield Row(str(number), cells, annotation=Annotation(boxes, size, fractions))
    for image_id in sorted(by_image.keys() - uses.keys()):
        problem = Reject(
            "unknown_image", f"Annotations name image {image_id}, which is not listed."
        )
        yield Row(f"annotation {by_image[image_id][0].id}", {"id": image_id}, problem)


def _our_attributes(found: _Object) -> dict[Any, Any]:
    try:
        return checked_attributes(msgspec.json.decode(bytes(found.attributes) or b"{}", type=dict))
    except (ValueError, msgspec.MsgspecError) as error:
        raise Reject("bad_box", f"annotation {found.id}: {error}. Correct it.") from None


def _are_fractions(coco: "_File[Any]") -> bool:
    """Some scripts write fractions of the image, which as pixels would all lie in its corner."""
    values = (value for found in coco.annotations for value in found.bbox or ())
    if any(value > LARGEST_FRACTION for value in values):
        return False
    return any(value % 1 for found in coco.annotations for value in found.bbox or ())


def _box(found: _Object, names: dict[int, str], keypoints: _Keypoints | None, needed: bool) -> Box:
    place = f"annotation {found.id}"
    if found.category_id not in names:
        raise Reject("unknown_label", f"{place}: category {found.category_id} is not listed.")
    if needed and len(found.bbox or ()) != 4:
        raise Reject("bad_box", f"{place} has no bbox of four numbers.")
    x, y, width, height = found.bbox if found.bbox and len(found.bbox) == 4 else (0, 0, 0, 0)
    area = width * height if found.area is None else found.area
    attributes: dict[BoxAttribute, object] = {"is_crowd": int(bool(found.iscrowd)), "area": area}
    box = Box((x, y, x + width, y + height), names[found.category_id], place, attributes)
    if not isinstance(found, _Shaped):
        return box
    data = bytes(found.segmentation)
    outlines = (Outline("coco", data.replace(b" ", b"")),) if re.search(rb"\d", data) else ()
    return box._replace(outlines=outlines, keypoints=keypoints.of(found) if keypoints else ())


def _image_folder(
    path: str, images: list[_Image], ours: OurInfo | None, source: Source, warnings: list[Notice]
) -> str:
    """Finds the images: beside the file, or where exporters put them, as in `../train2017`."""
    here = folder_of(path)
    if source.image_root:
        return here
    if ours and storage.is_folder(stated := storage.join(folder_of(here), ours.images)):
        return stated
    part = path.rpartition("/")[2].partition(".")[0].rpartition("_")[2]
    above = folder_of(here)
    own = (f"{here}/{part}", f"{here}/images/{part}", f"{above}/{part}", f"{above}/images/{part}")
    usual = (here, f"{here}/images", f"{here}/data", *own, f"{above}/images")
    found = [
        folder
        for folder in dict.fromkeys(usual)
        if any(storage.exists(storage.join(folder, image.file_name)) for image in images[:3])
    ]
    if len({storage.real(storage.join(folder, images[0].file_name)) for folder in found}) < 2:
        return (found or [here])[0]
    if len(named := [folder for folder in found if folder in own]) != 1:
        if source.earlier_root:
            return source.earlier_root
        options = some(f"--image-root {folder}" for folder in found)
        raise UsageError(f"The images of {path} lie in several folders. Choose: {options}")
    warnings.append(
        Notice(
            "image_folder_chosen",
            f"Several folders hold the images of {path}. Those in {named[0]} were taken.",
        )
    )
    return named[0]

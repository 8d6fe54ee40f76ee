"""COCO's JSON. Outlines are most of such a file, and are stepped over without being built."""

import collections
from collections.abc import Iterator

import msgspec

from shardwright import storage
from shardwright.errors import DataError, Reject
from shardwright.manifest.columns import label_name
from shardwright.manifest.rows import Annotation, Box, BoxAttribute, Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.sources.table import Table, folder_of


class _Image(msgspec.Struct, gc=False):
    id: int | str
    file_name: str
    width: float | None = None
    height: float | None = None


class _Object(msgspec.Struct, gc=False):
    image_id: int | str
    category_id: int
    id: int | str = "without an id"
    bbox: tuple[float, ...] | None = None
    area: float | None = None
    iscrowd: int | bool | None = None


class _Category(msgspec.Struct):
    id: int
    name: str
    supercategory: object = None


class _File(msgspec.Struct):
    images: list[_Image]
    annotations: list[_Object] = []
    categories: list[_Category] = []


def read(path: str, data: bytes, first: int) -> Table:
    try:
        coco = msgspec.json.decode(data, type=_File, strict=False)
    except (msgspec.MsgspecError, UnicodeError) as error:
        raise DataError(
            f"{path} is not COCO JSON: {error}. A manifest in JSON is a list of objects, "
            "or has one object a line and the suffix .jsonl."
        ) from error
    given = {c.id: label_name(c.name) for c in coco.categories if not _is_parent(c, coco, path)}
    uses = collections.Counter(given.values())
    names = {id_: name if uses[name] == 1 else f"{name} ({id_})" for id_, name in given.items()}
    shift = first if 0 in names and "background" not in names[0].lower() else 0
    raised = f"The categories' ids were raised by {shift}, since the recipe counts from there."
    return Table(
        ["id", "image"],
        _rows(coco, names),
        _image_folder(path, coco.images),
        Vocabulary.of({name: id_ + shift for id_, name in names.items()}) if names else None,
        [raised] * bool(shift),
        box_attributes=("is_crowd", "area"),
    )


def _is_parent(category: _Category, coco: _File, path: str) -> bool:
    """Roboflow lists the project's name as category 0, which no box has."""
    if category.id or any(found.category_id == 0 for found in coco.annotations):
        return False
    above = (other.supercategory for other in coco.categories if other is not category)
    return path.endswith("_annotations.coco.json") or category.name in above


def _rows(coco: _File, names: dict[int, str]) -> Iterator[Row]:
    by_image = collections.defaultdict(list)
    for found in coco.annotations:
        by_image[str(found.image_id)].append(found)
    for number, image in enumerate(coco.images, 1):
        cells = {"id": str(image.id), "image": image.file_name}
        size = (round(image.width), round(image.height)) if image.width and image.height else None
        try:
            boxes = [_box(found, names) for found in by_image.get(str(image.id), ())]
        except Reject as reject:
            yield Row(str(number), cells, reject)
        else:
            yield Row(str(number), cells, annotation=Annotation(boxes, size))
    for image_id in sorted(by_image.keys() - {str(image.id) for image in coco.images}):
        problem = Reject(
            "unknown_image", f"Annotations name image {image_id}, which is not listed."
        )
        yield Row(f"annotation {by_image[image_id][0].id}", {"id": image_id}, problem)


def _box(found: _Object, names: dict[int, str]) -> Box:
    place = f"annotation {found.id}"
    if found.category_id not in names:
        raise Reject("unknown_label", f"{place}: category {found.category_id} is not listed.")
    if len(found.bbox or ()) != 4 or not found.bbox:
        raise Reject("bad_box", f"{place} has no bbox of four numbers.")
    x, y, width, height = found.bbox
    area = width * height if found.area is None else found.area
    attributes: dict[BoxAttribute, object] = {"is_crowd": int(bool(found.iscrowd)), "area": area}
    return Box((x, y, x + width, y + height), names[found.category_id], place, attributes)


def _image_folder(path: str, images: list[_Image]) -> str:
    """Beside the file, or where COCO and its exporters put them, as in `../train2017`."""
    here = folder_of(path)
    part = path.rpartition("/")[2].partition(".")[0].rpartition("_")[2]
    above = folder_of(here)
    usual = (
        here,
        f"{here}/images",
        f"{here}/data",
        f"{here}/{part}",
        f"{here}/images/{part}",
        f"{above}/{part}",
        f"{above}/images/{part}",
        f"{above}/images",
    )
    for folder in usual:
        if any(storage.exists(storage.join(folder, image.file_name)) for image in images[:3]):
            return folder
    return here

"""YOLO: a text file for each image, with a line for each object, in fractions of the image."""

import collections
import dataclasses
import posixpath
from collections.abc import Collection

from shardwright.errors import Reject, UsageError
from shardwright.manifest.rows import UNANNOTATED, Annotation, Box, Outline, Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources.annotations import export, yolo_config, yolo_poses
from shardwright.sources.annotations.yolo_config import Config
from shardwright.sources.box_formats import LARGEST_FRACTION
from shardwright.sources.files import stem_of
from shardwright.sources.table import Source, Table


def _claims(name: str, head: bytes) -> bool:
    try:
        number, *values = map(float, head.partition(b"\n")[0].split())
    except ValueError:
        return False
    fractions = len(values) >= 4 and all(abs(v) <= LARGEST_FRACTION for v in values[:4])
    return name.lower().endswith(".txt") and number.is_integer() and fractions


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    found = export.ExportFolder(source, recipe, "YOLO", "yolo")
    config = yolo_config.read(found)
    config.first = recipe.labels.first
    splits = yolo_config.splits_of(found, config)
    files = _label_files(found, splits)
    uses = collections.Counter(files.values())
    if not any(uses):
        raise UsageError(
            f"No image in {found.folder} has a YOLO label file, which is a .txt file of its name."
        )
    class_lists = yolo_config.ClassLists(found, config, [file for file in uses if file])
    annotated = {posixpath.dirname(image) for image, file in files.items() if file}
    bare = {image for image in splits if posixpath.dirname(image) not in annotated}
    found.require_explained(sorted(bare), len(splits), "images in folders that have no label file")
    if not (config.keypoints or config.task in ("segment", "obb")):
        yolo_poses.refuse_undeclared(found, [file for file in uses if file])

    def row(image: str) -> Row:
        cells, file = {"image": image, "split": splits[image]}, files[image]
        if file is None:
            found.note(
                "images_without_annotation",
                "image(s) have no label file, and were stored without boxes",
            )
            cells |= {UNANNOTATED: "1"} if image in bare else {}
            return Row(image, cells, annotation=Annotation([], fractions=True))
        own = dataclasses.replace(config, names=class_lists.of(file))
        try:
            lines = enumerate(found.read(file).splitlines(), 1)
            if uses[file] > 1:
                raise Reject("ambiguous_image", "Several images have this label file. Rename one.")
            boxes = [_box(found, own, line, f"line {at}") for at, line in lines if line.strip()]
        except Reject as reject:
            return Row(file, cells, reject)
        return Row(file, cells, annotation=Annotation(boxes, fractions=True))

    splits_from = "YOLO's settings and lists" if config.entries else export.FOLDERS
    vocabulary = _vocabulary(found, class_lists.in_use, recipe)
    table = found.table(
        found.each(row, splits), splits_from if any(splits.values()) else "", vocabulary
    )
    table.keypoints, table.flip_idx = config.keypoints, config.flip_idx if config.keypoints else ()
    table.box_format = "cxcywh"
    return table


def _label_files(found: export.ExportFolder, images: Collection[str]) -> dict[str, str | None]:
    """Returns each image's label file. Stops if many of those files are left without an image."""
    files, orphans = dict[str, str | None].fromkeys(images), []
    names = found.claimed(".txt", _claims, per_image=True)
    for name in names:
        own = found.by_stem.of(stem_of(name), posixpath.dirname(name))
        files |= {image: name for image in own if image in files}
        orphans += [] if own else [name]
    found.require_explained(orphans, len(names), "label files without an image")
    return files


def _vocabulary(
    found: export.ExportFolder, lists: list[dict[int, str]], recipe: Recipe
) -> Vocabulary | None:
    first = recipe.labels.first
    if not any(lists):
        found.warnings.append(
            Notice(
                "classes_unnamed",
                "No data.yaml or classes.txt names the classes, so they are numbers.",
            )
        )
    if first:
        found.warnings.append(
            Notice(
                "labels_raised",
                f"YOLO's class numbers were raised by {first}, since the recipe counts from there.",
            )
        )
    return export.joined(export.numbered(names, recipe) for names in lists)


def _box(found: export.ExportFolder, config: Config, line: bytes, place: str) -> Box:
    try:
        number, *values = map(float, line.split())
    except ValueError:
        raise Reject("bad_box", f"{place} holds something other than numbers.") from None
    if not number.is_integer() or number < 0 or (config.names and int(number) not in config.names):
        raise Reject("unknown_label", f"{place}: there is no class {number:g}. Correct it.")
    label = config.names.get(int(number), str(int(number) + config.first))
    keypoints: tuple[float, ...] = ()
    if config.keypoints and len(values) == 4 + len(config.keypoints) * config.keypoint_fields:
        values, keypoints = values[:4], _keypoints(found, values[4:], config.keypoint_fields)
    if not all(abs(value) <= LARGEST_FRACTION for value in values):
        raise Reject("bad_box", f"{place} is not in fractions of the image. Correct it.")
    if len(values) == 4:
        x, y, width, height = values
        corners = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
        return Box(corners, label, place, {}, (), keypoints)
    if len(values) < 6 or len(values) % 2 or config.keypoints:
        detail = (
            f"{place} has {len(values) + 1} fields, which fits neither a box, a polygon, nor a "
            "pose of `kpt_shape`."
        )
        raise Reject("bad_box", detail)
    points = list(zip(values[::2], values[1::2], strict=True))
    return found.shaped(export.box_around(points, label, place), [Outline.of_polygon(points)])


def _keypoints(found: export.ExportFolder, values: list[float], fields: int) -> tuple[float, ...]:
    if not found.keeps_shapes:
        found.note(
            "shapes_unused", f"object(s) have keypoints, which were not used. {export.KEEP_THEM}"
        )
        return ()
    if fields == 3:
        return tuple(values)
    # Without a visibility, a point that is absent is negative, or at the origin.
    points = zip(values[::2], values[1::2], strict=True)
    return tuple(v for x, y in points for v in (x, y, 2 if min(x, y) >= 0 and max(x, y) > 0 else 0))


LAYOUT = export.layout(_read, _claims, per_image=True)

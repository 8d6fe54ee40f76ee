"""Tells a source's layout and its recipe, or stops where two readings are possible."""

import dataclasses
import posixpath
import re

from shardwright.errors import UsageError, choices, some
from shardwright.features.boxes import BoxesFeature
from shardwright.features.image import ImageFeature
from shardwright.manifest.columns import LABEL_COLUMNS, MASK_COLUMNS
from shardwright.manifest.split_names import split_of_list
from shardwright.recipe.model import Recipe
from shardwright.sources import LAYOUTS, objects, sniff
from shardwright.sources.files import IMAGE_FOLDER
from shardwright.sources.folders import legends, mask_names
from shardwright.sources.sniff import Sniffed
from shardwright.sources.table import Source
from shardwright.sources.tables import box_columns, locating, run_table

_ANNOTATION_FOLDER = re.compile(r"anno(tations?)?|labels?|masks?|segmentation\w+|gt\w*", re.I)
_ORIENTED_BOX = re.compile(rb"(-?[\d.]+ ){8}[^\d\s.-]\S* [012]\s*$", re.MULTILINE)
_OF_IMAGES = re.compile(rf"^({IMAGE_FOLDER.pattern})$|images[_-]?(part)?[_-]?\d+$", re.IGNORECASE)
_AS_CLASSES = "--layout folders takes its folders for classes."


def recognise(source: Source, recipe: Recipe) -> str:
    """The layout from which `recipe` can be filled."""
    recipe = objects.as_detection(recipe)
    if (name := recipe.source.layout) not in ("auto", "samples"):
        return _named(name, source, recipe)
    name = _first_taker(source, recipe)
    if LAYOUTS[name].claims or (name == "masks" and not _mask_folders(source.seen)):
        found = _exports(source.seen)
        if name not in found and (found or locating.tables_in(source.seen)):
            return _only(found, source) if found else "manifest"
    elif name == "folders" and _has_manifest(source.seen, recipe):
        return "manifest"
    return name


def refuse_if_missed(source: Source, names: list[str]) -> None:
    """Refuses files that the full listing of class folders met, and the bounded look could not."""
    for name in (f"{source.location}/{name}"[len(source.folder) + 1 :] for name in names):
        folder = name[: name.rfind("/") + 1]
        if folder in source.seen.cut_short and name not in source.seen.heads:
            heads = {name: sniff.head_of(f"{source.folder}/{name}")}
            late = dataclasses.replace(source.seen, heads=heads)
            remedies = [f"--layout {layout} reads it" for layout in _exports(late)]
            if locating.tables_in(late) and len(_classes(set(late.images))) < 2:
                remedies.append("Give that file as the source")
            if remedies:
                raise UsageError(f"{source.folder} also holds {name}. {remedies[0]}. {_AS_CLASSES}")


def suitable_recipe(source: Source, recipe: Recipe, *, was_named: bool) -> str | None:
    """The packaged recipe to use in place of the default, so that no annotation is passed over."""
    recipe = objects.as_detection(recipe)
    if (layout := recipe.source.layout) != "auto":
        if was_named or layout not in LAYOUTS:
            return None
        return "detection" if LAYOUTS[layout].claims else {"masks": "segmentation"}.get(layout)
    if _first_taker(source, recipe) != "folders" or not recipe.features.having(ImageFeature):
        return None
    wanted, what = _annotations(source, source.seen, recipe)
    if wanted and was_named:
        raise UsageError(
            f"{source.location} holds {what}, which this recipe would pass over. "
            f"--recipe {wanted} keeps them, and {_AS_CLASSES}"
        )
    return wanted


def _first_taker(source: Source, recipe: Recipe) -> str:
    return next(name for name, layout in LAYOUTS.items() if layout.recognises(source, recipe))


def _named(name: str, source: Source, recipe: Recipe) -> str:
    if name not in LAYOUTS:
        raise UsageError(f"There is no layout {name!r}. {choices(name, LAYOUTS)}")
    if name not in ("records", "manifest", "webdataset") and not source.is_folder:
        raise UsageError(f"--layout {name} reads a folder, and {source.location} is none.")
    if LAYOUTS[name].claims and not (
        recipe.features.having(BoxesFeature) or recipe.features.outlined
    ):
        raise UsageError(f"--layout {name} gives boxes, so it needs --recipe detection.")
    return name


def _annotations(source: Source, seen: Sniffed, recipe: Recipe) -> tuple[str | None, str]:
    if found := _exports(seen):
        name = _only(found, source)
        holders = {path.rpartition("/")[0] + "/" for path in found[name]}
        _refuse_if_classes(source, holders.intersection(seen.images), "boxes", name)
        return "detection", f"boxes ({found[name][0]})"
    what = _unsupported(seen)
    if not what and (folders := _mask_folders(seen)):
        _refuse_if_classes(source, set(mask_names.mixed_folders(seen)), "masks", "masks")
        return "segmentation", f"masks ({folders[0] or 'beside the images'})"
    if not what and _has_manifest(seen, recipe):
        header = locating.header_of(seen.heads[table := _first_table(seen)])
        if box_columns.has_boxes(header):
            return "detection", f"boxes ({table})"
        has_masks = {*MASK_COLUMNS, *run_table.SURE_COLUMNS}.intersection(header)
        return "segmentation" if has_masks else None, f"masks ({table})"
    for folder in () if what else mask_names.possible_mask_folders(seen)[:3]:
        if legends.looks_like_a_mask(f"{source.folder}/{folder}{seen.images[folder][0]}"):
            raise UsageError(
                f"{source.location} holds {folder}, whose files may be the masks of other images. "
                f"--layout masks pairs them, and {_AS_CLASSES}"
            )
    if what := what or _unknown_folder(seen):
        raise UsageError(
            f"{source.location} holds {what}, in a layout that is not supported. List its images "
            f"in a manifest, with their labels, masks or boxes. {_AS_CLASSES}"
        )
    return None, ""


def _first_table(seen: Sniffed) -> str:
    return min(locating.tables_in(seen), key=lambda name: split_of_list(name) != "train")


def _mask_folders(seen: Sniffed) -> list[str]:
    return mask_names.mask_folders(seen) or mask_names.mixed_folders(seen)


def _refuse_if_classes(source: Source, folders: set[str], what: str, layout: str) -> None:
    if len(classes := _classes(folders)) > 1:
        raise UsageError(
            f"{source.location} holds {what} in folders that may be classes "
            f"({some(sorted(classes), 3)}). --layout {layout} keeps the {what}, and {_AS_CLASSES}"
        )


def _exports(seen: Sniffed) -> dict[str, list[str]]:
    """Returns the files that each layout claims."""
    found = {
        name: [file for file, head in seen.heads.items() if layout.claims(file, head)]
        for name, layout in LAYOUTS.items()
        if layout.claims
    }
    # A few numbers in a text file among images are a label file only if it is named after one.
    strays = (
        posixpath.dirname(file) + "/" in seen.images.keys() - seen.cut_short
        and posixpath.basename(file)[:-4] not in seen.stems
        for file in found["yolo"]
    )
    if all(strays):
        found["yolo"] = []
    return {name: files for name, files in found.items() if files}


def _only(found: dict[str, list[str]], source: Source) -> str:
    if len(found) > 1:
        readings = (f"--layout {name} reads {files[0]}" for name, files in found.items())
        raise UsageError(f"{source.location} holds several exports: {some(readings)}. Choose one.")
    return next(iter(found))


def _classes(folders: set[str]) -> set[str]:
    """Returns the classes that the layout of class folders would make of these folders."""
    parts = ([p for p in f.split("/") if p and not split_of_list(p)] for f in folders)
    return {found[0] for found in parts if found and not _OF_IMAGES.search(found[0])}


def _has_manifest(seen: Sniffed, recipe: Recipe) -> bool:
    """True if a table in the folder is the source.

    Beside class folders a table is only a list, unless it says what folders cannot.
    """
    tables = locating.tables_in(seen) if recipe.features.having(ImageFeature) else []
    few_classes = len(_classes(set(seen.images))) < 2
    return bool(tables) and (few_classes or all(_says_more(n, seen.heads[n]) for n in tables))


def _says_more(name: str, head: bytes) -> bool:
    """Hugging Face's table with labels or boxes, or what `extract` writes for several labels."""
    header = locating.header_of(head)
    if name == "manifest.csv":
        return header[:2] == ["image", "label"] and bool(re.search(rb',"?\[', head))
    annotated = box_columns.has_boxes(header) or not {*LABEL_COLUMNS}.isdisjoint(header)
    of_the_hub = posixpath.basename(name).startswith("metadata.")
    return of_the_hub and (name.endswith(".parquet") or ("file_name" in header and annotated))


def _unsupported(seen: Sniffed) -> str | None:
    for name, head in seen.heads.items():
        if (name.endswith(".json") and b'"segments_info"' in head) or "panoptic_" in name:
            return f"panoptic segments ({name})"
        if name.endswith(".txt") and _ORIENTED_BOX.match(head):
            return f"oriented boxes ({name})"
    return None


def _unknown_folder(seen: Sniffed) -> str | None:
    names = {folder: folder[:-1].rpartition("/")[2] for folder in seen.folders}
    names = {folder: re.sub(r"_\d$", "", name) for folder, name in names.items()}  # KITTI's.
    beside_images = any(map(IMAGE_FOLDER.fullmatch, names.values()))
    for folder, name in names.items():
        if any(image.lower().endswith((".jpg", ".jpeg")) for image in seen.images.get(folder, ())):
            continue  # Photos make it a class.
        if (beside_images and _ANNOTATION_FOLDER.fullmatch(name)) or (
            name.endswith("annot") and folder[:-6] + "/" in names
        ):
            return f"annotations ({folder})"
    return None

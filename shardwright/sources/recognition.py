"""Tells a source's layout and its recipe, or stops where two readings are possible."""

import re

from shardwright.errors import UsageError, choices, some
from shardwright.features.protocols import Geometric, HasBoxes
from shardwright.manifest.split_names import split_of_folder, split_of_list
from shardwright.recipe.model import Recipe
from shardwright.sources import LAYOUTS, glance, manifests
from shardwright.sources.glance import IMAGE_FOLDER, Glance
from shardwright.sources.table import Source

_ANNOTATION_FOLDER = re.compile(r"anno(tations?)?|labels?|masks?|segmentation\w+|gt\w*", re.I)
_ORIENTED_BOX = re.compile(rb"(-?[\d.]+ ){8}[^\d\s.-]\S* [012]\s*$", re.MULTILINE)
_BOX_COLUMNS = re.compile(rb"\bx_?min\b.*\by_?max\b", re.IGNORECASE)
_AS_CLASSES = "--layout folders takes its folders for classes."


def recognise(source: Source, recipe: Recipe) -> str:
    """The layout from which `recipe` can be filled."""
    if (name := recipe.source.layout) not in ("auto", "samples"):
        return _named(name, source, recipe)
    name = _first_taker(source, recipe)
    if LAYOUTS[name].claims:
        seen = glance.look(source.location)
        found = _exports(seen)
        if name not in found and (found or manifests.tables_in(seen)):
            return _only(found, source) if found else "manifest"
    elif name == "folders" and _has_manifest(glance.look(source.location), recipe):
        return "manifest"
    return name


def suitable_recipe(source: Source, recipe: Recipe, *, was_named: bool) -> str | None:
    """The packaged recipe to use in place of the default, so that no annotation is passed over."""
    if (layout := recipe.source.layout) != "auto":
        if was_named or layout not in LAYOUTS:
            return None
        return "detection" if LAYOUTS[layout].claims else {"masks": "segmentation"}.get(layout)
    if _first_taker(source, recipe) != "folders" or not recipe.features.having(Geometric):
        return None
    seen = glance.look(source.location)
    wanted, what = _annotations(source, seen, recipe)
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
    if name not in ("records", "manifest") and not source.is_folder:
        raise UsageError(f"--layout {name} reads a folder, and {source.location} is none.")
    if LAYOUTS[name].claims and not recipe.features.having(HasBoxes):
        raise UsageError(f"--layout {name} gives boxes, so it needs --recipe detection.")
    return name


def _annotations(source: Source, seen: Glance, recipe: Recipe) -> tuple[str | None, str]:
    if found := _exports(seen):
        name = _only(found, source)
        holders = {path.rpartition("/")[0] + "/" for path in found[name]}
        if len(classes := _classes(holders.intersection(seen.with_images))) > 1:
            raise UsageError(
                f"{source.location} holds boxes in folders that may be classes "
                f"({some(sorted(classes), 3)}). --layout {name} keeps the boxes, and {_AS_CLASSES}"
            )
        return "detection", f"boxes ({found[name][0]})"
    names = {folder.lower() for folder in seen.folders}
    flat = all(folder.count("/") < 2 for folder in seen.with_images)
    if flat and names & {"images/", "jpegimages/"} and names & {"masks/", "segmentationclass/"}:
        raise UsageError(
            f"{source.location} holds images beside masks. --recipe segmentation pairs them, "
            f"and {_AS_CLASSES}"
        )
    if what := _unsupported(seen):
        raise UsageError(
            f"{source.location} holds {what}, in a layout that is not supported. List its images "
            f"in a manifest, with their labels, masks or boxes. {_AS_CLASSES}"
        )
    if _has_manifest(seen, recipe):
        headers = (seen.heads[name].partition(b"\n")[0] for name in manifests.tables_in(seen))
        return "detection" if all(map(_BOX_COLUMNS.search, headers)) else None, "boxes"
    tops = [folder for folder in seen.folders if folder.count("/") == 1]
    wrappers = [t for t in tops if split_of_list(t[:-1]) and t not in seen.with_images]
    if len(wrappers) > max(1, len(tops) / 2) and not any(map(split_of_folder, wrappers)):
        raise UsageError(
            f"{source.location} holds {some(wrappers)}, which may be splits or classes. As splits, "
            f"name them train, val and test, with the classes just below. {_AS_CLASSES}"
        )
    return None, ""


def _exports(seen: Glance) -> dict[str, list[str]]:
    """By layout, the files that it claims."""
    found = {
        name: [file for file, head in seen.heads.items() if layout.claims(file, head)]
        for name, layout in LAYOUTS.items()
        if layout.claims
    }
    return {name: files for name, files in found.items() if files}


def _only(found: dict[str, list[str]], source: Source) -> str:
    if len(found) > 1:
        readings = (f"--layout {name} reads {files[0]}" for name, files in found.items())
        raise UsageError(f"{source.location} holds several exports: {some(readings)}. Choose one.")
    return next(iter(found))


def _classes(folders: set[str]) -> set[str]:
    """What class folders would make of these folders of images."""
    parts = ([p for p in f.split("/") if p and not split_of_folder(f"{p}/")] for f in folders)
    return {found[0] for found in parts if found and not IMAGE_FOLDER.fullmatch(found[0])}


def _has_manifest(seen: Glance, recipe: Recipe) -> bool:
    """Beside class folders a table is only a list, unless it is Hugging Face's."""
    tables = manifests.tables_in(seen) if recipe.features.having(Geometric) else []
    of_the_hub = any(name.rpartition("/")[2].startswith("metadata.") for name in tables)
    classes = _classes(set(seen.with_images))
    return bool(tables) and (len(classes) < 2 or (of_the_hub and _names_files(seen, tables)))


def _names_files(seen: Glance, tables: list[str]) -> bool:
    return all(b"file_name" in seen.heads[name] or name.endswith(".parquet") for name in tables)


def _unsupported(seen: Glance) -> str | None:
    for name, head in seen.heads.items():
        if (name.endswith(".json") and b'"segments_info"' in head) or "panoptic_" in name:
            return f"panoptic segments ({name})"
        if name.endswith(".txt") and _ORIENTED_BOX.match(head):
            return f"oriented boxes ({name})"
        if name.rpartition("/")[2] == "_classes.csv":
            return f"a column for each class ({name})"
    names = {folder: folder[:-1].rpartition("/")[2] for folder in seen.folders}
    beside_images = any(map(IMAGE_FOLDER.fullmatch, names.values()))
    for folder, name in names.items():
        if (beside_images and _ANNOTATION_FOLDER.fullmatch(name)) or (
            name.endswith("annot") and folder[:-6] + "/" in names
        ):
            return f"annotations ({folder})"
    return None

"""Images or videos with a caption file each, as kohya's trainers and img2dataset arrange them."""

import posixpath
import re
from collections.abc import Iterator

from shardwright import storage
from shardwright.errors import some
from shardwright.features.caption import CaptionFeature
from shardwright.features.column import ColumnFeature
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.runtime import parallel
from shardwright.sources import accounting, caption_files
from shardwright.sources.files import is_wanted
from shardwright.sources.folders import class_folders
from shardwright.sources.table import Layout, Reading, Source, Table

# kohya's `10_cat` asks for each image ten times an epoch. `2024_summer` is a year.
_REPEATS = re.compile(r"([1-9]\d{0,2})_.+")
_NUMBERED_PART = re.compile(r"\d{5}")


def _explains(source: Source, recipe: Recipe) -> Reading | None:
    if not (source.is_folder and (files := caption_files.in_look(source))):
        return None
    return Reading(files, "captions", None if recipe.features.having(CaptionFeature) else "default")


def _read(source: Source, recipe: Recipe, scratch: str | None) -> Table:
    names = accounting.without_outputs(list(storage.walk(source.folder)))
    suffixes = class_folders.suffixes_for(source, recipe)
    images = [name for name in names if is_wanted(name, suffixes)]
    if not images:  # That layout says why, as for videos without --frames.
        return class_folders.read_classes(source, recipe, scratch)
    captions = caption_files.CaptionFiles(source, recipe, names, images)
    bare = (name for name in images if name not in captions.of_image)
    accounting.require_explained(
        source, recipe, "captions", bare, len(images), "images without a caption"
    )
    wrappers = source.folder[len(source.location) + 1 :]
    used = {posixpath.join(wrappers, name) for name in captions.files}
    table = class_folders.read_classes(source, recipe, scratch, used)
    read = table.rows
    # The source may itself be such a folder.
    folders = {_folder_name(f"{source.folder}/{name}") for name in captions.of_image}
    has_repeats = all(map(_REPEATS.fullmatch, folders))
    asks_for_labels = any(recipe.features[k].templates() for k in recipe.features.in_role("label"))

    def with_caption(row: Row) -> Row:
        path = f"{source.location}/{row.cells['path']}"
        captions.add(row, [path[len(source.folder) + 1 :]])
        if has_repeats:
            found = _REPEATS.fullmatch(_folder_name(path))
            row.cells["repeats"] = found[1] if found else "1"
        return row

    def rows() -> Iterator[Row]:
        yield from (parallel.fetch if storage.at(source.folder).slow else map)(with_caption, read)
        table.warnings += captions.warnings()

    table.rows = rows()
    if has_repeats:
        table.columns.append("repeats")
        table.kept["repeats"] = ColumnFeature(source="repeats", dtype="int")
    are_parts = all(map(_NUMBERED_PART.fullmatch, folders))
    if (has_repeats or are_parts) and not asks_for_labels:
        kept = ", and their numbers were stored as `repeats`" if has_repeats else ""
        has_labels = "label" in table.columns
        advice = " --label label makes them classes." if has_labels else ""
        message = (
            f"The folders {some(map(repr, sorted(folders)), 3)} were not read as "
            f"classes{kept}.{advice}"
        )
        if has_repeats or has_labels:
            table.warnings.append(Notice("folders_are_no_classes", message))
        table.columns = [name for name in table.columns if name != "label"]
    return captions.described(table)


def _folder_name(path: str) -> str:
    return posixpath.basename(posixpath.dirname(path))


LAYOUT = Layout(None, _read, explains=_explains)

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

_REPEATS = re.compile(r"([1-9]\d{0,5})_.+")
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
    read, folders = table.rows, {posixpath.dirname(f"{source.folder}/{name}") for name in images}
    # The source may itself be such a folder.
    above = len(posixpath.dirname(source.location)) + 1
    repeats = {folder: _repeats(folder[above:]) for folder in folders}
    has_repeats = all(repeats.values())
    are_parts = all(_NUMBERED_PART.fullmatch(posixpath.basename(folder)) for folder in folders)

    def with_caption(row: Row) -> Row:
        path = f"{source.location}/{row.cells['path']}"
        captions.add(row, [path[len(source.folder) + 1 :]])
        if has_repeats:
            row.cells["repeats"] = repeats.get(posixpath.dirname(path), "")
        return row

    def rows() -> Iterator[Row]:
        yield from (parallel.fetch if storage.at(source.folder).slow else map)(with_caption, read)
        table.warnings += captions.warnings()

    table.rows = rows()
    if has_repeats or are_parts:
        table.columns = [name for name in table.columns if name != "label"]
    if has_repeats:
        table.columns.append("repeats")
        table.kept["repeats"] = ColumnFeature(source="repeats", dtype="int")
        shown = some(sorted({posixpath.basename(folder) for folder in folders}), 3)
        message = f"The folders {shown} are no classes. Their numbers were stored as `repeats`."
        table.warnings.append(Notice("repeat_folders", message))
    return captions.described(table)


def _repeats(folder: str) -> str:
    """kohya's `10_cat` asks for each image ten times an epoch."""
    found = filter(None, map(_REPEATS.fullmatch, reversed(folder.split("/"))))
    return next((match[1] for match in found), "")


LAYOUT = Layout(None, _read, explains=_explains)

"""Says what a source's tables hold, for comparing them with the other readings of its folder."""

import posixpath
import re
from collections.abc import Iterable

from shardwright.manifest.columns import LABEL_COLUMNS, MASK_COLUMNS, label_name
from shardwright.manifest.rows import Row
from shardwright.recipe.model import Recipe
from shardwright.sources import pairing
from shardwright.sources.files import is_wanted, stem_of
from shardwright.sources.folders import mask_search
from shardwright.sources.folders.class_tree import classes_among
from shardwright.sources.table import Reading, Source, Table
from shardwright.sources.tables import box_columns, run_table, special_columns

_NAMES_LABELS = re.compile(r"label|annot|truth|class|target|^train|^metadata", re.IGNORECASE)
_OF_THE_HUB = re.compile(r"metadata\.(csv|jsonl|parquet)")


def reading_of(source: Source, recipe: Recipe, names: list[str], table: Table) -> Reading | None:
    """`table` is the first of the tables that have these names."""
    files, head, columns = (
        frozenset(names),
        [row for row in table.peek() if not row.problem],
        table.columns,
    )
    has_labels = not {*LABEL_COLUMNS}.isdisjoint(columns)
    if table.box_attributes is not None or _holds_boxes(columns, head):
        return Reading(files, "boxes", "detection")
    if not {*run_table.SURE_COLUMNS}.isdisjoint(columns):
        return Reading(files, "masks", "segmentation")
    masks = _cells([name for name in columns if name in MASK_COLUMNS], head)
    if "mask" in table.embedded or any(is_wanted(posixpath.basename(cell)) for cell in masks):
        folders = mask_search.search(source).folders if source.is_folder else set()
        return Reading(files | folders, "masks", "labelled-masks" if has_labels else "segmentation")
    if special_columns.holds_pairs(table) or (
        recipe.features.pair and len(special_columns.picture_columns(table)) > 1
    ):
        # Its pictures' folders are explained too, so no other layout takes them for masks or pairs.
        here, cells = (
            posixpath.dirname(names[0]),
            _cells(special_columns.picture_columns(table), head),
        )
        folders = {
            posixpath.dirname(posixpath.normpath(posixpath.join(here, c))) + "/" for c in cells
        }
        return Reading(files | folders, "pairs", None if recipe.features.pair else "pairs")
    has_captions = special_columns.of_captions(table, recipe)
    reading = Reading(files, "labels" if has_labels else "captions" if has_captions else "list")
    if not source.is_folder or len(classes_among(source.seen.images)) < 2:
        return reading
    return _beside_class_folders(source, names[0], table, head, reading)


def _cells(columns: Iterable[str], head: list[Row]) -> list[str]:
    return [cell for name in columns for row in head if (cell := row.cells.get(name))]


def _holds_boxes(columns: list[str], head: list[Row]) -> bool:
    """A column may be called `box` and hold something else."""
    for names in box_columns.candidates(columns):
        cells = _cells(names, head)
        numbers = (len(re.findall(r"\d+(?:\.\d+)?", cell)) for cell in cells)
        if len(names) > 1 or not cells or max(numbers) >= 4:
            return True
    return False


def _beside_class_folders(
    source: Source, name: str, table: Table, head: list[Row], reading: Reading
) -> Reading | None:
    """A table that only lists the images, or repeats their folders, leaves them to be classes."""
    base, has_labels = posixpath.basename(name), reading.kind == "labels"
    is_extracted = name == "manifest.csv" and table.columns[:2] == ["image", "label"]
    if is_extracted and any(cell.startswith("[") for cell in _cells(["label"], head)):
        return reading
    if _OF_THE_HUB.fullmatch(base) and (
        base.endswith(".parquet") or ("file_name" in table.columns and has_labels)
    ):
        return reading
    if reading.kind == "captions":
        is_of_the_hub = _OF_THE_HUB.fullmatch(base)
        return reading._replace(doubt="" if is_of_the_hub else "beside folders that may be classes")
    is_titled = _NAMES_LABELS.search(base) and len(table.columns) > 1
    if not (has_labels or is_titled) or _repeats_the_folders(source, table, head):
        return None
    classes = ", ".join(sorted(classes_among(source.seen.images))[:3])
    return reading._replace(
        kind="labels", doubt=f"that are not the names of its folders ({classes})"
    )


def _repeats_the_folders(source: Source, table: Table, head: list[Row]) -> bool:
    """True if some column has one value for each folder, and another for each other folder."""
    homes: dict[str, str] = {}
    for folder, names in source.seen.images.items():
        homes |= dict.fromkeys(map(stem_of, names), folder)

    def folder_of(row: Row) -> str:
        paths = [cell.replace("\\", "/") for cell in row.cells.values()]
        stated = (posixpath.dirname(path) for path in paths if is_wanted(posixpath.basename(path)))
        known = (homes.get(stem_of(path), "") for path in paths)
        place = pairing.place_of(next(filter(None, (*stated, *known)), ""))
        return next((part for part in reversed(place) if not pairing.split_of(part)), "")

    placed = [(folder, row) for row in head if (folder := folder_of(row))]
    labels = [name for name in table.columns if name in LABEL_COLUMNS]
    for column in labels or table.columns:
        pairs = {(folder, label_name(row.cells.get(column, ""))) for folder, row in placed}
        folders, values = ({pair[side] for pair in pairs} for side in (0, 1))
        are_names = all(pairing.place_of(value) == (folder,) for folder, value in pairs)
        are_numbers = all(value.isdecimal() for value in values)
        if are_names or (
            are_numbers
            and len(pairs) == len(folders) == len(values)
            and not all(f[-1].isdecimal() for f in folders)
        ):
            return True
    return False

"""Open Images: a table of boxes for each split, which names far more images than people fetch."""

import collections
import posixpath
from collections.abc import Iterator

from shardwright.errors import Reject
from shardwright.manifest.columns import label_name
from shardwright.manifest.rows import CORNERS, Annotation, Box, BoxAttribute, Row
from shardwright.manifest.split_names import split_of_folder, split_of_list
from shardwright.recipe.model import Recipe
from shardwright.sources.annotations import export
from shardwright.sources.table import Source, Table
from shardwright.sources.tables import delimited, grid, locating

_COLUMNS = {"imageid", "labelname", *CORNERS}
_ATTRIBUTES: dict[BoxAttribute, str] = {"is_crowd": "isgroupof", "truncated": "istruncated"}


def _claims(name: str, head: bytes) -> bool:
    return name.lower().endswith(".csv") and set(locating.header_of(head)) >= _COLUMNS


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    found, encoding = (
        export.ExportFolder(source, recipe, "Open Images", "open-images"),
        recipe.source.text_encoding,
    )
    files, names = found.claimed(".csv", _claims), _class_names(found, encoding)
    by_id = collections.defaultdict(list)
    for image in (name for name in found.images if "/masks/" not in f"/{name}"):
        cells = {"image": image, "split": split_of_folder(image)}
        row = Row(image, cells, annotation=Annotation([], fractions=True))
        by_id[posixpath.splitext(posixpath.basename(image))[0]].append(row)

    def add(file: str, line: Row) -> None:
        rows = by_id.get(line.cells.get("imageid", ""), [])
        if not rows:
            found.note(
                "boxes_without_image",
                "box(es) are of images that are not in the folder, and were not used",
            )
        for row in rows:
            assert row.annotation
            row.cells["split"] = row.cells["split"] or split_of_list(file)
            try:
                if len(rows) > 1:
                    raise Reject("ambiguous_image", "Several images have this name. Remove one.")
                row.annotation.boxes.append(_box(line, names, f"{file}:{line.place}"))
            except Reject as reject:
                row.problem = row.problem or reject

    def rows() -> Iterator[Row]:
        for file in files:
            found.use(file)
            table = delimited.read(f"{found.folder}/{file}", encoding, grid.Expected(_COLUMNS))
            for line in table.rows:
                add(file, line)
        for row in (row for rows in by_id.values() for row in rows):
            if row.annotation and not (row.annotation.boxes or row.problem):
                found.note(
                    "images_without_annotation",
                    "image(s) are in no table of boxes, and were stored without any",
                )
            yield row

    has_splits = any(map(split_of_list, files)) or any(map(split_of_folder, found.images))
    return found.table(rows(), export.FILES if has_splits else "", None, tuple(_ATTRIBUTES))


def _class_names(found: export.ExportFolder, encoding: str) -> dict[str, str]:
    """Returns the name of each id such as `/m/01g317`. A shared name keeps the id beside it."""
    names: dict[str, str] = {}
    for file in found.names:
        if file.endswith(".csv") and ("class-descriptions" in file or file.endswith("classes.csv")):
            found.use(file)
            lines = delimited.rows(f"{found.folder}/{file}", encoding, grid.Expected(()))
            names |= {cells[0]: label_name(cells[1]) for _, cells in lines if len(cells) > 1}
    uses = collections.Counter(names.values())
    return {id_: name if uses[name] == 1 else f"{name} ({id_})" for id_, name in names.items()}


def _box(line: Row, names: dict[str, str], place: str) -> Box:
    try:
        x0, y0, x1, y1 = (float(line.cells[corner]) for corner in CORNERS)
        label = line.cells["labelname"]
    except (KeyError, ValueError):
        raise Reject("bad_box", f"{place} lacks a class or four numbers. Correct it.") from None
    # -1 stands for unknown.
    attributes = {name: int(line.cells.get(column) == "1") for name, column in _ATTRIBUTES.items()}
    return Box((x0, y0, x1, y1), names.get(label, label), place, attributes)


LAYOUT = export.layout(_read, _claims)

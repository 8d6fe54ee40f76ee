"""Tags of the rows' DICOM files as columns. Only those that an option or the recipe names."""

import contextlib
import dataclasses
import functools
from collections.abc import Iterable

from shardwright import storage
from shardwright.errors import Reject, UsageError
from shardwright.imaging import decode, dicom_files
from shardwright.manifest.columns import IMAGE_COLUMNS, columns_in, fill
from shardwright.manifest.rows import OWN_COLUMNS, Row
from shardwright.recipe.model import Recipe
from shardwright.runtime import parallel
from shardwright.sources import files
from shardwright.sources.table import Table, cell_text
from shardwright.storage.base import open_in_parts

_FILES_TRIED = 20


def added(table: Table, recipe: Recipe, root: str) -> Table:
    features, splits = recipe.features, recipe.splits
    templates = filter(None, (recipe.source.id, splits.group, splits.column))
    named = [*features.columns, *(name for template in templates for name in columns_in(template))]
    if not (
        absent := [
            name for name in dict.fromkeys(named) if name not in (*table.columns, *OWN_COLUMNS)
        ]
    ):
        return table
    usual = (name for name in table.columns if name in IMAGE_COLUMNS)
    template = (
        next(iter(features.path_templates), None)
        or table.inferred.get("image")
        or next(usual, None)
    )
    if not template:
        return table

    def path_of(row: Row) -> str:
        return storage.join(storage.join(root, row.folder), fill(template, row))

    def is_dicom(row: Row) -> bool:
        with contextlib.suppress(Reject):
            return not (row.problem or storage.is_url(path := path_of(row))) and files.is_dicom(
                path
            )
        return False

    if not any(map(is_dicom, table.peek(_FILES_TRIED))):
        return table
    if not dicom_files.is_installed():
        raise UsageError(f"{absent[0]!r} may be a tag of the images. {dicom_files.NEEDS_EXTRA}")
    tags = {name: tag for name in absent if (tag := _keywords().get(name.replace("_", "")))}
    for name in columns_in(splits.group) if splits.group else ():
        if name in absent and name not in tags:
            raise UsageError(
                f"--group asks for {name!r}, which is neither a column of the source nor the "
                "keyword of a DICOM tag, such as PatientID or StudyInstanceUID."
            )

    def with_tags(row: Row) -> Row:
        try:
            row.cells |= {} if row.problem else _cells(path_of(row), tags)
        except storage.Missing as error:
            row.problem = Reject("missing_file", f"{error}. Check the path.")
        except Reject as reject:
            row.problem = reject
        return row

    rows: Iterable[Row] = (parallel.fetch if storage.at(root).slow else map)(with_tags, table.rows)
    return (
        dataclasses.replace(table, columns=[*table.columns, *tags], rows=iter(rows))
        if tags
        else table
    )


@functools.cache
def _keywords() -> dict[str, str]:
    from pydicom.datadict import keyword_dict

    return {keyword.casefold(): keyword for keyword in keyword_dict}


def _cells(path: str, tags: dict[str, str]) -> dict[str, str]:
    from pydicom.multival import MultiValue

    with open_in_parts(storage.at(path), path) as file, decode.decoding():
        if not dicom_files.is_dicom(file.read(dicom_files.HEAD_BYTES)):
            return {}
        file.seek(0)
        header = dicom_files.read(file, stop_before_pixels=True, specific_tags=[*tags.values()])
        found = {name: header.get(tag, header.file_meta.get(tag)) for name, tag in tags.items()}
        return {
            name: cell_text([*map(cell_text, v)] if isinstance(v, MultiValue) else v)
            for name, v in found.items()
        }

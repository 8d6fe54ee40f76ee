"""Manifests: one file, or a glob of files with the same columns."""

import dataclasses
import itertools
import posixpath
import re
from collections.abc import Iterator

from shardwright import storage
from shardwright.errors import UsageError, some
from shardwright.features.protocols import Geometric, HasBoxes
from shardwright.imaging import arrays
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest import columns
from shardwright.manifest.rows import Row
from shardwright.manifest.split_names import split_of_list
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.recipe.model import Recipe
from shardwright.sources import box_table, coco, delimited, glance, grid, typed_tables
from shardwright.sources.folders import is_annotation
from shardwright.sources.table import Layout, Source, Table, folder_of, suffix_of

_OLD_WORKBOOKS = (".xls", ".ods", ".numbers")
_IMAGE_NAME = re.compile("|".join(map(re.escape, IMAGE_SUFFIXES)).encode(), re.IGNORECASE)


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    table, features = _joined(source, recipe), recipe.features
    image = next(iter(features.having(Geometric)), None)
    boxes = next(iter(features.having(HasBoxes).values()), None)
    if image and boxes and table.box_attributes is None:
        path = next(iter(features[image].templates()), None)
        return box_table.group(source.location, table, path, recipe.splits.column, boxes)
    return table


def _joined(source: Source, recipe: Recipe) -> Table:
    paths = _in_folder(source.location) if source.is_folder else source.files()
    first = _file(paths[0], source, recipe)
    if source.is_folder:
        first.warnings.append(_taken(source.location, paths))
    if len(paths) == 1:
        return first
    common = len(storage.common_folder(paths))
    roots = {path.rpartition("/")[0] for path in paths}
    splits = {path: split_of_list(path[common:]) for path in paths}
    named = all(splits.values()) and len(set(splits.values())) > 1
    named &= not (
        recipe.splits.column not in (None, "split") or {*first.columns} & {*columns.SPLIT_COLUMNS}
    )
    if named:
        first.warnings.append("The splits come from the names of the files and their folders.")

    def rows() -> Iterator[Row]:
        tables = itertools.chain([first], (_file(path, source, recipe) for path in paths[1:]))
        for path, table in zip(paths, tables, strict=True):
            _require_alike(first, table, paths[0], path)
            folder = posixpath.relpath(f"/{table.root}", f"/{root}")
            if folder == "." or (source.image_root and len(roots) == 1):
                folder = ""
            for row in table.rows:
                row.place = f"{path[common:]}:{row.place}"
                row.folder = folder
                row.cells |= {"split": splits[path]} if named else {}
                yield row

    root = paths[0][: common - 1] if len(roots) > 1 else first.root
    return dataclasses.replace(
        first, columns=first.columns + ["split"] * named, rows=rows(), root=root
    )


def tables_in(seen: glance.Glance) -> list[str]:
    """Those at the top or one folder down that name image files."""
    return [
        name
        for name, head in seen.heads.items()
        if name.count("/") < 2
        and suffix_of(name) in (".csv", ".tsv", ".jsonl", ".parquet")
        and (_IMAGE_NAME.search(head) or name.endswith("metadata.parquet"))
    ]


def _taken(folder: str, paths: list[str]) -> str:
    beside = {f"{f}/{n}" for f in {folder, *map(folder_of, paths)} for n in storage.children(f)}
    others = sorted(filter(is_annotation, (p[len(folder) + 1 :] for p in beside - set(paths))))
    said = f"The rows are those of {some((path[len(folder) + 1 :] for path in paths), 3)}."
    return said + f" Not used: {some(map(ascii, others), 3)}." * bool(others)


def _in_folder(folder: str) -> list[str]:
    names = tables_in(glance.look(folder))
    splits = set(map(split_of_list, names)) - {""}
    if len(names) != 1 and (not names or len(splits) < len(names)):
        raise UsageError(
            f"{folder} holds {some(names) or 'no table that names images'}. Give the table that "
            "is meant as the source, or pass --layout folders to use none."
        )
    return [f"{folder}/{name}" for name in names]


def _file(path: str, source: Source, recipe: Recipe) -> Table:
    suffix, encoding = suffix_of(path), recipe.source.text_encoding
    if suffix in (".jsonl", ".ndjson"):
        return typed_tables.json_lines(path, encoding)
    if suffix == ".json":
        data = typed_tables.read_whole(path)
        listed = data[:100].lstrip().startswith(b"[")
        return (
            typed_tables.json_array(path, data)
            if listed
            else coco.read(path, data, recipe.labels.first)
        )
    if suffix in (".parquet", ".pq"):
        return typed_tables.parquet(path)
    if suffix in typed_tables.PICKLE_SUFFIXES:
        return typed_tables.pickled(path, source)
    if suffix in (".xlsx", ".xlsm"):
        return typed_tables.workbook(path, _expected(recipe))
    if suffix in _OLD_WORKBOOKS:
        raise UsageError(f"{path}: this kind of workbook is not read. Save it as .xlsx or CSV.")
    if suffix in (*IMAGE_SUFFIXES, *arrays.SUFFIXES, ".xml", ".zip", ".tar"):
        raise UsageError(f"{path} is not a manifest. Give a folder of such files, unpacked.")
    return delimited.read(path, encoding, _expected(recipe))


def _require_alike(first: Table, table: Table, first_path: str, path: str) -> None:
    boxes = {"boxes"} if first.box_attributes != table.box_attributes else set()
    if missing := boxes | (set(first.columns) ^ set(table.columns)):
        raise UsageError(
            f"{first_path} and {path} differ in the columns {some(sorted(missing))}. "
            "Give every file the same columns, or convert them one by one."
        )
    if (first.vocabulary or Vocabulary()) != (table.vocabulary or Vocabulary()):
        raise UsageError(f"{first_path} and {path} list different categories.")


def _expected(recipe: Recipe) -> grid.Expected:
    templates = [t for feature in recipe.features.values() for t in feature.templates()]
    templates += filter(None, (recipe.source.id, recipe.splits.group, recipe.splits.column))
    names = {name for template in templates for name in columns.columns_in(template)}
    names |= {*columns.IMAGE_COLUMNS, *columns.LABEL_COLUMNS, *columns.MASK_COLUMNS}
    names |= {*columns.ID_COLUMNS, *columns.SPLIT_COLUMNS}
    boxes = bool(recipe.features.having(HasBoxes))
    return grid.Expected(
        names | box_table.COLUMNS if boxes else names, recipe.source.columns, boxes
    )


LAYOUT = Layout(lambda source, recipe: True, _read)

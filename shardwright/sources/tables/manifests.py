"""Manifests: one file, or a glob of files with the same columns."""

import contextlib
import dataclasses
import functools
import itertools
import posixpath
import re
from collections.abc import Iterable, Iterator

from shardwright import storage
from shardwright.errors import DataError, Reject, UsageError, some
from shardwright.features.boxes import BoxesFeature
from shardwright.features.category import CategoryFeature
from shardwright.features.image import ImageFeature
from shardwright.features.mask import MaskFeature
from shardwright.features.protocols import Labelled
from shardwright.imaging import arrays, video_names
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest import columns, survey
from shardwright.manifest.rows import Row
from shardwright.manifest.split_names import split_name, split_of_list, usual_order
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources import accounting, blocks
from shardwright.sources.annotations import coco, coco_captions, export, labelme, yolo
from shardwright.sources.files import folder_of, is_wanted, suffix_of
from shardwright.sources.folders.class_tree import classes_among
from shardwright.sources.folders.mask_names import is_named_as_mask
from shardwright.sources.sniff import head_of
from shardwright.sources.table import Layout, Reading, Source, Table
from shardwright.sources.tables import (
    box_columns,
    box_table,
    delimited,
    explaining,
    grid,
    locating,
    parquet,
    run_table,
    special_columns,
    typed_tables,
    vertex,
    webdataset,
)
from shardwright.storage.text import read_as_utf8

_BESIDE_IMAGES = (yolo.LAYOUT.claims, labelme.LAYOUT.claims)
_OLD_WORKBOOKS = (".xls", ".ods", ".numbers")


def _read(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    paths = locating.tables_of(source) if source.is_folder else source.files()
    table = _tables(source, recipe, paths, searched=source.is_folder)
    table.tables = paths
    return table


def _explains(source: Source, recipe: Recipe) -> Reading | None:
    """A table is understood the same by its own name as inside its folder."""
    if not source.is_folder:
        paths = source.files()
        head = next(iter(source.heads.values()), b"")
        is_object = head.startswith(b"{") and not typed_tables.has_object_on_each_line(head)
        if suffix_of(paths[0]) == ".json" and is_object:  # COCO's, which may be large.
            if coco_captions.is_its_file(paths[0], head):
                return Reading(frozenset(source.heads), "captions")
            return Reading(frozenset(source.heads), "boxes", "detection")
        names = list(source.heads) or paths
    elif names := locating.tables_in(source.seen):
        names.sort(key=lambda name: usual_order(split_of_list(name)))
        paths = [f"{source.folder}/{names[0]}"]
    else:
        return None
    try:
        return explaining.reading_of(source, recipe, names, _file(paths[0], source, recipe))
    except (UsageError, DataError):  # Reading it for good will say what is wrong with it.
        is_alone = not source.is_folder or len(classes_among(source.seen.images)) < 2
        return Reading(frozenset(names), "list") if is_alone else None


def _is_webdataset(source: Source, recipe: Recipe) -> bool:
    """True if the source is a WebDataset.

    One tar may as well be a folder, unless its images have classes or captions beside them.
    """
    if recipe.source.layout != "auto" or not (tars := webdataset.tars_of(source)):
        return False
    samples = webdataset.first_samples(tars[0])
    if any("cls" in fields for fields in samples):
        return True
    if tars != [source.location]:
        flat = all("/" not in name for fields in samples for name in fields.values())
        if flat or all(len(fields) > 1 for fields in samples):
            return True
        if not (source.is_folder and source.seen.heads):
            raise UsageError(
                f"{tars[0]} holds folders, and no WebDataset samples. Give one tar as the source, "
                "or unpack them side by side."
            )
        return False
    described = bool(samples) and all(len(f) > 1 and f.keys() & {"json", "txt"} for f in samples)
    heads = source.seen.heads.items()
    claimed = any(claims(name, head) for claims in _BESIDE_IMAGES for name, head in heads if claims)
    return described and not claimed and len(source.seen.images) < 2


def _read_webdataset(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    if not (tars := webdataset.tars_of(source)):
        raise UsageError(f"{source.location} holds no tar. Check --layout.")
    table = _tables(source, recipe, tars, searched=False)
    table.tables = tars
    return table


def _tables(source: Source, recipe: Recipe, paths: list[str], *, searched: bool) -> Table:
    """`searched` is set where the tables were found in a folder, so their images are sought too."""
    features = recipe.features
    key = next(iter(features.having(ImageFeature)), None)
    image = next(iter(features[key].templates()), None) if key else None
    first = _file(paths[0], source, recipe)
    if first.box_attributes is None:
        first.spare = list(filter(None, first.columns))
        special_columns.refuse_pairs_as_labels(source.location, first, recipe)
        if features.pair:
            first.inferred |= special_columns.of_pair(source.location, first, recipe)
        if (
            key
            and not image
            and "image" not in first.inferred
            and (found := locating.image_template(source, first))
        ):
            first.inferred["image"] = found
    template = image or first.inferred.get("image")
    template = template or next((c for c in first.columns if c in columns.IMAGE_COLUMNS), None)
    if not searched and template and paths[1:] == [] and not first.embedded:
        _find_images(source, first, template, paths[0])
    table = _joined(source, recipe, paths, first, template, searched and not first.embedded)
    if "tar" in table.spare and first.embedded:
        table.spare = [name for name in table.spare if name != "tar"]
    if searched and not first.embedded:
        _account_for_folder(source, recipe, table, paths, template)
    if paths[0].endswith("/_classes.csv"):
        table.class_columns = first.columns[1:]
    elif not first.embedded:
        known = {*columns.ID_COLUMNS, *columns.SPLIT_COLUMNS, *columns.columns_in(template or "")}
        known.update(features.columns)
        rest = [name for name in table.spare if name not in known]
        table.class_columns = rest if survey.flag_columns(rest, table.peek()) == rest else []
    if not key or table.box_attributes is not None:
        return table
    table = special_columns.with_captions(table, recipe, template)
    for mask in (feature for feature in features.values() if isinstance(feature, MaskFeature)):
        if mask.rle:
            return run_table.group(source.location, table, image, recipe, mask)
        run_table.refuse_without_order(source.location, table, mask.source)
    for boxes in features.having(BoxesFeature).values():
        return box_table.group(source.location, table, image, recipe, boxes)
    return table


def _find_images(source: Source, table: Table, template: str, path: str) -> None:
    """Looks for the images of a table that was given by its name, if they are not beside it."""
    if source.image_root or source.is_from_memory:
        return
    if (folder := locating.image_folder(source, table, template, path)) != table.root:
        table.root = folder
        message = f"The images were found in {folder}. To use another folder, pass --image-root."
        table.warnings.append(Notice("image_folder_chosen", message))


def _joined(
    source: Source,
    recipe: Recipe,
    paths: list[str],
    first: Table,
    template: str | None,
    searched: bool,
) -> Table:
    def placed(path: str, table: Table) -> Table:
        if searched and template and not source.image_root:
            table.root = locating.image_folder(source, table, template, path)
        return table

    placed(paths[0], first)
    common = len(source.folder) + 1 if searched else len(storage.common_folder(paths))
    splits = {path: split_of_list(path[common:]) for path in paths}
    if first.embedded:
        splits = {path: _split_of_shard(path) for path in paths}
    several = len(set(splits.values())) > 1
    named = all(splits.values()) and (several or searched or bool(first.embedded))
    named &= not (
        recipe.splits.column not in (None, "split") or {*first.columns} & {*columns.SPLIT_COLUMNS}
    )
    if len(paths) == 1 and not named:
        return first
    if first.vocabulary:  # Each file names its classes, and may number them in its own way.
        others = (_file(path, source, recipe).vocabulary for path in paths[1:])
        first.vocabulary = export.joined([first.vocabulary, *others])
    beside = len({folder_of(path) for path in paths}) == 1
    root = first.root if beside and not (searched and paths[1:]) else paths[0][: common - 1]

    def parts() -> Iterator[Iterator[Row]]:
        later = (placed(path, _file(path, source, recipe)) for path in paths[1:])
        for path, table in zip(paths, itertools.chain([first], later), strict=True):
            _require_alike(first, table, paths[0], path, may_lack=searched or bool(first.embedded))
            first.warnings += [one for one in table.warnings if one not in first.warnings]
            folder = posixpath.relpath(f"/{table.root}", f"/{root}")
            if folder == "." or (source.image_root and beside):
                folder = ""
            file = f"{path[common:]}:" if len(paths) > 1 else ""
            split = splits[path] if named else ""
            id_from = template if searched and folder else None
            yield blocks.through(
                functools.partial(_in_file, file, folder, split, id_from), table.rows
            )

    rows: Iterator[Row] = itertools.chain.from_iterable(parts())
    if isinstance(first.rows, blocks.Cuttable):
        rows = blocks.Cuttable(rows, lambda: (b for part in parts() for b in blocks.of(part)))
    splits_from = "the names of the tables and their folders" if named else ""
    names = [*first.columns, "split"] if named else first.columns
    return dataclasses.replace(first, columns=names, rows=rows, root=root, splits_from=splits_from)


def _in_file(
    file: str, folder: str, split: str, id_from: str | None, rows: Iterable[Row]
) -> Iterator[Row]:
    for row in rows:
        row.place, row.folder = file + row.place, folder
        if split:
            row.cells["split"] = split
        if id_from:  # Each split may have an a.jpg.
            with contextlib.suppress(Reject):
                row.id = f"{folder}/{columns.fill(id_from, row.cells)}"
        yield row


def _account_for_folder(
    source: Source, recipe: Recipe, table: Table, paths: list[str], image: str | None
) -> None:
    start, read = len(source.folder) + 1, table.rows

    def rows() -> Iterator[Row]:
        names = accounting.without_outputs(list(storage.walk(source.folder)))
        used, listed = set(paths), {f"{source.folder}/{name}": name for name in names}
        parts = [] if source.image_root else locating.parts_beside(table.root, source)
        for row in read:
            with contextlib.suppress(Reject):
                name = columns.fill(image or columns.PATH, row.cells)
                holders = [part for part in parts if f"{part}/{name}" in listed]
                if len(holders) > 1:
                    detail = f"It lies in {some(holders)}. Remove one."
                    row.problem = row.problem or Reject("ambiguous_image", detail)
                elif holders and holders != [table.root]:
                    row.folder = f"../{posixpath.basename(holders[0])}"
                for cell in [name, *row.cells.values()]:
                    if is_wanted(cell.rpartition("/")[2]):
                        folder = storage.join(table.root, row.folder)
                        used.add(storage.normal(storage.join(folder, cell)))
            yield row
        left = [name for path, name in listed.items() if path not in used]
        tables = some((path[start:] for path in paths), 3)
        if not source.image_root:
            images = {name for name in names if is_wanted(name) and not is_named_as_mask(name)}
            bare = [name for name in left if name in images]
            what = f"images out of {tables}"
            accounting.require_explained(source, recipe, "manifest", bare, len(images), what)
        table.warnings += accounting.unused(left, f"are not named in {tables}")

    table.rows = rows()


def _file(path: str, source: Source, recipe: Recipe) -> Table:
    suffix, encoding = suffix_of(path), recipe.source.text_encoding
    is_lines = suffix == ".json" and typed_tables.has_object_on_each_line(head_of(path, encoding))
    if is_lines or suffix in (".jsonl", ".ndjson"):
        table = typed_tables.json_lines(path, encoding)
        return vertex.as_plain_table(path, table) if vertex.is_its_table(table) else table
    if suffix == ".json":
        data = read_as_utf8(path, encoding)
        listed = data[:100].lstrip().startswith(b"[")
        return (
            typed_tables.json_array(path, data) if listed else coco.read(path, data, recipe, source)
        )
    if suffix in (".parquet", ".pq"):
        return parquet.read(path, _label_columns(recipe), recipe.labels.first)
    if webdataset.TAR.search(path):
        return webdataset.read(path, encoding)
    if suffix in typed_tables.PICKLE_SUFFIXES:
        return typed_tables.pickled(path, source)
    if suffix in (".xlsx", ".xlsm"):
        return typed_tables.workbook(path, _expected(recipe))
    if suffix == ".zip":
        raise UsageError(
            f"{path} is one of several zips. Give one of them, or unpack them together."
        )
    if suffix in video_names.SUFFIXES:
        return _of_one_video(path)
    if suffix in _OLD_WORKBOOKS:
        raise UsageError(f"{path}: this kind of workbook is not read. Save it as .xlsx or CSV.")
    if suffix in (*IMAGE_SUFFIXES, *arrays.SUFFIXES, ".xml", ".7z", ".rar", ".zst"):
        raise UsageError(f"{path} is not a manifest. Give a folder of such files, unpacked.")
    return delimited.read(path, encoding, _expected(recipe))


def _of_one_video(path: str) -> Table:
    """A video that is given by its name, or by a pattern, is a table of one row."""
    return Table(["path"], iter([Row("1", {"path": posixpath.basename(path)})]), folder_of(path))


def _require_alike(first: Table, table: Table, first_path: str, path: str, may_lack: bool) -> None:
    """Kaggle's `test.csv` lacks the labels."""
    boxes = {"boxes"} if (first.box_attributes is None) != (table.box_attributes is None) else set()
    differing = boxes | (set(first.columns) ^ set(table.columns))
    if differing and may_lack and differing <= set(first.columns):
        table.warnings.append(
            Notice(
                "columns_missing",
                f"{path} lacks {some(sorted(differing))}, so those cells are empty.",
            )
        )
    elif differing:
        raise UsageError(
            f"{first_path} and {path} differ in the columns {some(sorted(differing))}. "
            "Give every file the same columns, or convert them one by one."
        )
    coco.require_same_keypoints(first, table, f"{first_path} and {path}")


def _split_of_shard(path: str) -> str:
    """Hugging Face names a file after its split, whatever that is called."""
    name = "/".join(path.split("/")[-2:])
    own = re.fullmatch(r".*/([a-zA-Z]\w*)-\d{5}-of-\d{5}[^/]*", name)
    return (
        split_name(own[1])
        if own
        else split_of_list(posixpath.basename(name)) or split_of_list(name)
    )


def _label_columns(recipe: Recipe) -> list[str]:
    features = recipe.features
    labels = [features[key] for key in features.having(Labelled) if features[key].role == "label"]
    labels += features.having(CategoryFeature).values()
    templates = (
        part for f in labels for t in f.templates() for part in ([t] if "{" in t else t.split(","))
    )
    given = [name for template in templates for name in columns.columns_in(template)]
    usual = [*columns.LABEL_COLUMNS] if labels else []
    if features.having(BoxesFeature):
        usual.append("objects")
    is_named = any(f.role == "label" and f.templates() for f in labels)
    return given if is_named else [*usual, *given]


def _expected(recipe: Recipe) -> grid.Expected:
    templates = [
        t for feature in recipe.features.values() for t in (*feature.templates(), *feature.cells())
    ]
    templates += filter(None, (recipe.source.id, recipe.splits.group, recipe.splits.column))
    names = {name for template in templates for name in columns.columns_in(template)}
    names |= {*columns.IMAGE_COLUMNS, *columns.LABEL_COLUMNS, *columns.MASK_COLUMNS, "url"}
    names |= {*columns.ID_COLUMNS, *columns.SPLIT_COLUMNS, "caption"}
    boxes = bool(recipe.features.having(BoxesFeature))
    names |= {*run_table.COLUMNS} if recipe.features.in_role("mask") else set()
    return grid.Expected(
        names | box_columns.NAMES if boxes else names, recipe.source.columns, boxes
    )


WEBDATASET = Layout(_is_webdataset, _read_webdataset)
LAYOUT = Layout(None, _read, explains=_explains)

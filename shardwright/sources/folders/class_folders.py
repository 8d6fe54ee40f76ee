"""Folders as manifests: a folder for each class, or a folder for each sample."""

import itertools
from collections.abc import Iterator

from shardwright import storage
from shardwright.errors import Reject, UsageError, some
from shardwright.features.image import ImageFeature
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.rows import Row
from shardwright.manifest.split_names import is_usual_split
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources.files import BARE, is_annotation, is_bare, is_dicom, is_wanted, subfolders
from shardwright.sources.folders import split_lists
from shardwright.sources.folders.class_tree import Tree
from shardwright.sources.table import Layout, Source, Table

_FILES_NAMED = 3


def _classes(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    """`[split/][class/]file`. Folders below a class belong to that class."""
    folder, features = source.location, recipe.features
    readers = (features[key] for key in (*features.having(ImageFeature), *features))
    suffixes = next((f.suffixes for f in readers if f.suffixes), IMAGE_SUFFIXES)
    if any(is_dicom(f"{source.folder}/{name}") for name in source.seen.bare):
        suffixes += (BARE,)
    tree = Tree(folder, suffixes, literal=recipe.source.layout == "folders")
    if tree.doubtful and not recipe.splits.column:
        if recipe.source.layout != "folders":
            raise UsageError(
                f"{folder} holds {some(tree.doubtful)}, which may be classes or splits. "
                "--layout folders takes them for classes, and --split-column split for splits."
            )
        tree.splits = {}
    columns = ["path"]
    if tree.splits:
        columns.append("split")
    if tree.has_folders:
        columns.append("label")
    warnings = [
        Notice("wrapper_folder", f"{name} only wraps other folders, so it is no class.")
        for name in tree.wrappers()
    ]

    def rows() -> Iterator[Row]:
        skipped, numbers, unused = 0, itertools.count(1), list[str]()
        with_splits: dict[str, None] = {}
        for name in storage.walk(folder):
            is_other = (
                BARE in suffixes
                and is_bare(name)
                and not (name[-1].isdecimal() or is_dicom(f"{folder}/{name}"))
            )
            if is_other or not is_wanted(name, suffixes):
                if any(name.endswith(one) for one in lists):
                    continue
                skipped += 1
                if len(unused) < _FILES_NAMED and is_annotation(name):
                    unused.append(name)
                continue
            text = _printable(name)
            cells = dict(zip(columns, parts := [text, *tree.folders_of(text)], strict=False))
            if len(parts) > len(columns) and is_usual_split(parts[len(columns)]):
                with_splits[parts[len(columns) - 1]] = None
            problem = Reject("bad_name", "The file's name is not UTF-8. Rename it.")
            yield Row(str(next(numbers)), cells, None if text == name else problem)
        if unused and recipe.source.layout == "auto":
            # That module knows every layout, this one too.
            from shardwright.sources.recognition import refuse_if_missed

            refuse_if_missed(source, unused)
        if with_splits:
            warnings.append(
                Notice(
                    "splits_inside_classes",
                    f"The class(es) {some(with_splits, 3)} hold folders named like splits, which "
                    "were "
                    "not used. Splits lie above their classes, and nothing else beside them.",
                )
            )
        if skipped:
            among = f", such as {', '.join(map(_printable, unused))}" if unused else ""
            warnings.append(
                Notice(
                    "files_skipped",
                    f"Skipped {skipped:,} file(s) that are hidden or not images{among}.",
                )
            )

    table = Table(columns, rows(), folder, warnings=warnings, splits_from="the folders' names")
    is_auto = recipe.source.layout == "auto"
    lists = split_lists.apply(source, table, "path", recipe.source.text_encoding) if is_auto else []
    return table


def _samples(source: Source, _recipe: Recipe, _scratch: str | None) -> Table:
    """Reads each subfolder as a row whose `id` is its name. Numbers are in numeric order."""
    folder = source.location
    names = sorted(subfolders(folder), key=lambda n: (0, int(n), n) if n.isdecimal() else (1, 0, n))
    rows = (Row(str(number), {"id": _printable(name)}) for number, name in enumerate(names, 1))
    return Table(["id"], rows, folder)


def _printable(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


SAMPLES = Layout(lambda source, r: source.is_folder and r.source.layout == "samples", _samples)
CLASSES = Layout(lambda source, _: source.is_folder, _classes)

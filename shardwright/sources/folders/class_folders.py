"""Folders as manifests: a folder for each class, or a folder for each sample."""

import itertools
from collections.abc import Collection, Iterator

from shardwright import storage
from shardwright.errors import Reject, UsageError, some
from shardwright.features.image import ImageFeature
from shardwright.imaging import video_names
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.rows import Row
from shardwright.manifest.split_names import is_usual_split
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources import accounting, licence_files
from shardwright.sources.files import (
    BARE,
    is_annotation,
    is_bare,
    is_dicom,
    is_wanted,
    subfolders,
    suffix_of,
)
from shardwright.sources.folders import split_lists
from shardwright.sources.folders.class_tree import Tree
from shardwright.sources.table import Layout, Source, Table

_FILES_LOOKED_AT = 12


def suffixes_for(source: Source, recipe: Recipe) -> tuple[str, ...]:
    """Returns the suffixes of the files that become rows."""
    features = recipe.features
    readers = (features[key] for key in (*features.having(ImageFeature), *features))
    suffixes = next((f.suffixes for f in readers if f.suffixes), IMAGE_SUFFIXES)
    if any(is_dicom(f"{source.folder}/{name}") for name in source.seen.bare):
        suffixes += (BARE,)
    return suffixes + video_names.SUFFIXES if features.reads_videos else suffixes


def read_classes(
    source: Source, recipe: Recipe, _scratch: str | None, used: Collection[str] = ()
) -> Table:
    """`[split/][class/]file`. Folders below a class belong to that class.

    `used` are the files beside the images that another layout reads.
    """
    folder, suffixes = source.location, suffixes_for(source, recipe)
    tree = Tree(folder, suffixes, literal=recipe.source.layout == "folders")
    if tree.doubtful and not recipe.splits.column:
        if recipe.source.layout != "folders":
            raise UsageError(
                f"{folder} holds {some(tree.doubtful)}, which may be classes or splits. "
                "--layout folders takes them for classes, and --split-column split for splits."
            )
        tree.splits = {}
    columns = ["path"]
    if tree.splits or tree.has_splits_in_classes:
        columns.append("split")
    if tree.has_classes:
        columns.append("label")
    warnings = [
        Notice("wrapper_folder", f"{name} only wraps other folders, so it was not read as a class.")
        for name in tree.wrappers()
    ]

    def rows() -> Iterator[Row]:
        skipped, numbers = list[str](), itertools.count(1)
        with_splits: dict[str, None] = {}
        for name in storage.walk(folder):
            is_other = (
                BARE in suffixes
                and is_bare(name)
                and not (name[-1].isdecimal() or is_dicom(f"{folder}/{name}"))
            )
            if is_other or not is_wanted(name, suffixes):
                is_used = name in used or licence_files.is_carried(source, f"{folder}/{name}")
                if not (is_used or any(name.endswith(one) for one in lists)):
                    skipped.append(name)
                continue
            text = _printable(name)
            cells = dict(zip(columns, parts := [text, *tree.folders_of(text)], strict=False))
            if len(parts) > len(columns) and is_usual_split(parts[len(columns)]):
                with_splits[parts[len(columns) - 1]] = None
            problem = Reject(
                "bad_name", "The file's name is not UTF-8, so it cannot be stored. Rename it."
            )
            yield Row(str(next(numbers)), cells, None if text == name else problem)
        visible = accounting.without_outputs(skipped)
        if videos := [n for n in visible if video_names.is_named_so(n) and n[-3:] != ".ts"]:
            _speak_of_videos(folder, videos, next(numbers) - 1, warnings, is_auto=is_auto)
        if is_auto and not used and (unused := _one_of_each_kind(visible)):
            # That module knows every layout, this one too.
            from shardwright.sources.recognition import refuse_if_missed

            refuse_if_missed(source, recipe, unused)
        if with_splits:
            warnings.append(
                Notice(
                    "splits_inside_classes",
                    f"The class(es) {some(with_splits, 3)} hold folders named like splits, which "
                    "were not used. To use them as splits, arrange the folders as SPLIT/CLASS, "
                    "with nothing else beside the splits.",
                )
            )
        if skipped:
            among = f": {accounting.places(map(_printable, visible))}" if visible else ""
            warnings.append(
                Notice(
                    "files_skipped",
                    f"Skipped {len(skipped):,} file(s) that are hidden or not images{among}.",
                )
            )

    table = Table(columns, rows(), folder, warnings=warnings, splits_from="the folders' names")
    is_auto, reads_lists = recipe.source.layout == "auto", recipe.source.layout != "folders"
    lists = (
        split_lists.apply(source, table, "path", recipe.source.text_encoding) if reads_lists else []
    )
    return table


def _speak_of_videos(
    folder: str, videos: list[str], images: int, warnings: list[Notice], *, is_auto: bool
) -> None:
    found = f"{len(videos):,} video(s): {accounting.places(map(_printable, videos))}"
    if not images or (is_auto and len(videos) > images):
        others = " --layout folders takes only the images." if images else ""
        raise UsageError(f"{folder} holds {found}. {video_names.USE_FRAMES}{others}")
    warnings.append(Notice("videos_unused", f"Skipped {found}. {video_names.USE_FRAMES}"))


def _one_of_each_kind(names: list[str]) -> list[str]:
    """Returns some possible annotations: one for each folder and suffix."""
    kinds = {(n.rpartition("/")[0], suffix_of(n)): n for n in reversed(names) if is_annotation(n)}
    return sorted(kinds.values())[:_FILES_LOOKED_AT]


def _samples(source: Source, _recipe: Recipe, _scratch: str | None) -> Table:
    """Reads each subfolder as a row whose `id` is its name. Numbers are in numeric order."""
    folder = source.location
    names = sorted(subfolders(folder), key=lambda n: (0, int(n), n) if n.isdecimal() else (1, 0, n))
    rows = (Row(str(number), {"id": _printable(name)}) for number, name in enumerate(names, 1))
    return Table(["id"], rows, folder)


def _printable(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


SAMPLES = Layout(lambda source, r: source.is_folder and r.source.layout == "samples", _samples)
CLASSES = Layout(None, read_classes)

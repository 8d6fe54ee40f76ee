"""Reads Pascal VOC's flat folder of images and its lists of splits, for boxes and for masks."""

import collections
import re

from shardwright import storage
from shardwright.errors import Reject
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.rows import Row
from shardwright.notices import Notice
from shardwright.recipe.model import Recipe
from shardwright.sources import accounting, files
from shardwright.sources.files import stem_of
from shardwright.sources.folders import mask_names
from shardwright.sources.table import Source
from shardwright.storage.text import text_lines

_LISTS = {"trainval": "train", "train": "train", "val": "val", "test": "test"}


def subfolder(folder: str, *names: str) -> str | None:
    found = {name.lower(): name for name in files.subfolders(folder)}
    return next((f"{folder}/{found[name]}" for name in names if name in found), None)


def images(root: str) -> tuple[str, dict[str, list[str]]]:
    """Returns the images' folder, and their names by stem."""
    folder, found = subfolder(root, "jpegimages", "images") or root, collections.defaultdict(list)
    for name in files.files_in(folder, IMAGE_SUFFIXES):
        found[stem_of(name)].append(name)
    return folder, dict(found)


def only_image(alike: list[str], stated: str = "") -> str:
    if len(alike) > 1 and stated not in alike:
        raise Reject("ambiguous_image", f"It may describe {' or '.join(alike)}. Rename one.")
    return stated if stated in alike else alike[0]


class SplitLists:
    def __init__(self, root: str, task: str, encoding: str) -> None:
        self.source = f"ImageSets/{task}"
        self._listed: dict[str, dict[str, None]] = collections.defaultdict(dict)
        folder = f"{root}/{self.source}"
        for name in _LISTS:
            if storage.exists(path := f"{folder}/{name}.txt"):
                for line in text_lines(path, encoding):
                    self._listed[line.strip()][name] = None
        # VoTT writes only a list for each class and split, of "a.jpg -1".
        for name in () if self._listed else files.files_in(folder, (".txt",)):
            if (split := stem_of(name).rpartition("_")[2]) in _LISTS:
                for line in text_lines(f"{folder}/{name}", encoding):
                    image = re.sub(r"\s+-?[01]$", "", line.strip())
                    self._listed[stem_of(image) if files.is_wanted(image) else image][split] = None
        self.columns = ["split"] if self._listed else []
        self.twice = sum(
            len(own.keys() - {"trainval"}) > 1 for id_, own in self._listed.items() if id_
        )

    def place(self, row: Row) -> Row:
        listed = self._listed.get(row.cells["id"], ())
        last = next((split for name, split in reversed(_LISTS.items()) if name in listed), None)
        row.cells["split"] = last or "unassigned"
        return row

    def warnings(self) -> list[Notice]:
        message = (
            f"{self.twice:,} image(s) are in several lists of {self.source}, and went into "
            "the last of train, val and test."
        )
        return [Notice("images_in_several_splits", message)] if self.twice else []


def account(source: Source, recipe: Recipe, layout: str, used: set[str], what: str) -> list[Notice]:
    """Names the files that are not `used`. With a `layout`, it stops if many are images."""
    names = accounting.without_outputs(list(storage.walk(source.folder)))
    left = [n for n in names if n not in used and not n.lower().startswith("imagesets/")]
    if layout:
        bare = [n for n in left if files.is_wanted(n) and not mask_names.is_named_as_mask(n)]
        total = len(bare) + sum(
            files.is_wanted(n) and not mask_names.is_named_as_mask(n) for n in used
        )
        accounting.require_explained(
            source, recipe, layout, bare, total, f"images without a {what}"
        )
    return list(accounting.unused(left, f"have no {what}, or are of another kind"))


def with_train(splits: dict[str, str]) -> dict[str, str]:
    """Puts what lies at the top, beside `test/`, into train, unless a folder is named for that."""
    named = set(splits.values())
    if named == {"train", ""}:  # Among DAVIS's sequences is one of a train.
        return dict.fromkeys(splits, "")
    rest = "train" if named - {""} and "train" not in named else ""
    return {name: split or rest for name, split in splits.items()}

"""Reads a YOLO folder's classes and splits from `data.yaml`, or from darknet's files."""

import itertools
import posixpath
import re
import shlex
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from shardwright.errors import UsageError, some
from shardwright.manifest.columns import label_name
from shardwright.manifest.split_names import (
    is_usual_split,
    split_name,
    split_of_folder,
    usual_order,
)
from shardwright.manifest.vocabulary import told_apart
from shardwright.notices import Notice
from shardwright.recipe import naming
from shardwright.sources import pairing
from shardwright.sources.annotations.export import ExportFolder, split_in
from shardwright.sources.tables import typed_tables
from shardwright.storage.text import read_text, text_lines

CLASS_LISTS = ("classes", "_classes", "classnames", "class_names", "predefined_classes", "labels")
_NAME_FILES = re.compile(
    rf"(^|/)({'|'.join(CLASS_LISTS)})\.txt$|\.names$|_darknet\.labels$", re.IGNORECASE
)
_SETTINGS = (".yaml", ".yml", ".data")


@dataclass
class Config:
    names: dict[int, str] = field(default_factory=dict)
    file: str = ""
    first: int = 0
    keypoints: list[str] = field(default_factory=list)
    keypoint_fields: int = 0
    flip_idx: list[int] = field(default_factory=list)
    task: str = ""
    entries: list[tuple[str, str]] = field(default_factory=list)
    """Each split with a folder or a list of its images, as written."""


def read(found: ExportFolder) -> Config:
    top = [name for name in found.names if "/" not in name]
    tables = {name: _table(found, name) for name in top if name.endswith(_SETTINGS)}
    tables = {name: table for name, table in tables.items() if table.keys() & {"names", "train"}}
    given = found.recipe.source.annotations or ()
    tables = {name: one for name, one in tables.items() if name in given} or tables
    config, configs = Config(), {name: _config_of(found, name, one) for name, one in tables.items()}
    if any(one != other for one, other in itertools.pairwise(configs.values())):
        options = some(f"--annotations {shlex.quote(name)}" for name in tables)
        raise UsageError(
            f"{found.folder} holds several YOLO settings that differ. Choose: {options}"
        )
    for name, config in configs.items():
        config.file = name
    if not config.entries:
        lists = (name for name in top if name.endswith(".txt") and is_usual_split(name[:-4]))
        config.entries = [(split_name(name[:-4]), name) for name in lists]
    return config


def _config_of(found: ExportFolder, name: str, table: dict[str, Any]) -> Config:
    with typed_tables.reading(f"{found.folder}/{name}", "a YOLO dataset's settings"):
        return _config(table)


class ClassLists:
    """Gives each label file the class list that belongs to it: that in the nearest folder."""

    def __init__(self, found: ExportFolder, config: Config, files: list[str]) -> None:
        self._found, self._lists = found, {config.file: config.names} if config.names else {}
        for name in found.names:
            if _NAME_FILES.search(name):
                lines = enumerate(_lines(found, name))
                self._lists[name] = told_apart({at: label_name(line) for at, line in lines if line})
            elif (
                "/" in name
                and name.endswith(_SETTINGS)
                and "names" in (table := _table(found, name))
            ):
                self._lists[name] = _config_of(found, name, table).names
        self._lists = {name: names for name, names in self._lists.items() if names}
        folders = dict.fromkeys(map(posixpath.dirname, files))
        self._by_folder = {folder: self._nearest(folder) for folder in folders}
        self.in_use = [config.names, *self._by_folder.values()]
        if len({tuple(names.items()) for names in self._lists.values()}) > 1:
            message = (
                f"{some(self._lists, 3)} list different classes, so each label file was read with "
                "the nearest. --annotations FILE chooses one for all."
            )
            found.warnings.append(Notice("class_lists_differ", message))

    def of(self, file: str) -> dict[int, str]:
        return self._by_folder[posixpath.dirname(file)]

    def _nearest(self, folder: str) -> dict[int, str]:
        def nearness(name: str) -> tuple[bool, int]:
            home = posixpath.dirname(name)
            is_above = f"{folder}/".startswith(f"{home}/") or not home
            shared = pairing.words_of(pairing.place_of(home)) & pairing.words_of(
                pairing.place_of(folder)
            )
            return is_above or bool(shared), len(home) if is_above else len(shared)

        chosen = [
            name for name in self._lists if name in (self._found.recipe.source.annotations or ())
        ]
        if not (names := chosen or list(self._lists)):
            return {}
        best = max(map(nearness, names))
        nearest = [name for name in names if nearness(name) == best]
        if any(self._lists[name] != self._lists[nearest[0]] for name in nearest):
            options = some(f"--annotations {shlex.quote(name)}" for name in nearest)
            raise UsageError(
                f"{self._found.folder} holds lists of different classes, and any may belong to the "
                f"label files in {folder or 'it'}. Choose: {options}"
            )
        return self._lists[nearest[0]]


def splits_of(found: ExportFolder, config: Config) -> dict[str, str]:
    """Returns the split of each image that is part of the dataset."""
    if not config.entries:
        return {image: split_in(posixpath.dirname(image)) for image in found.images}
    splits: dict[str, str] = {}
    for split, entry in config.entries:
        for image in _images(found, split, entry):
            if (first := splits.setdefault(image, split)) != split:
                found.note(
                    "images_in_several_splits",
                    f"image(s) are listed for {first} and {split}, and went into {first}",
                )
    return splits


def _table(found: ExportFolder, name: str) -> dict[str, Any]:
    import yaml

    with typed_tables.reading(f"{found.folder}/{name}", "a YOLO dataset's settings"):
        found.use(name)
        text = read_text(f"{found.folder}/{name}", found.source.text_encoding)
        if name.endswith(".data"):
            return dict(re.findall(r"^\s*(\w+)\s*=\s*(.*?)\s*$", text, re.MULTILINE))
        # This loader builds nothing but text, so a class may be called `no` or `007`.
        table = yaml.load(text, yaml.BaseLoader)
    return table if isinstance(table, dict) else {}


def _config(table: dict[str, Any]) -> Config:
    names = table.get("names")
    pairs = (
        enumerate(names)
        if isinstance(names, list)
        else names.items()
        if isinstance(names, dict)
        else ()
    )
    config = Config(told_apart({int(at): label_name(name.strip()) for at, name in pairs}))
    if config.names and int(table.get("nc", len(config.names))) != len(config.names):
        raise ValueError(f"nc is {table['nc']}, but it names {len(config.names)} classes")
    count, config.keypoint_fields = map(int, table.get("kpt_shape", (0, 2)))
    if config.keypoint_fields not in (2, 3) or not 0 <= count <= 10_000:
        raise ValueError("kpt_shape is a count of keypoints, and 2 or 3")
    named = table.get("kpt_names", [])
    named = next(iter(named.values()), []) if isinstance(named, dict) else named
    config.keypoints = list(map(str, named if len(named) == count else range(count)))
    config.flip_idx, config.task = [*map(int, table.get("flip_idx") or ())], table.get("task", "")
    if count and config.flip_idx and sorted(config.flip_idx) != list(range(count)):
        raise ValueError(f"flip_idx must hold each of the numbers 0 to {count - 1} once")
    # Any other split is known by its folder, as `extract` writes it.
    for key in (k for k in table if is_usual_split(k) or table[k] == f"images/{naming.safe(k)}"):
        entries = table[key] if isinstance(table[key], list) else [table[key]]
        written = (entry for entry in entries if entry not in ("", "null", "~"))
        config.entries += (
            (split_name(key), posixpath.join(table.get("path", ""), e)) for e in written
        )
    config.entries.sort(key=lambda entry: usual_order(entry[0]))
    return config


def _images(found: ExportFolder, split: str, entry: str) -> list[str]:
    for path in _shortened(entry):
        if path in found.names:
            return [_listed(found, path, line) for line in _lines(found, path) if line]
        if below := [
            image for image in found.images if image.startswith(f"{path}/") or path == "."
        ]:
            return below
    named = [image for image in found.images if split_of_folder(image) == split]
    instead = f"The {len(named):,} image(s) in folders of that split's name were taken."
    found.warnings.append(
        Notice(
            "split_not_found",
            f"{entry[:200]!a} is given for {split}, and is not in the folder. "
            + (instead if named else "That split was left out."),
        )
    )
    return named


def _listed(found: ExportFolder, file: str, line: str) -> str:
    path = posixpath.join(posixpath.dirname(file), line) if line.startswith("./") else line
    return next((name for name in _shortened(path) if name in found.names), path)


def _shortened(path: str) -> Iterator[str]:
    """Paths are written from wherever training ran, so leading folders go, but never a split's."""
    parts = posixpath.normpath(path.replace("\\", "/")).split("/")
    for at, part in enumerate(parts):
        yield "/".join(parts[at:])
        if split_of_folder(f"{part}/"):
            return


def _lines(found: ExportFolder, name: str) -> list[str]:
    found.use(name)
    return [
        line.strip() for line in text_lines(f"{found.folder}/{name}", found.source.text_encoding)
    ]

"""Reads a YOLO folder's classes and splits from `data.yaml`, or from darknet's files."""

import posixpath
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from shardwright.errors import UsageError, some
from shardwright.manifest.columns import label_name
from shardwright.manifest.split_names import is_usual_split, split_name, split_of_folder
from shardwright.notices import Notice
from shardwright.sources.annotations.export import ExportFolder
from shardwright.sources.tables import typed_tables
from shardwright.storage.text import read_text, text_lines

_NAME_FILES = re.compile(r"(^|/)classes\.txt$|\.names$", re.IGNORECASE)


@dataclass
class Config:
    names: dict[int, str] = field(default_factory=dict)
    first: int = 0
    keypoints: list[str] = field(default_factory=list)
    keypoint_fields: int = 0
    flip_idx: list[int] = field(default_factory=list)
    task: str = ""
    entries: list[tuple[str, str]] = field(default_factory=list)
    """Each split with a folder or a list of its images, as written."""


def read(found: ExportFolder, encoding: str) -> Config:
    top = [name for name in found.names if "/" not in name]
    tables = {
        name: _table(found, name) for name in top if name.endswith((".yaml", ".yml", ".data"))
    }
    tables = {name: table for name, table in tables.items() if table.keys() & {"names", "train"}}
    if len(tables) > 1:
        raise UsageError(f"{found.folder} holds {some(tables)}. Move away all but the one meant.")
    config = Config()
    for name, table in tables.items():
        with typed_tables.reading(f"{found.folder}/{name}", "a YOLO dataset's settings"):
            config = _config(table)
    if not config.entries:
        lists = (name for name in top if name.endswith(".txt") and is_usual_split(name[:-4]))
        config.entries = [(split_name(name[:-4]), name) for name in lists]
    files = (
        {}
        if config.names
        else {n: _lines(found, n, encoding) for n in found.names if _NAME_FILES.search(n)}
    )
    if len({tuple(lines) for lines in files.values()}) > 1:
        raise UsageError(f"{some(files)} in {found.folder} list different classes. Keep one.")
    for lines in files.values():
        config.names = {at: label_name(line) for at, line in enumerate(lines) if line}
    return config


def splits_of(found: ExportFolder, config: Config, encoding: str) -> dict[str, str]:
    """Returns the split of each image that is part of the dataset."""
    if not config.entries:
        return {image: split_of_folder(image) for image in found.images}
    splits: dict[str, str] = {}
    for split, entry in config.entries:
        for image in _images(found, split, entry, encoding):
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
        text = read_text(f"{found.folder}/{name}")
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
    config = Config({int(at): label_name(name.strip()) for at, name in pairs})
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
    for key in filter(is_usual_split, table):
        entries = table[key] if isinstance(table[key], list) else [table[key]]
        written = (entry for entry in entries if entry not in ("", "null", "~"))
        config.entries += (
            (split_name(key), posixpath.join(table.get("path", ""), e)) for e in written
        )
    config.entries.sort(key=lambda entry: ("train", "val", "test").index(entry[0]))
    return config


def _images(found: ExportFolder, split: str, entry: str, encoding: str) -> list[str]:
    for path in _shortened(entry):
        if path in found.names:
            return [_listed(found, path, line) for line in _lines(found, path, encoding) if line]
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


def _lines(found: ExportFolder, name: str, encoding: str) -> list[str]:
    found.use(name)
    return [line.strip() for line in text_lines(f"{found.folder}/{name}", encoding)]

"""A bounded look into a folder, which is enough to tell its layout."""

import collections
import functools
import re
from dataclasses import dataclass, field

from shardwright import storage
from shardwright.containers import format_by_name
from shardwright.dataset import metadata
from shardwright.imaging import video_names
from shardwright.manifest.split_names import split_of_folder
from shardwright.runtime import parallel
from shardwright.sources import files
from shardwright.storage.base import FIRST_CHILDREN
from shardwright.storage.text import to_utf8

_TELLING = re.compile(r"ann|label|mask|image|train|val|test|^gt", re.IGNORECASE)
_DEPTH, _SUBFOLDERS, _FOLDERS, _FILES_OF_A_SUFFIX = 3, 6, 40, 8
_HEAD_BYTES = 1 << 16
# These lie among the images, so they are asked for by name where a listing is cut short.
_USUAL_FILES = (
    "metadata.csv", "metadata.jsonl", "metadata.parquet", "_annotations.coco.json",
    "_annotations.createml.json", "_annotations.csv", "_classes.csv", "annotations.xml",
)  # fmt: skip


@dataclass
class Sniffed:
    """Names are relative, and those of folders end in a slash."""

    folders: list[str] = field(default_factory=list)
    images: dict[str, list[str]] = field(default_factory=dict)
    """The names of the images in each folder that has any."""
    videos: dict[str, list[str]] = field(default_factory=dict)
    arrays: dict[str, list[str]] = field(default_factory=dict)
    heads: dict[str, bytes] = field(default_factory=dict)
    """The first bytes of some files that may hold annotations, as UTF-8."""
    others: dict[str, list[str]] = field(default_factory=dict)
    """The names of all such files in each folder that has any."""
    has_records: bool = False
    bare: list[str] = field(default_factory=list)
    """A few files whose names have no suffix."""
    cut_short: set[str] = field(default_factory=set)

    @functools.cached_property
    def stems(self) -> set[str]:
        return {name.rpartition(".")[0] for names in self.images.values() for name in names}


def look(folder: str, encoding: str) -> Sniffed:
    found, waiting, sampled = Sniffed(), collections.deque([""]), list[str]()
    while waiting and len(found.folders) < _FOLDERS:
        here = waiting.popleft()
        names = _names(path := f"{folder}/{here}"[:-1])
        if f"{metadata.WORK_FOLDER}/" in names:  # An output that lies inside its source.
            continue
        if len(names) >= FIRST_CHILDREN:
            found.cut_short.add(here)
            names = sorted({*names, *(n for n in _USUAL_FILES if storage.exists(f"{path}/{n}"))})
        found.folders.append(here)
        names = [name for name in names if not files.is_junk(name)]
        if images := list(filter(files.is_wanted, names)):
            found.images[here] = images
        if videos := list(filter(video_names.is_named_so, names)):
            found.videos[here] = videos
        if arrays := [name for name in names if name.lower().endswith(".npy")]:
            found.arrays[here] = arrays
        bare = [here + name for name in names if files.is_bare(name)]
        found.bare += bare[:: len(bare) // 2 + 1]
        found.has_records |= not images and any(map(format_by_name, names))
        others = [name for name in names if name.lower().endswith(files.ANNOTATION_SUFFIXES)]
        if others:
            found.others[here] = others
        for suffix in files.ANNOTATION_SUFFIXES:
            own = [here + name for name in others if files.suffix_of(name) == suffix]
            sampled += own[:: -(-len(own) // _FILES_OF_A_SUFFIX) or 1]
        if here.count("/") < _DEPTH:
            below = sorted((n for n in names if n[-1] == "/"), key=lambda n: not _TELLING.search(n))
            waiting += (here + name for name in below[: _SUBFOLDERS if here else 2 * _SUBFOLDERS])
    heads = parallel.fetch(lambda name: head_of(f"{folder}/{name}", encoding), sampled)
    found.heads = dict(zip(sampled, heads, strict=True))
    return found


def unwrapped(folder: str) -> str:
    for _ in range(_DEPTH):
        names = [name for name in _names(folder) if not files.is_junk(name)]
        below = [name for name in names if name[-1] == "/"]
        if len(below) > 2 or any(files.is_wanted(n) or files.is_annotation(n) for n in names):
            break
        below = [n for n in below if not storage.is_folder(f"{folder}/{n}{metadata.WORK_FOLDER}")]
        if len(below) != 1 or split_of_folder(below[0]) or any(map(_is_settings, names)):
            break
        folder = f"{folder}/{below[0][:-1]}"
    return folder


def head_of(path: str, encoding: str) -> bytes:
    try:
        data = storage.at(path).read_range(path, 0, _HEAD_BYTES)
    except storage.Missing:
        return b""
    return to_utf8(data, encoding, "replace").lstrip()


def _names(folder: str) -> list[str]:
    return storage.at(folder).first_children(folder)


def _is_settings(name: str) -> bool:
    return name.endswith((".yaml", ".yml", ".data", ".names"))

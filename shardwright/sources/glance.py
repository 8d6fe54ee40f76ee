"""A bounded look into a folder, which is enough to tell its layout."""

import collections
import re
from dataclasses import dataclass, field

from shardwright import storage
from shardwright.dataset import metadata
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.runtime import parallel
from shardwright.sources.folders import ANNOTATION_SUFFIXES, is_junk
from shardwright.sources.table import suffix_of

IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?|leftimg8bit", re.IGNORECASE)
_TELLING = re.compile(r"ann|label|mask|image|train|val|test|^gt", re.IGNORECASE)
_DEPTH, _SUBFOLDERS, _FOLDERS, _FILES_OF_A_SUFFIX = 3, 6, 40, 8
_HEAD_BYTES = 1 << 16


@dataclass
class Glance:
    """Names are relative, and those of folders end in a slash."""

    folders: list[str] = field(default_factory=list)
    with_images: list[str] = field(default_factory=list)
    heads: dict[str, bytes] = field(default_factory=dict)
    """The first bytes of some files that may hold annotations."""


def look(folder: str) -> Glance:
    found, waiting, files = Glance(), collections.deque([""]), list[str]()
    store = storage.at(folder)
    while waiting and len(found.folders) < _FOLDERS:
        here = waiting.popleft()
        names = store.first_children(f"{folder}/{here}"[:-1])
        if f"{metadata.WORK_FOLDER}/" in names:  # An output that lies inside its source.
            continue
        found.folders.append(here)
        names = [name for name in names if not is_junk(name)]
        if any(name.lower().endswith(IMAGE_SUFFIXES) for name in names):
            found.with_images.append(here)
        others = [name for name in names if name.lower().endswith(ANNOTATION_SUFFIXES)]
        for suffix in ANNOTATION_SUFFIXES:
            own = [here + name for name in others if suffix_of(name) == suffix]
            files += own[:: -(-len(own) // _FILES_OF_A_SUFFIX) or 1]
        if here.count("/") < _DEPTH:
            below = sorted((n for n in names if n[-1] == "/"), key=lambda n: not _TELLING.search(n))
            waiting += (here + name for name in below[:_SUBFOLDERS])
    heads = parallel.fetch(lambda name: head_of(f"{folder}/{name}"), files)
    found.heads = dict(zip(files, heads, strict=True))
    return found


def head_of(path: str) -> bytes:
    try:
        data = storage.at(path).read_range(path, 0, _HEAD_BYTES)
    except storage.Missing:
        return b""
    return data.removeprefix(b"\xef\xbb\xbf").lstrip()

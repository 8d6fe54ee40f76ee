"""Finds the images of Label Studio's tasks, which its export leaves out."""

import collections
import contextlib
import itertools
import posixpath
import re
import urllib.parse
from typing import Any

from shardwright import storage
from shardwright.errors import Reject
from shardwright.manifest.split_names import split_of_list
from shardwright.sources import accounting
from shardwright.sources.annotations import export
from shardwright.sources.files import is_wanted

_UPLOAD_PREFIX = re.compile(r"^[0-9a-f]{8}-")


def names_image(cell: object) -> bool:
    return isinstance(cell, str) and is_wanted(posixpath.basename(_path_in(cell)))


class TaskImages:
    """Looks in the export's folder, or in --image-root, for the longest end of each task's path."""

    def __init__(self, found: export.ExportFolder, tasks: list[tuple[str, dict[str, Any]]]) -> None:
        root, names = found.source.image_root, found.images
        if root and not storage.is_url(root):
            names = accounting.without_outputs(list(storage.walk(storage.absolute(root))))
        self._by_end = collections.defaultdict[tuple[str, ...], list[str]](list)
        self._as_uploaded = collections.defaultdict[str, list[str]](list)
        for name in names:
            parts = tuple(name.split("/"))
            for start in range(len(parts)):
                self._by_end[parts[start:]].append(name)
            self._as_uploaded[re.sub(r"[^-\w.]", "", parts[-1].replace(" ", "_"))].append(name)
        self._best_match: dict[str, int] = {}
        for file, data in tasks:
            with contextlib.suppress(Reject):
                length, alike = self._match(_address_in(data), file)
                for name in alike[:1]:
                    self._best_match[name] = max(length, self._best_match.get(name, 0))

    def find(self, data: dict[str, Any], file: str) -> str:
        length, alike = self._match(address := _address_in(data), file)
        if len(alike) > 1:
            detail = f"It may describe {' or '.join(alike[:3])}. Choose with --image-root."
            raise Reject("ambiguous_image", detail)
        if alike and length == self._best_match[alike[0]]:  # Or else it is another task's.
            return alike[0]
        is_elsewhere = "://" in address and "/data/" not in address
        return address if is_elsewhere else _path_in(address).lstrip("/")

    def _match(self, address: str, file: str) -> tuple[int, list[str]]:
        """Returns how many parts of the path some files share, and a few of those files."""
        parts, split = tuple(_path_in(address).split("/")), split_of_list(file)
        ends = [(len(parts) - at, self._by_end.get(parts[at:], [])) for at in range(len(parts))]
        original = _UPLOAD_PREFIX.sub("", parts[-1])
        ends += [(0, self._by_end.get((original,), [])), (0, self._as_uploaded.get(original, []))]
        for length, names in ends:
            own = (
                n
                for n in names
                if not split or export.split_in(posixpath.dirname(n)) in (split, "")
            )
            if alike := list(itertools.islice(own, 3)):
                return length, alike
        return 0, []


def _address_in(data: dict[str, Any]) -> str:
    address = data.get("image") or next(filter(names_image, data.values()), None)
    if not isinstance(address, str):
        raise Reject("bad_annotation", "The task's data names no image.")
    return address


def _path_in(address: str) -> str:
    """Returns the file that an address of Label Studio's own server, or any other, stands for."""
    parts = urllib.parse.urlsplit(address.replace("\\", "/"))
    local = urllib.parse.parse_qs(parts.query).get("d")
    return local[0] if local else urllib.parse.unquote(parts.path)

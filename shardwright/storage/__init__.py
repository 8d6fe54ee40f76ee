"""Files on a local disk, in a bucket or in an archive, behind one small interface."""

import fnmatch
import importlib
import os
import posixpath
import re
from collections.abc import Iterator

from shardwright.errors import UsageError, is_text
from shardwright.storage import archives
from shardwright.storage.base import (
    Checksum,
    Missing,
    MissingOrDenied,
    Store,
    TooLarge,
    Unreadable,
    WritableStore,
)
from shardwright.storage.local import LocalStore

__all__ = ["Missing", "MissingOrDenied", "Store", "TooLarge", "Unreadable"]

# By scheme, the module whose `store()` serves it. It is imported when first needed.
STORES = {
    "gs": "shardwright.storage.gcs",
    "s3": "shardwright.storage.s3",
}

_LOCAL = LocalStore()
_WILDCARD = re.compile(r"[*?\[]")


def at(path: str) -> Store:
    """Returns the store that holds `path`."""
    return archives.within(_plain_store(path), path) if is_known(path) else _LOCAL


def is_plain_file(path: str) -> bool:
    """True for a path on this machine's disk that passes through no archive."""
    return "://" not in path and at(path) is _LOCAL


def is_known(path: str) -> bool:
    """True for a local path, and for one whose scheme has a store."""
    scheme, found, _ = path.partition("://")
    return not found or scheme in STORES


def _plain_store(path: str) -> Store:
    scheme, found, _ = path.partition("://")
    store: Store = importlib.import_module(STORES[scheme]).store() if found else _LOCAL
    return store


def is_url(path: str) -> bool:
    """True for a web address.

    Only a row's files may lie there, and shardwright/web fetches them.
    """
    return "://" in path and path[:8].lower().startswith(("http://", "https://"))


def require_known(path: str) -> None:
    if not is_known(path):
        scheme = path.partition("://")[0]
        cells = " Only a manifest's cells may be web addresses." if is_url(path) else ""
        known = " or ".join(f"{name}://" for name in STORES)
        raise UsageError(
            f"{path}: the scheme {scheme}:// is not supported here.{cells} Download it, or "
            f"use {known}."
        )


def writable(path: str) -> WritableStore:
    require_known(path)
    if not isinstance(store := at(path), WritableStore):
        raise UsageError(f"{path}: the output is a local folder or starts with gs:// or s3://.")
    return store


def absolute(path: str | os.PathLike[str]) -> str:
    text = os.fspath(path)
    if not is_text(text):
        raise UsageError(f"The path {text!a} is not UTF-8. Rename it.")
    if "://" in text:
        return text.rstrip("/")
    return _with_slashes(os.path.abspath(os.path.expanduser(text)))


def _with_slashes(path: str) -> str:
    """Inside the package every path has forward slashes, on Windows too."""
    return path.replace(os.path.sep, "/")


def real(path: str) -> str:
    """Returns the path with links followed, so that two names of one place are equal."""
    return path if "://" in path else _with_slashes(os.path.realpath(path))


def join(folder: str, name: str) -> str:
    """Resolves a name as a manifest would write it: relative or absolute, with either slash."""
    if "://" in name:
        return name
    name = name.replace("\\", "/")
    if os.path.splitdrive(name)[0]:
        return name
    if "://" not in folder and not name.startswith("/") and folder[-1:] not in ("", "/"):
        return f"{folder}/{name}"
    if is_url(folder):
        start, mark, query = folder.partition("?")
        is_file = re.search(r"\.\w{2,4}$", name) and "=" not in name
        name = name.replace("#", "%23").replace("?", "%3F") if is_file else name
        query = query and ("&" if "?" in name else mark) + query
        return f"{start.rstrip('/')}/{name.lstrip('/')}{query}"
    scheme, found, rest = folder.partition("://")
    if found and not name.startswith("/"):
        return f"{scheme}://" + posixpath.normpath(f"{rest}/{name}")
    return posixpath.join(folder, name)


def normal(path: str) -> str:
    return path if "://" in path else posixpath.normpath(path)


def common_folder(paths: list[str]) -> str:
    """Returns the deepest folder that holds all the paths, with its final slash."""
    return os.path.commonprefix(paths).rpartition("/")[0] + "/"  # noqa: RUF071


def read(path: str) -> bytes:
    return at(path).read(path)[0]


def write(path: str, data: bytes, if_version: str | None = None) -> None:
    """Writes the whole file or nothing."""
    with writable(path).draft(path) as draft:
        draft.file.write(data)
        draft.publish(path, if_version)


def version(path: str) -> str:
    """Returns text that changes whenever the file is written. It lies in no archive."""
    store = _plain_store(path)
    return store.version(path) if isinstance(store, WritableStore) else store.etag(path) or ""


def file_of(path: str) -> str:
    """Returns the archive that holds `path`, or else `path`."""
    return archives.outermost(_plain_store(path), path)


def checksum(path: str) -> Checksum | None:
    return at(path).checksum(path)


def exists(path: str) -> bool:
    return at(path).etag(path) is not None


def is_folder(path: str) -> bool:
    return at(path).is_folder(path)


def children(folder: str) -> list[str]:
    """Names in a folder, in order. Those of folders end in a slash."""
    return at(folder).children(folder)


def walk(folder: str) -> Iterator[str]:
    """Relative names of all files below a folder, in the same order in every store."""
    return at(folder).walk(folder)


def matching(pattern: str) -> list[str]:
    """The file of that name, or else the files that match it as a glob."""
    if exists(pattern):
        return [pattern]
    wildcard = _WILDCARD.search(pattern)
    if not wildcard:
        return []
    folder = pattern[: wildcard.start()].rpartition("/")[0]
    return sorted(set(_expand(folder, pattern[len(folder) + 1 :].split("/"))))


def _expand(folder: str, parts: list[str]) -> Iterator[str]:
    part, *rest = parts
    if part == "**" and rest:
        yield from _expand(folder, rest)
    for child in children(folder or "/"):
        name = child.rstrip("/")
        hidden = name.startswith(".") and not part.startswith(".")
        if hidden or not (name == part or fnmatch.fnmatchcase(name, part)):
            continue
        if not child.endswith("/"):
            if not rest:
                yield f"{folder}/{name}"
        elif part == "**" or rest:
            yield from _expand(f"{folder}/{name}", parts if part == "**" else rest)

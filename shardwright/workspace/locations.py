"""Records where a dataset's source lies, without storing a path of this machine in the dataset.

A local path is recorded as `WAY#DIGEST`. The digest tells whether a later run has the same source.
The way leads there from the output, and is empty if it would spell out the whole path. A note in
the user's own state folder, named by the digest, leads there from anywhere on this machine.
"""

import contextlib
import hashlib
import os
import re
from collections.abc import Callable, Iterable
from typing import Any

import platformdirs

from shardwright import storage
from shardwright.errors import ShardwrightError
from shardwright.web import urls

_RECORDED = re.compile(r"(?P<way>.*)#(?P<digest>[0-9a-f]{24})", re.DOTALL)


def state_folder() -> str:
    """Returns the folder for what must outlast a job and must not lie in its output."""
    return storage.absolute(platformdirs.user_state_dir("shardwright", appauthor=False))


def record(path: str, output: str) -> str:
    if "://" in path or not path:
        return urls.shown(path)
    return f"{_way(path, output)}#{_digest(path)}"


def remember(*paths: str) -> None:
    """Leaves the notes. Without them, only a source that is far from its output must be named."""
    with contextlib.suppress(ShardwrightError):
        for path in paths:
            if "://" not in path and not storage.exists(note := _note(_digest(path))):
                storage.write(note, path.encode())


def find(recorded: str, output: str) -> str | None:
    """Returns the path, or None if this machine does not know it."""
    if "://" in recorded or not (found := _RECORDED.fullmatch(recorded)):
        return recorded
    near = None
    if found["way"] and "://" not in output:
        near = storage.absolute(os.path.join(output, found["way"]))
        if _digest(near) == found["digest"]:
            return near
    with contextlib.suppress(ShardwrightError):
        noted = storage.read(_note(found["digest"])).decode()
        if not near or _exists(noted):
            return noted
    return near if near and _exists(near) else None  # It may have moved with the output.


def identity(recorded: str) -> str:
    """Returns what two records of one place have in common. Earlier releases stored the path."""
    if "://" in recorded or not recorded:
        return urls.without_credentials(recorded)
    return found["digest"] if (found := _RECORDED.fullmatch(recorded)) else _digest(recorded)


def hide_templates(table: Any) -> Any:
    """Returns a stored recipe in which a template's absolute folder is recorded, not spelled."""

    def hidden(template: str) -> str:
        folder = _folder_of(template)
        return template.replace(folder, f"#{_digest(folder)}", 1) if folder else template

    return _with_templates(table, hidden)


def restore_templates(table: Any) -> Any:
    """Undoes `hide_templates`, for the folders that this machine knows."""

    def restored(template: str) -> str:
        recorded, slash, rest = template.partition("/")
        return (find(recorded, "") or recorded) + slash + rest if template[:1] == "#" else template

    return _with_templates(table, restored)


def template_folders(templates: Iterable[str]) -> list[str]:
    return [folder for folder in map(_folder_of, templates) if folder]


def _folder_of(template: str) -> str:
    """Returns the absolute folder that a template starts with, if it does."""
    start = template.partition("{")[0]
    return start.rpartition("/")[0] if os.path.isabs(start) else ""


def _with_templates(value: Any, change: Callable[[str], str], key: str = "") -> Any:
    if isinstance(value, dict):
        return {name: _with_templates(item, change, name) for name, item in value.items()}
    if isinstance(value, list):
        return [_with_templates(item, change, key) for item in value]
    return change(value) if key == "from" and isinstance(value, str) else value


def _exists(path: str) -> bool:
    return storage.is_folder(path) or bool(storage.matching(path))


def _way(path: str, output: str) -> str:
    with contextlib.suppress(ValueError):  # They lie on two drives, or the output in a bucket.
        common = os.path.commonpath([path, output])
        home = os.path.expanduser("~")
        passes_home = _is_below(path, home) and not _is_below(common, home)
        if os.path.dirname(common) != common and not passes_home:
            return os.path.relpath(path, output).replace(os.sep, "/")
    return ""


def _is_below(path: str, folder: str) -> bool:
    return os.path.join(os.path.normpath(path), "").startswith(os.path.join(folder, ""))


def _digest(path: str) -> str:
    return hashlib.sha256(path.encode()).hexdigest()[:24]


def _note(digest: str) -> str:
    return f"{state_folder()}/sources/{digest}"

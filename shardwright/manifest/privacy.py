"""Keeps secrets and this machine's folders out of the text that is stored with a dataset."""

import functools
import hashlib
import re
from collections.abc import Iterable

from shardwright.web import urls

_ABSOLUTE = re.compile(r"(file://)?(/?[a-zA-Z]:)?[/\\]", re.IGNORECASE)
# In /home/name/a.jpg the last folder is the user's. Below that, it is often the class.
_PRIVATE_DEPTH = 2


def public_name(name: str) -> str:
    """Returns a file's name as it may be stored. Different files keep different names.

    A relative path stays as it is. `/home/name/pets/cat/1.jpg` becomes `~DIGEST/cat/1.jpg`.
    """
    if not (root := _ABSOLUTE.match(name := urls.shown(name))):
        return name
    *folders, file = re.split(r"[/\\]", name[root.end() :])
    kept = folders[-1:] if len(folders) > _PRIVATE_DEPTH else []
    return "/".join([_digest(name.removesuffix(file)), *kept, file])


def is_local_file(name: str) -> bool:
    """True for an id that is an absolute path, and not only shaped like one, as `/m/01g317` is."""
    return bool(_ABSOLUTE.match(name)) and ("." in name or len(re.findall(r"[/\\]", name)) > 2)


def without_file(text: str, name: str) -> str:
    """Returns a message that has the public name of a file in place of its absolute path."""
    if not _ABSOLUTE.match(name) or len(name) == 1:
        return text
    for spelling in (name, name.replace("\\", "/"), repr(name)[1:-1]):
        text = text.replace(spelling, public_name(name))
    return text


def without_folders(text: str, folders: Iterable[str]) -> str:
    """Returns a message whose paths are relative to the nearest of `folders` that they lie in."""
    if "/" not in text:
        return text
    return _pattern(tuple(folders)).sub(_relative, text)


@functools.lru_cache(16)
def _pattern(folders: tuple[str, ...]) -> re.Pattern[str]:
    longest_first = sorted({folder.rstrip("/") for folder in folders} - {""}, key=len, reverse=True)
    choices = "|".join(map(re.escape, longest_first)) or "(?!)"
    return re.compile(rf"(?<![\w./-])({choices})(/|(?![\w-]|\.\w))")


def _relative(found: re.Match[str]) -> str:
    """A file loses its folder, and the folder itself keeps its last name."""
    return "" if found[2] else found[1].rpartition("/")[2]


@functools.lru_cache(4096)
def _digest(folder: str) -> str:
    return "~" + hashlib.sha256(folder.encode(errors="backslashreplace")).hexdigest()[:12]

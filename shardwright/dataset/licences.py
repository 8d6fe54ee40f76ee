"""Finds a folder's licence and citation files, which go wherever its images go."""

import itertools
import posixpath
import re
from collections.abc import Callable, Iterable
from typing import TypeVar

from shardwright import storage
from shardwright.errors import StorageError
from shardwright.storage.base import FIRST_CHILDREN

T = TypeVar("T")

_WORDS = ("LICENSE", "LICENCE", "COPYING", "COPYRIGHT", "CITATION", "NOTICE", "ATTRIBUTION")
_SUFFIXES = (".txt", ".md", ".rst", ".pdf", ".html", ".cff", ".bib")
_OF_ROBOFLOW = "README.dataset.txt"
_USUAL = ("LICENSE", "LICENSE.txt", "LICENSE.md", "CITATION.cff", "CITATION.bib")
STATED = "LICENSE-stated.txt"
"""The file for the terms that a dataset's card has stated, once its images have gone elsewhere."""


def is_licence(name: str) -> bool:
    """True for `license.txt` and `LICENSE-CC-BY-4.0`, but not for a plate's `license_001.txt`."""
    stem, suffix = posixpath.splitext(name)
    if suffix.lower() not in _SUFFIXES:
        if suffix[1:].isalpha():  # It is an image, or a file of some other kind.
            return False
        stem = name
    word, *rest = re.split(r"[-_.]", stem, maxsplit=1)
    if not rest:
        return word.upper() in _WORDS
    is_plain = re.fullmatch(r"[\w.-]{1,40}", rest[0]) and not re.search(r"\d{3}$", rest[0])
    return name == _OF_ROBOFLOW or (word in _WORDS and bool(is_plain))


def is_citation(name: str) -> bool:
    return name.upper().startswith("CITATION")


def files_in(folder: str) -> list[str]:
    names = _unless_denied(storage.at(folder).first_children, folder)
    if names is None or len(names) >= FIRST_CHILDREN:
        usual = (name for name in _USUAL if _unless_denied(storage.exists, f"{folder}/{name}"))
        names = [*(names or ()), *usual]
    found = set(filter(is_licence, names))
    # A text with the name of an image is that image's caption or annotation.
    taken = {name.rpartition(".")[0] for name in {*names} - found} if found else set()
    return [
        f"{folder}/{name}" for name in sorted(found) if name.rpartition(".")[0] not in taken - {""}
    ]


def _unless_denied(ask: Callable[[str], T], path: str) -> T | None:
    """An account may be allowed to read a source's files, and not to list or look for others."""
    try:
        return ask(path)
    except StorageError as error:
        if error.retry:
            raise
        return None


def read(paths: Iterable[str], stated: Iterable[bytes] = ()) -> dict[str, bytes]:
    """Returns each distinct file by its name. Several of one name get numbers."""
    found = [(posixpath.basename(path), storage.read(path)) for path in paths]
    files: dict[str, bytes] = {}
    for name, content in [*found, *((STATED, text) for text in stated)]:
        if content not in files.values():
            stem, suffix = posixpath.splitext("LICENSE.txt" if name == _OF_ROBOFLOW else name)
            numbered = (f"{stem.upper()}-{number}{suffix}" for number in itertools.count(2))
            taken = {other.casefold() for other in files}
            names = itertools.chain([name], numbered)
            files[next(one for one in names if one.casefold() not in taken)] = content
    return files

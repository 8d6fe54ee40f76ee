"""Finds a folder's licence and citation files, which go wherever its images go."""

import itertools
import posixpath
import re
from collections.abc import Iterable

from shardwright import storage
from shardwright.dataset.stored import StoredDataset
from shardwright.storage.base import FIRST_CHILDREN

# Only a name in capitals may go on, since `license_001.txt` describes a number plate.
_WORDS = "LICEN[CS]E|COPYING|COPYRIGHT|CITATION|NOTICE|ATTRIBUTION"
_NAME = re.compile(
    rf"((?i:{_WORDS})|({_WORDS})[-_.][\w.-]{{1,40}}?(?<!\d\d\d))(?i:\.(txt|md|rst|pdf|html|cff|bib))"
    rf"|(?i:{_WORDS})|({_WORDS})[-_][A-Z0-9][A-Z0-9.-]{{0,40}}(?<!\.[A-Z]{{3}})(?<!\.JPEG)"
    r"|README\.dataset\.txt"  # Roboflow states the licence there.
)
_USUAL = ("LICENSE", "LICENSE.txt", "LICENSE.md", "CITATION.cff", "CITATION.bib")
_OF_CODE = {"pyproject.toml", "setup.py", "package.json"}


def is_licence(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def is_citation(name: str) -> bool:
    return name.upper().startswith("CITATION")


def files_in(folder: str) -> list[str]:
    """Returns their paths. In a folder of code, they are taken to be about the code."""
    names = set(storage.at(folder).first_children(folder))
    if len(names) >= FIRST_CHILDREN:
        names |= {name for name in _USUAL if storage.exists(f"{folder}/{name}")}
    found = set() if names & _OF_CODE else set(filter(is_licence, names))
    # A text with the name of an image is that image's caption or annotation.
    taken = {name.rpartition(".")[0] for name in names - found} if found else set()
    return [
        f"{folder}/{name}" for name in sorted(found) if name.rpartition(".")[0] not in taken - {""}
    ]


def read(paths: Iterable[str]) -> dict[str, bytes]:
    """Returns each distinct file by its name. Several of one name get numbers."""
    files: dict[str, bytes] = {}
    for path in paths:
        if (content := storage.read(path)) not in files.values():
            name = posixpath.basename(path)
            stem, suffix = posixpath.splitext(name.replace("README.dataset", "LICENSE"))
            numbered = (f"{stem.upper()}-{number}{suffix}" for number in itertools.count(2))
            taken = {other.casefold() for other in files}
            names = itertools.chain([name], numbered)
            files[next(one for one in names if one.casefold() not in taken)] = content
    return files


def of_dataset(dataset: StoredDataset) -> dict[str, bytes]:
    return read(files_in(dataset.target) if storage.is_folder(dataset.target) else ())

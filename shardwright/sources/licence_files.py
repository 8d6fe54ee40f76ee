"""Finds the licence and citation files that come with a source."""

import posixpath

from shardwright import storage
from shardwright.dataset import card, licences
from shardwright.sources.records import merging
from shardwright.sources.table import Source

_OF_CODE = ("pyproject.toml", "setup.py", "package.json")


def paths_in(source: Source) -> list[str]:
    if source.is_from_memory:
        return []
    folders = merging.dataset_folders(source) or _folders(source)
    paths = [path for folder in folders for path in licences.files_in(folder)]
    if paths and not source.is_folder and folders == [source.folder]:
        # A table may lie in a project, whose licence is that of its code.
        return [] if any(storage.exists(f"{source.folder}/{n}") for n in _OF_CODE) else paths
    return paths


def stated_in(source: Source) -> list[card.Terms]:
    """Returns the terms in the cards of a source of datasets."""
    folders = merging.dataset_folders(source) or [source.location]
    return [terms for folder in folders if (terms := card.terms_of(folder))]


def is_carried(source: Source, path: str) -> bool:
    folder, name = posixpath.split(path)
    return licences.is_licence(name) and folder in _folders(source)


def _folders(source: Source) -> list[str]:
    """Returns the folder of the images, after those that only wrap it."""
    folders = [source.folder]
    while source.is_folder and len(folders[0]) > len(source.location):
        folders.insert(0, posixpath.dirname(folders[0]))
    return folders

"""Finds the licence and citation files that come with a source."""

import posixpath

from shardwright.dataset import licences
from shardwright.sources.records import merging
from shardwright.sources.table import Source


def paths_in(source: Source) -> list[str]:
    if source.is_from_memory:
        return []
    folders = merging.dataset_folders(source) or _folders(source)
    return [path for folder in folders for path in licences.files_in(folder)]


def is_carried(source: Source, path: str) -> bool:
    folder, name = posixpath.split(path)
    return licences.is_licence(name) and folder in _folders(source)


def _folders(source: Source) -> list[str]:
    """Returns the folder of the images, after those that only wrap it."""
    folders = [source.folder]
    while source.is_folder and len(folders[0]) > len(source.location):
        folders.insert(0, posixpath.dirname(folders[0]))
    return folders

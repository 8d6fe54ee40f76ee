"""Tells from their names what files and folders hold."""

import posixpath
import re

from shardwright import storage
from shardwright.imaging import dicom_files
from shardwright.imaging.decoders import IMAGE_SUFFIXES

BARE = "\0"
"""Stands, in a list of suffixes, for a name that has none."""
UNFINISHED = "UNFINISHED.txt"
"""It lies in a folder for as long as `extract` has not written all of it."""
PACKED = (".gz", ".xz", ".bz2")
ANNOTATION_SUFFIXES = (".json", ".xml", ".txt", ".caption", ".csv", ".tsv", ".jsonl", ".parquet")
IMAGE_FOLDER = re.compile(r"(jpeg)?images?|imgs?|leftimg8bit", re.IGNORECASE)


def suffix_of(path: str) -> str:
    """The suffix that tells the format, below any that tells the compression."""
    name = path.lower().rpartition("/")[2]
    name = name.rpartition(".")[0] if name.endswith(PACKED) else name
    return "." + name.rpartition(".")[2] if "." in name else ""


def folder_of(path: str) -> str:
    return path.rpartition("/")[0] or "/"


def stem_of(path: str) -> str:
    return posixpath.splitext(posixpath.basename(path))[0]


def is_junk(name: str) -> bool:
    return name.startswith((".", "__MACOSX/")) or "/." in name or "/__MACOSX/" in name


def is_wanted(name: str, suffixes: tuple[str, ...] = IMAGE_SUFFIXES) -> bool:
    fits = name.lower().endswith(suffixes) or (BARE in suffixes and is_bare(name))
    return fits and not is_junk(name)


def is_bare(name: str) -> bool:
    """Scanners name their files so, or by a UID of digits and dots."""
    return not name.endswith(("/", "DICOMDIR")) and (suffix_of(name)[1:] or "0").isdecimal()


def is_dicom(path: str) -> bool:
    try:
        return dicom_files.is_dicom(storage.at(path).read_range(path, 0, dicom_files.HEAD_BYTES))
    except storage.Missing:
        return False


def is_annotation(name: str) -> bool:
    """True if the name suggests annotations. The file may still be something else."""
    notice = name.rpartition("/")[2].lower().startswith(("readme", "license", "licence"))
    return is_wanted(name, ANNOTATION_SUFFIXES) and not notice


def subfolders(folder: str) -> list[str]:
    return [name[:-1] for name in storage.children(folder) if name[-1] == "/" and not is_junk(name)]


def files_in(folder: str, suffixes: tuple[str, ...]) -> list[str]:
    return [name for name in storage.children(folder) if is_wanted(name, suffixes)]

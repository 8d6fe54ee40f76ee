"""Folders as manifests: a folder for each class, or a folder for each sample."""

import itertools
from collections.abc import Iterator

from shardwright import storage
from shardwright.errors import Reject
from shardwright.features.protocols import Geometric
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.rows import Row
from shardwright.manifest.split_names import is_usual_split
from shardwright.recipe.model import Recipe
from shardwright.sources.table import Layout, Source, Table

ANNOTATION_SUFFIXES = (".json", ".xml", ".txt", ".csv", ".tsv", ".jsonl", ".parquet")


def is_junk(name: str) -> bool:
    return any(part.startswith(".") or part == "__MACOSX" for part in name.split("/"))


def is_annotation(name: str) -> bool:
    """By its name alone, so it may be something else."""
    notice = name.rpartition("/")[2].lower().startswith(("readme", "license", "licence"))
    return name.lower().endswith(ANNOTATION_SUFFIXES) and not (notice or is_junk(name))


def subfolders(folder: str) -> list[str]:
    return [name[:-1] for name in storage.children(folder) if name[-1] == "/" and not is_junk(name)]


def files_in(folder: str, suffixes: tuple[str, ...]) -> list[str]:
    return [name for name in storage.children(folder) if _is_wanted(name, suffixes)]


def _classes(source: Source, recipe: Recipe, _scratch: str | None) -> Table:
    """`[split/][class/]file`. Folders below a class belong to that class."""
    folder, features = source.location, recipe.features
    readers = (features[key] for key in (*features.having(Geometric), *features))
    suffixes = next((f.suffixes for f in readers if f.suffixes), IMAGE_SUFFIXES)

    def holds_any(top: str) -> bool:
        return any(_is_wanted(name, suffixes) for name in storage.walk(f"{folder}/{top}"))

    tops = subfolders(folder)
    named = [top for top in tops if is_usual_split(top) and holds_any(top)]
    has_others = any(holds_any(top) for top in tops if not is_usual_split(top))
    columns = ["path", "label"] if named or has_others else ["path"]
    # Beside `bus` and `car`, one folder `train` of images is a class.
    if named and (len(named) > 1 or not has_others or subfolders(f"{folder}/{named[0]}")):
        columns.insert(1, "split")
    warnings: list[str] = []

    def rows() -> Iterator[Row]:
        skipped, numbers, unused = 0, itertools.count(1), list[str]()
        for name in storage.walk(folder):
            if not _is_wanted(name, suffixes):
                skipped += 1
                unused += [_printable(name)] * (len(unused) < 3 and is_annotation(name))
                continue
            text = _printable(name)
            cells = dict(zip(columns, [text, *text.split("/")[:-1]], strict=False))
            problem = Reject("bad_name", "The file's name is not UTF-8. Rename it.")
            yield Row(str(next(numbers)), cells, None if text == name else problem)
        if skipped:
            among = f", such as {', '.join(unused)}" if unused else ""
            warnings.append(f"Skipped {skipped:,} file(s) that are hidden or not images{among}.")

    return Table(columns, rows(), folder, warnings=warnings)


def _samples(source: Source, _recipe: Recipe, _scratch: str | None) -> Table:
    """Each subfolder is a row whose `id` is its name. Numbers are in numeric order."""
    folder = source.location
    names = sorted(subfolders(folder), key=lambda n: (0, int(n), n) if n.isdecimal() else (1, 0, n))
    rows = (Row(str(number), {"id": _printable(name)}) for number, name in enumerate(names, 1))
    return Table(["id"], rows, folder)


def _is_wanted(name: str, suffixes: tuple[str, ...]) -> bool:
    return name.lower().endswith(suffixes) and not is_junk(name)


def _printable(name: str) -> str:
    return name.encode(errors="surrogateescape").decode(errors="backslashreplace")


SAMPLES = Layout(lambda source, r: source.is_folder and r.source.layout == "samples", _samples)
CLASSES = Layout(lambda source, _: source.is_folder, _classes)

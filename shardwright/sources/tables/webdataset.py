"""WebDataset: tars in which the files of a sample share their name up to its first dot."""

import itertools
import json
import posixpath
import re
from collections.abc import Iterable, Iterator
from typing import Any

from shardwright import storage
from shardwright.errors import DataError, Reject, some
from shardwright.imaging import arrays
from shardwright.imaging.decoders import IMAGE_SUFFIXES
from shardwright.manifest.columns import column_name
from shardwright.manifest.rows import Row
from shardwright.runtime import limits, parallel
from shardwright.sources import files
from shardwright.sources.table import Source, Table
from shardwright.sources.tables import typed_tables
from shardwright.storage.archives.store import ArchiveStore

TAR = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_FILES = IMAGE_SUFFIXES + arrays.SUFFIXES
_TEXTS = {"cls": "label", "txt": "txt"}


def tars_of(source: Source) -> list[str]:
    """The tars of a source that is nothing but such tars."""
    if not source.is_folder:
        found = source.files()
        return found if all(map(TAR.search, found)) else []
    if storage.exists(source.location):
        return [source.location] if TAR.search(source.location) else []
    if source.seen.images:
        return []
    folders = (f"{source.folder}/{name}"[:-1] for name in source.seen.folders)
    names = (f"{folder}/{name}" for folder in folders for name in storage.children(folder))
    return sorted(
        name for name in names if TAR.search(name) and not files.is_junk(name[len(source.folder) :])
    )


def first_samples(path: str) -> list[dict[str, str]]:
    return [fields for _, fields in itertools.islice(_samples(storage.walk(path)), 8)]


def read(path: str, encoding: str) -> Table:
    tar, embedded = posixpath.basename(path), dict[str, None]()
    if isinstance(store := storage.at(path), ArchiveStore) and (twice := store.replaced_names()):
        raise DataError(f"{path} holds {some(twice, 3)} twice. Give each sample a key of its own.")

    def row(sample: tuple[str, dict[str, str]]) -> Row:
        key, fields = sample
        cells: dict[str, Any] = {"tar": TAR.sub("", tar)}
        try:
            if "json" in fields and isinstance(
                held := json.loads(_text(path, fields["json"], encoding)), dict
            ):
                # img2dataset's `url` and the like say where a sample came from. Its files are here.
                cells |= {column_name(name): value for name, value in held.items()}
            for field, name in fields.items():
                if f".{field}".endswith(_FILES):
                    embedded[column := column_name(field.rpartition(".")[0]) or "image"] = None
                    cells[column] = f"{tar}/{name}"
                elif field != "json":
                    text = (
                        _text(path, name, encoding) if field.rpartition(".")[2] in _TEXTS else name
                    )
                    cells[_TEXTS.get(field, field)] = text
        except (ValueError, RecursionError, storage.Missing, storage.TooLarge) as error:
            return Row(
                key, {}, Reject("malformed_row", f"A field cannot be read ({error})."), id=key
            )
        found = typed_tables.as_row(0, cells)
        found.place = found.id = key
        return found

    each = parallel.fetch if storage.at(path).slow else map
    table = typed_tables.from_rows(path, each(row, _samples(storage.walk(path))))
    table.embedded = sorted(embedded)
    if "image" in embedded or len(embedded) == 1:
        table.inferred["image"] = "image" if "image" in embedded else table.embedded[0]
    return table


def _text(path: str, name: str, encoding: str) -> str:
    data, _ = storage.at(path).read(f"{path}/{name}", limits.MANIFEST_ROW_CHARACTERS)
    return data.decode(encoding)


def _samples(names: Iterable[str]) -> Iterator[tuple[str, dict[str, str]]]:
    def key_of(name: str) -> str:
        folder, slash, base = name.rpartition("/")
        return folder + slash + base.partition(".")[0]

    dotted = (n for n in names if "." in posixpath.basename(n) and not files.is_junk(n))
    for key, own in itertools.groupby(dotted, key_of):
        yield key, {name[len(key) + 1 :].lower(): name for name in own}

"""Parquet. A cell that holds a file becomes a path into it, so that planning reads no pixel."""

import contextlib
import functools
import itertools
import json
import posixpath
import urllib.parse
from collections.abc import Collection, Iterator
from typing import IO, Any

from shardwright import storage
from shardwright.manifest.columns import (
    IMAGE_COLUMNS,
    LABEL_COLUMNS,
    MASK_COLUMNS,
    column_name,
    label_name,
)
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary, told_apart
from shardwright.sources import blocks
from shardwright.sources.files import PACKED
from shardwright.sources.table import Table
from shardwright.sources.tables import parquet_text, typed_tables
from shardwright.storage.archives import parquet_file
from shardwright.storage.base import open_in_parts
from shardwright.storage.text import unpacked


def read(path: str, wanted: Collection[str], first: int) -> Table:
    """`wanted` are the columns that labels may come from. `first` is the first label's number."""
    if not path.lower().endswith(PACKED):
        with _opened(path) as (_, parquet):
            if embedded := parquet_file.embedded_columns(parquet):
                names = _class_names(parquet)
                own = {n: names[n] for column in wanted for n in names if column_name(n) == column}
                table = _with_files(path, embedded, own, first)
                table.label_columns = [column_name(n) for n in names if isinstance(names[n], list)]
                return table

    def cut(most_rows: int = blocks.ROWS) -> Iterator[blocks.Block]:
        import pyarrow.parquet

        with unpacked(path) as file, typed_tables.reading(path, "Parquet"):
            parquet, start = pyarrow.parquet.ParquetFile(file), 1
            parquet_file.require_modest_pages(path, file, parquet)
            for number in range(parquet.num_row_groups):
                group = parquet.metadata.row_group(number)
                row_bytes = group.total_byte_size // max(1, group.num_rows)
                row_bytes = max(row_bytes, parquet_text.row_bytes(path, file, parquet, number, ()))
                fitting = 1 + blocks.CHARACTERS // (1 + row_bytes)
                for batch in parquet.iter_batches(min(most_rows, fitting), [number]):
                    yield functools.partial(_rows_of, path, batch, start)
                    start += len(batch)

    rows = (row for block in cut(1024) for row in block())
    return typed_tables.from_rows(path, blocks.Cuttable(rows, cut))


def _rows_of(path: str, batch: Any, first: int) -> Iterator[Row]:
    with typed_tables.reading(path, "Parquet"):
        yield from itertools.starmap(typed_tables.as_row, enumerate(batch.to_pylist(), first))


@contextlib.contextmanager
def _opened(path: str) -> Iterator[tuple[IO[bytes], Any]]:
    with open_in_parts(storage.at(path), path) as file, typed_tables.reading(path, "Parquet"):
        parquet = parquet_file.opened(file)
        parquet_file.require_modest_pages(path, file, parquet)
        yield file, parquet


def _with_files(path: str, embedded: dict[str, str], names: dict[str, Any], first: int) -> Table:
    file = posixpath.basename(path)
    # Hugging Face's sets of masks call theirs `label` or `annotation`.
    is_mask = [c for c in list(embedded)[1:] if column_name(c) in (*LABEL_COLUMNS, "annotation")]
    renamed = dict.fromkeys(is_mask[:1], "mask")

    # pandas writes a partition's value into its folder's name, and not into the file.
    found = (part.partition("=") for part in path.split("/")[-4:-1])
    partitions = {name: urllib.parse.unquote(value) for name, _, value in found if value}
    stem = "/".join(path.split("/")[-1 - max(file[0].isdigit(), len(partitions)) :])

    def rows() -> Iterator[Row]:
        ids = set[str]()
        with _opened(path) as (opened, parquet):
            for number, cells in enumerate(_objects(path, opened, parquet, embedded), 1):
                own_id = ""
                for at, column in enumerate(embedded):
                    held = cells.pop(column, None) or {}
                    own_id = own_id or (held.get("path") or "" if not at else "")
                    is_link = held.get("path") and held.get("bytes", True) is None
                    inside = f"{file}/{parquet_file.cell_name(at, number)}"
                    cells[renamed.get(column, column)] = held["path"] if is_link else inside
                cells |= {column: _named(cells[column], own) for column, own in names.items()}
                row = typed_tables.as_row(number, partitions | cells)
                row.is_numbered = not own_id or own_id in ids
                row.id = f"{stem}:{number}" if row.is_numbered else own_id
                ids.add(own_id)
                yield row

    table = typed_tables.from_rows(path, rows())
    table.embedded = [column_name(renamed.get(column, column)) for column in embedded]
    pictures = [name for name in table.embedded if name not in MASK_COLUMNS]
    if len(usual := [name for name in pictures if name in IMAGE_COLUMNS] or pictures) == 1:
        table.inferred["image"] = usual[0]
    for own in itertools.islice(names.values(), 1):
        while isinstance(own, dict):
            own = next(iter(own.values()))
        table.vocabulary = Vocabulary.of({name: at for at, name in enumerate(own, first)})
    return table


def _objects(
    path: str, file: IO[bytes], parquet: Any, embedded: dict[str, str]
) -> Iterator[dict[str, Any]]:
    leaves = [parquet.schema.column(at).path for at in range(len(parquet.schema))]
    plain = [name for name in parquet.schema_arrow.names if name not in embedded]
    plain += (f"{name}.path" for name in embedded if f"{name}.path" in leaves)
    for number in range(parquet.num_row_groups):
        group, columns = parquet.metadata.row_group(number), list(plain)
        parquet_text.row_bytes(path, file, parquet, number, skipped=embedded.values())
        # Where bytes are missing, the path names a file. Only then must the bytes be looked at.
        for name, field in embedded.items():
            counts = (
                group.column(leaves.index(field)).statistics if f"{name}.path" in leaves else None
            )
            if counts and counts.has_null_count and counts.null_count:
                columns.append(field)
        if not columns:
            yield from ({} for _ in range(group.num_rows))
        size = 1024 if columns == plain else 1
        for batch in (
            parquet.iter_batches(size, [number], columns, use_threads=False) if columns else ()
        ):
            yield from batch.to_pylist()


def _class_names(parquet: Any) -> dict[str, Any]:
    """Returns Hugging Face's class names by column: a list, or for objects a dict of lists."""

    def names_in(feature: Any) -> Any:
        if isinstance(feature, list) and feature:
            return names_in(feature[0])
        if not isinstance(feature, dict):
            return None
        if feature.get("_type") != "ClassLabel":
            if "feature" in feature:
                return names_in(feature["feature"])
            return {key: found for key, part in feature.items() if (found := names_in(part))}
        names = (label_name(str(name)) for name in feature.get("names", ()))
        return list(told_apart(dict(enumerate(names))).values())

    stated = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
    found = names_in(stated.get("info", {}).get("features")) or {}
    present = parquet.schema_arrow.names
    return {name: own for name, own in found.items() if name in present}


def _named(cell: Any, names: Any) -> Any:
    if isinstance(cell, list):
        return [_named(one, names) for one in cell]
    if isinstance(cell, dict) and isinstance(names, dict):
        return cell | {key: _named(cell.get(key), own) for key, own in names.items()}
    if not isinstance(cell, int):
        return cell
    return "" if cell < 0 else names[cell] if cell < len(names) else f"number {cell}"

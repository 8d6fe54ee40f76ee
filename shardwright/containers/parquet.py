"""Parquet as Hugging Face lays it out: a column for each key, and images and classes declared."""

import contextlib
import io
import json
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any

from shardwright import storage
from shardwright.containers.base import Column, Compression, Record, RecordWriter, Write
from shardwright.containers.columns import WithColumns, fields_of, from_npy, to_npy
from shardwright.containers.fields import Field, Fields, Kind, blobs
from shardwright.errors import BadRecord, DataError
from shardwright.storage.archives import parquet_file
from shardwright.storage.base import open_in_parts

_OURS = b"shardwright"
_UNLABELLED = -1
# A group is held in memory, and is the unit that the Hub's viewer reads.
_GROUP_BYTES, _GROUP_ROWS, _ROWS_READ = 8 << 20, 10_000, 16


def dtype_of(column: Column) -> str:
    """Returns the name that Hugging Face has for the column's type."""
    if column.kind != "bytes":
        return {"int64": "int64", "float": "float32"}[column.kind]
    if column.encoding in ("jpeg", "png", "webp"):
        return "image"
    return "string" if column.holds in ("text", "caption") else "binary"


class Parquet(WithColumns):
    suffix = ".parquet"
    file_name = re.compile(r"\.(parquet|pq)$")
    folder = "data/"
    library = "pyarrow"

    def recognises(self, path: str) -> bool:
        return storage.at(path).read_range(path, 0, 4) == b"PAR1"

    def writer(self, write: Write, compression: Compression) -> RecordWriter:
        return _Writer(self, write)

    def read(self, file: IO[bytes], skip: int = 0) -> Iterator[Record]:
        number = 0
        with _damage(lambda: number):
            parquet = parquet_file.opened(file)
            stated = json.loads((parquet.schema_arrow.metadata or {}).get(_OURS, "null"))
            classes = [] if stated else [*_class_names(parquet)]
            for group in range(parquet.num_row_groups):
                if number + (rows := parquet.metadata.row_group(group).num_rows) <= skip:
                    number += rows
                    continue
                for batch in parquet.iter_batches(_ROWS_READ, [group], use_threads=False):
                    for row in batch.to_pylist():
                        if number >= skip:
                            fields = _ours(row, stated) if stated else _anybodys(row, classes)
                            yield Record(number, 0, self.serialize(fields.items()))
                        number += 1

    def stated_count(self, path: str) -> int | None:
        with open_in_parts(storage.at(path), path) as file, _damage(int):
            return int(parquet_file.opened(file).metadata.num_rows)

    def label_names(self, path: str, key: str) -> Sequence[str]:
        with (
            open_in_parts(storage.at(path), path) as file,
            contextlib.suppress(BadRecord),
            _damage(int),
        ):
            return _class_names(parquet_file.opened(file)).get(key, ())
        return ()


@contextlib.contextmanager
def _damage(number: Any) -> Iterator[None]:
    import pyarrow

    try:
        yield
    except (pyarrow.ArrowException, OSError, ValueError, LookupError, TypeError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise BadRecord(
            f"at or after record {number()}: it is cut or damaged ({error})", "corrupt"
        ) from error


def _class_names(parquet: Any) -> dict[str, list[str]]:
    stated = json.loads((parquet.schema_arrow.metadata or {}).get(b"huggingface", b"{}"))
    features = stated.get("info", {}).get("features", {}).items()
    inner = {key: held.get("feature", held) for key, held in features if isinstance(held, dict)}
    return {
        key: held["names"]
        for key, held in inner.items()
        if isinstance(held, dict) and held.get("_type") == "ClassLabel"
    }


def _ours(row: dict[str, Any], stated: dict[str, tuple[Kind, str]]) -> Fields:
    fields = {}
    for key, (kind, form) in stated.items():
        if (cell := row[key]) is None or (form == "optional" and cell == _UNLABELLED):
            continue
        values = cell if isinstance(cell, list) else [cell]
        if form in ("raw", "tensor"):
            values = [from_npy(value, form) for value in values]
        elif form == "image":
            values = [value["bytes"] for value in values]
        fields[key] = blobs(*values) if kind == "bytes" else Field(kind, values)
    return fields


def _anybodys(row: dict[str, Any], classes: list[str]) -> Fields:
    fields = Fields()
    for key, cell in row.items():
        if isinstance(cell, dict) and cell.keys() == {"bytes", "path"}:
            fields.update(fields_of(key, cell["bytes"]))
            fields.update(
                fields_of(f"{key}/path" if "filename" in fields | row else "filename", cell["path"])
            )
        elif not (key in classes and cell == _UNLABELLED):
            fields.update(fields_of(key, cell))
    return fields


class _Sink(io.RawIOBase):
    def __init__(self, write: Write) -> None:
        self.put: Write = write

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self.put(bytes(data))
        return len(data)


class _Writer:
    def __init__(self, container: Parquet, write: Write) -> None:
        import pyarrow.parquet

        self._container, self._columns = container, container.columns
        self._rows: list[Fields] = []
        self._size, self._schema = 0, _schema(self._columns)
        plain = [
            f"{c.key}{'' if c.is_single else '.list.element'}"
            for c in self._columns
            if dtype_of(c) not in ("image", "binary")
        ]
        # The library's writer adds a footer when it is dropped, so bytes pass through a buffer.
        self._write, self._written = write, list[bytes]()
        self._writer = pyarrow.parquet.ParquetWriter(
            _Sink(self._written.append),
            self._schema,
            compression=dict.fromkeys(plain, "snappy") or "none",
            use_dictionary=plain,
            write_statistics=plain,
            write_page_checksum=True,
            write_batch_size=_ROWS_READ,
        )

    def add(self, payload: bytes) -> int:
        self._rows.append(fields := self._container.parse(payload))
        if extra := fields.keys() - {column.key for column in self._columns}:
            raise DataError(
                "Parquet's columns are fixed before writing, and a sample has the extra key "
                f"{min(extra)!r}. Choose another --format."
            )
        self._size += len(payload)
        if self._size >= _GROUP_BYTES or len(self._rows) >= _GROUP_ROWS:
            self._flush()
        return len(payload)

    def close(self) -> None:
        self._flush()
        self._writer.close()
        self._flush()

    def _flush(self) -> None:
        import pyarrow

        if self._rows:
            cells = {c.key: [_cell(row.get(c.key), c) for row in self._rows] for c in self._columns}
            self._writer.write_table(pyarrow.table(cells, self._schema))
            self._rows, self._size = [], 0
        for data in self._written:
            self._write(data)
        self._written.clear()


def _form(column: Column) -> str:
    if column.encoding in ("raw", "tensor"):
        return column.encoding
    if column.names and column.is_single and column.is_optional:
        return "optional"
    return dtype_of(column)


def _cell(field: Field | None, column: Column) -> Any:
    form = _form(column)
    if field is None:
        return _UNLABELLED if form == "optional" else None
    values = field.values
    if form in ("raw", "tensor"):
        values = [to_npy(value, column) for value in values]
    elif form == "image":
        values = [{"bytes": value, "path": None} for value in values]
    return values[0] if column.is_single else values


def _schema(columns: Sequence[Column]) -> Any:
    import pyarrow

    image = pyarrow.struct({"bytes": pyarrow.binary(), "path": pyarrow.string()})
    types, features = {}, {}
    for column in columns:
        dtype = dtype_of(column)
        kind = image if dtype == "image" else pyarrow.type_for_alias(dtype)
        feature: dict[str, Any] = (
            {"_type": "Image"} if dtype == "image" else {"_type": "Value", "dtype": dtype}
        )
        feature = {"_type": "ClassLabel", "names": column.names} if column.names else feature
        types[column.key] = kind if column.is_single else pyarrow.list_(kind)
        # Every version of `datasets` reads a Sequence, and those before 4 fail on a List.
        features[column.key] = (
            feature if column.is_single else {"_type": "Sequence", "feature": feature}
        )
    ours = {column.key: (column.kind, _form(column)) for column in columns}
    return pyarrow.schema(
        types,
        {"huggingface": json.dumps({"info": {"features": features}}), _OURS: json.dumps(ours)},
    )

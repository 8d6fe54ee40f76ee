"""Files inside Parquet, as `data.parquet/@column/row`. A page cannot be read by row, so the cells
are copied out once, and no pixel need travel with its row."""

import io
import itertools
import zlib
from collections.abc import Iterator
from typing import IO, Any

from shardwright.errors import DataError, is_file_content
from shardwright.runtime import limits
from shardwright.storage.archives.members import ArchiveMember, Kind, Members, Write

_BATCH, _BATCH_BYTES = 16, 64 << 20


def opened(file: IO[bytes]) -> Any:
    """Opens a Parquet file so that it holds a page at a time, and not a row group."""
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(
        file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
    )


def embedded_columns(parquet: Any) -> dict[str, str]:
    """Returns the columns that hold files, each with the name of the field that has their bytes."""
    from pyarrow import types

    def is_bytes(kind: Any) -> bool:
        return bool(types.is_binary(kind) or types.is_large_binary(kind))

    def holds_files(name: str) -> bool:
        cells = (cell for cell in _cells(parquet, name) if cell is not None)
        return any(map(is_file_content, itertools.islice(cells, _BATCH)))

    found = {}
    for column in parquet.schema_arrow:
        if types.is_struct(column.type):
            if any(part.name == "bytes" and is_bytes(part.type) for part in column.type):
                found[column.name] = f"{column.name}.bytes"
        elif is_bytes(column.type) and holds_files(column.name):
            found[column.name] = column.name
    return found


def _cells(parquet: Any, field: str) -> Iterator[Any]:
    """Yields a column's cells, holding few at once. One stored file may fill any number of them."""
    leaf = [column.path for column in parquet.schema].index(field)
    for group in range(parquet.num_row_groups):
        largest = parquet.metadata.row_group(group).column(leaf).total_uncompressed_size
        size = max(1, min(_BATCH, _BATCH_BYTES // max(1, largest)))
        for batch in parquet.iter_batches(size, [group], [field], use_threads=False):
            yield from batch.column(0).to_pylist()


def cell_name(column: int, row: int) -> str:
    return f"@{column}/{row}"


def require_modest_pages(path: str, file: IO[bytes], parquet: Any) -> None:
    """Refuses a file by its own account of its size, before any page is inflated."""
    groups = map(parquet.metadata.row_group, range(parquet.num_row_groups))
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    if max((one.total_uncompressed_size for one in chunks), default=0) > _most_bytes(file):
        raise _too_large(path)


def _most_bytes(file: IO[bytes]) -> int:
    here, size = file.tell(), file.seek(0, io.SEEK_END)
    file.seek(here)
    return limits.INFLATION * size + (limits.PARQUET_FILES_MB << 20)


def _too_large(path: str) -> DataError:
    return DataError(
        f"{path} unpacks to over {limits.INFLATION} times its size, and "
        f"{limits.PARQUET_FILES_MB} MB more. If that is meant, write it without compression and "
        "dictionaries."
    )


def _scan(path: str, file: IO[bytes], write: Write) -> Members:
    import pyarrow

    members, offset, most = Members(), 0, _most_bytes(file)
    try:
        parquet = opened(file)
        for number, (column, field) in enumerate(embedded_columns(parquet).items()):
            for row, cell in enumerate(_cells(parquet, field), 1):
                if (data := cell["bytes"] if cell and field != column else cell) is not None:
                    if offset + len(data) > most:
                        raise _too_large(path)
                    write(data)
                    members[cell_name(number, row)] = ArchiveMember(
                        offset, len(data), len(data), zlib.crc32(data)
                    )
                    offset += len(data)
    except (pyarrow.ArrowException, OSError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise DataError(f"{path} cannot be read as Parquet ({error}). Save it again.") from error
    pyarrow.default_memory_pool().release_unused()
    return members


KIND = Kind(r"(?:parquet|pq)(?=/@)", None, _scan, is_folder=False)

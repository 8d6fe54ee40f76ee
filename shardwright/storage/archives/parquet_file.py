"""Files inside Parquet, as `data.parquet/@column/row`. A page cannot be read by row, so the cells
are copied out once, and no pixel need travel with its row."""

import zlib
from typing import IO, Any

from shardwright.errors import DataError, is_file_content
from shardwright.storage.archives.members import Kind, Member, Members, Write

_BATCH = 16


def opened(file: IO[bytes]) -> Any:
    """So that it holds a page at a time, and not a row group."""
    import pyarrow.parquet

    return pyarrow.parquet.ParquetFile(
        file, buffer_size=1 << 16, pre_buffer=False, page_checksum_verification=True
    )


def embedded_columns(parquet: Any) -> dict[str, str]:
    """Each column that holds files, with the name of the field that has their bytes."""
    from pyarrow import types

    def is_bytes(kind: Any) -> bool:
        return bool(types.is_binary(kind) or types.is_large_binary(kind))

    def holds_files(name: str) -> bool:
        batches = parquet.iter_batches(_BATCH, columns=[name], use_threads=False)
        cells: list[object] = next(
            (b.column(0).to_pylist() for b in batches if b.column(0).null_count < len(b)), []
        )
        return any(map(is_file_content, cells))

    found = {}
    for column in parquet.schema_arrow:
        if types.is_struct(column.type):
            if any(part.name == "bytes" and is_bytes(part.type) for part in column.type):
                found[column.name] = f"{column.name}.bytes"
        elif is_bytes(column.type) and holds_files(column.name):
            found[column.name] = column.name
    return found


def cell_name(column: int, row: int) -> str:
    return f"@{column}/{row}"


def _scan(path: str, file: IO[bytes], write: Write) -> Members:
    import pyarrow

    members, offset = Members(), 0
    try:
        parquet = opened(file)
        for number, (column, field) in enumerate(embedded_columns(parquet).items()):
            batches = (
                batch.column(0)
                for group in range(parquet.num_row_groups)
                for batch in parquet.iter_batches(_BATCH, [group], [field], use_threads=False)
            )
            for row, cell in enumerate((cell for b in batches for cell in b.to_pylist()), 1):
                if (data := cell["bytes"] if cell and field != column else cell) is not None:
                    write(data)
                    members[cell_name(number, row)] = Member(
                        offset, len(data), len(data), zlib.crc32(data)
                    )
                    offset += len(data)
    except (pyarrow.ArrowException, OSError) as error:
        if getattr(error, "errno", None) or isinstance(error, MemoryError):
            raise
        raise DataError(f"{path} cannot be read as Parquet ({error}). Save it again.") from error
    pyarrow.default_memory_pool().release_unused()
    return members


KIND = Kind(r"\.(?:parquet|pq)(?=/@)", None, _scan, is_folder=False)

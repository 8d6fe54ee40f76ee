"""Measures a Parquet file's cells before they are expanded. One stored value may fill every row."""

import itertools
from collections.abc import Collection, Iterator
from typing import IO, Any

from shardwright.errors import DataError
from shardwright.runtime import limits

_ROWS = 1024
_LEAST_VALUE_BYTES = 8


def row_bytes(
    path: str, file: IO[bytes], parquet: Any, number: int, skipped: Collection[str]
) -> int:
    """Returns how many bytes the rows of a row group hold at most, on average over 1,024 of them.

    `skipped` are the fields that hold files. Cells past the limit raise `DataError`.
    """
    group, total = parquet.metadata.row_group(number), 0
    for at, chunk in enumerate(map(group.column, range(group.num_columns))):
        if chunk.path_in_schema in skipped:
            continue
        most = (limits.PARQUET_TEXT_MB << 20) + 10 * chunk.total_compressed_size
        # A list may hold any number of values, and even an empty one takes room once it is read.
        width = max(_LEAST_VALUE_BYTES, parquet.schema.column(at).length)
        found = width * chunk.num_values * _ROWS // max(_ROWS, group.num_rows)
        if chunk.physical_type == "BYTE_ARRAY" and found <= most:
            found += _largest_stretch(file, parquet, number, chunk, most)
        total += found
        if found > most or total > 2 * most:
            raise DataError(
                f"{path} holds over {limits.PARQUET_TEXT_MB} MB in {_ROWS:,} rows of the "
                f"column {chunk.path_in_schema!r}. Save the table without that column."
            )
    return total // _ROWS


def _largest_stretch(file: IO[bytes], parquet: Any, number: int, chunk: Any, most: int) -> int:
    """Returns about how many bytes 1,024 rows hold at most, or a number past `most`."""
    import pyarrow.parquet

    leaf, stored = chunk.path_in_schema, int(chunk.total_uncompressed_size)

    def batches(reader: Any, size: int = _ROWS) -> Iterator[Any]:
        yield from reader.iter_batches(size, [number], [leaf], use_threads=False)

    if "DELTA_BYTE_ARRAY" in chunk.encodings:  # Each value may repeat the one before.
        return _measured(batches(parquet, max(1, min(_ROWS, most // max(1, stored)))), most)
    repeated = 0
    if chunk.has_dictionary_page:
        coded = pyarrow.parquet.ParquetFile(
            file, metadata=parquet.metadata, read_dictionary=[leaf], buffer_size=1 << 16,
            pre_buffer=False,
        )  # fmt: skip
        # The first batch brings the whole dictionary, and that mostly settles it.
        for batch in itertools.islice(batches(coded), 1):
            values = _innermost(batch.column(0))
            repeated = int(_lengths(getattr(values, "dictionary", values)).max(initial=0)) * _ROWS
        in_lists = chunk.num_values - parquet.metadata.row_group(number).num_rows
        if repeated + repeated // _ROWS * in_lists > most:
            return _measured(batches(coded), most)
    return repeated if stored <= most else _measured(batches(parquet), most)


def _measured(batches: Iterator[Any], most: int) -> int:
    largest = held = rows = 0
    for batch in batches:
        held, rows = held + _bytes_in(_innermost(batch.column(0))), rows + len(batch)
        if (largest := max(largest, held)) > most:
            break
        if rows >= _ROWS:
            held = rows = 0
    return largest


def _innermost(values: Any) -> Any:
    while values.type.num_fields:
        values = values.values if hasattr(values, "offsets") else values.flatten()
        values = values[0] if isinstance(values, list) else values
    return values


def _lengths(values: Any) -> Any:
    import pyarrow.compute

    return pyarrow.compute.binary_length(values).drop_null().to_numpy().astype("int64")


def _bytes_in(values: Any) -> int:
    if not hasattr(values, "dictionary"):
        return int(values.nbytes)
    return int(_lengths(values.dictionary)[values.indices.drop_null().to_numpy()].sum())

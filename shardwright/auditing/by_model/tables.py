"""Tables of embeddings and of predictions, in Parquet or CSV, with a row for each image."""

import contextlib
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from shardwright import storage
from shardwright.errors import UsageError, some
from shardwright.manifest.columns import ID_COLUMNS, IMAGE_COLUMNS, column_name
from shardwright.manifest.spreadsheet import unguarded
from shardwright.runtime import parallel
from shardwright.runtime.dtypes import Array
from shardwright.sources.tables import delimited, grid
from shardwright.storage.text import UTF8

SIGNATURE = b"PAR1"
_OF_IDS = (*ID_COLUMNS, *IMAGE_COLUMNS)
_EXPECTED = grid.Expected((*_OF_IDS, "embedding"))
_ROWS_IN_A_BATCH = 1000

Name = tuple[str, str]
"""An id, and its split if the table has that column."""
Batch = tuple[list[Name], Array]
"""Some images, and a row of numbers for each."""


class NumberTable(NamedTuple):
    path: str
    titles: list[str]
    """The columns' names as they are written."""
    id_title: str

    @classmethod
    def at(cls, path: str, option: str) -> "NumberTable":
        if not storage.exists(path):
            raise UsageError(f"{option} {path}: there is no such file.")
        if _is_parquet(path):
            with _parquet(path) as file:
                titles = file.schema_arrow.names
        else:
            table = delimited.read(path, UTF8, _EXPECTED)
            titles = [table.titles.get(name, name) for name in table.columns if name]
        by_name = {column_name(title): title for title in titles}
        if not (id_title := next((by_name[name] for name in _OF_IDS if name in by_name), None)):
            raise UsageError(f"{path} needs a column id. It has {some(titles, 10)}.")
        return cls(path, titles, id_title)

    def title_of(self, name: str) -> str | None:
        alike = (title for title in self.titles if column_name(title) == column_name(name))
        return name if name in self.titles else next(alike, None)

    def batches(self, titles: Sequence[str]) -> Iterator[Batch]:
        """Yields the numbers of these columns side by side. A cell may hold a list of them."""
        width = None
        for ids, numbers in (self._of_parquet if _is_parquet(self.path) else self._of_csv)(titles):
            width = width or len(numbers[0])
            for (name, _), own in zip(ids, numbers, strict=True):
                if len(own) != width or not (width and np.isfinite(own).all()):
                    raise UsageError(
                        f"In {self.path}, the row of {name!r} does not have {width or 'any'} "
                        f"finite numbers under {some(titles, 3)}. Correct it, or leave that row "
                        "out."
                    )
            yield ids, np.array(numbers, np.float32)

    def _of_parquet(self, titles: Sequence[str]) -> Iterator[tuple[list[Name], list[Array]]]:
        with _parquet(self.path) as file:
            of_splits = self.title_of("split")
            wanted = [self.id_title, *titles, *filter(None, [of_splits])]
            for batch in file.iter_batches(_ROWS_IN_A_BATCH, columns=[*dict.fromkeys(wanted)]):
                columns = [batch[title].to_numpy(zero_copy_only=False) for title in titles]
                rows = columns[0] if len(columns) == 1 else np.column_stack(columns)
                ids = map(str, batch[self.id_title].to_pylist())
                splits = map(str, batch[of_splits].to_pylist()) if of_splits else [""] * len(rows)
                yield [*zip(ids, splits, strict=True)], [*map(_numbers, rows)]

    def _of_csv(self, titles: Sequence[str]) -> Iterator[tuple[list[Name], list[Array]]]:
        table = delimited.read(self.path, UTF8, _EXPECTED)
        named = {table.titles.get(name, name): name for name in table.columns}
        for rows in parallel.chunked(table.rows, _ROWS_IN_A_BATCH):
            numbers = []
            for row in rows:
                if row.problem:
                    raise UsageError(f"{self.path}, row {row.place}: {row.problem.detail}")
                text = " ".join(row.cells.get(named[title]) or "nan" for title in titles)
                has_decimal_comma = row.decimal_comma and len(titles) > 1
                numbers.append(_numbers(text.replace(",", ".") if has_decimal_comma else text))
            ids = (unguarded(row.cells.get(named[self.id_title], "")) for row in rows)
            splits = (row.cells.get("split", "") for row in rows)
            yield [*zip(ids, splits, strict=True)], numbers


def _numbers(cell: Any) -> Array:
    """A list may be spelled as JSON, Python or NumPy print it. What is no number becomes NaN."""
    try:
        items = re.findall(r"[^\s,;\[\]()]+", cell) if isinstance(cell, str) else cell
        return np.ravel(np.asarray(items, np.float32))
    except (ValueError, TypeError):
        return np.array([np.nan])


def _is_parquet(path: str) -> bool:
    return storage.at(path).read_range(path, 0, len(SIGNATURE)) == SIGNATURE


@contextlib.contextmanager
def _parquet(path: str) -> Iterator[Any]:
    import pyarrow
    import pyarrow.parquet

    try:
        with storage.at(path).open(path) as file:
            yield pyarrow.parquet.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
    except pyarrow.ArrowException as error:
        raise UsageError(f"{path} cannot be read as Parquet ({error}). Write it again.") from None


def embeddings_at(path: str) -> NumberTable:
    table = NumberTable.at(path, "--embeddings")
    if not table.title_of("embedding"):
        raise UsageError(
            f"{path} needs a column embedding, with a list of numbers in each cell. It has "
            f"{some(table.titles, 10)}."
        )
    return table


def require_replaceable(path: str) -> None:
    if not (storage.exists(path) or storage.is_folder(path)):
        return
    if storage.exists(path) and _is_parquet(path):
        with _parquet(path) as file:
            if file.schema_arrow.metadata and b"shardwright" in file.schema_arrow.metadata:
                return
    raise UsageError(
        f"{path} is not an earlier audit's embeddings, so it is left alone. Choose another name."
    )


def save(path: str, ids: list[str], splits: list[str], embeddings: Array) -> None:
    import pyarrow
    import pyarrow.parquet

    text, numbers = pyarrow.string(), pyarrow.list_(pyarrow.float32())
    columns = [("id", text), ("embedding", numbers), ("split", text)]
    schema, step = pyarrow.schema(columns, {"shardwright": "embeddings"}), 10 * _ROWS_IN_A_BATCH
    with storage.writable(path).draft(path) as draft:
        with pyarrow.parquet.ParquetWriter(draft.file, schema) as writer:
            for at in range(0, len(ids), step):
                lists = list(embeddings[at : at + step].astype(np.float32))
                part = [ids[at : at + step], lists, splits[at : at + step]]
                writer.write_table(pyarrow.table(part, schema=schema))
        draft.publish(path, None)

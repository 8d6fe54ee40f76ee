"""Cuts a source into blocks, and parses each block into packed rows and their keys."""

import contextlib
import functools
import pickle
from collections.abc import Iterator
from dataclasses import dataclass

import msgspec

from shardwright import storage
from shardwright.errors import Reject
from shardwright.job.model import Job
from shardwright.manifest.rows import Origin, Row, UnitCount
from shardwright.notices import Notice
from shardwright.planning import relabelling, reviewing
from shardwright.planning.keys import RowKeys, keys_of
from shardwright.planning.packed import PackedRows
from shardwright.runtime import parallel, progress
from shardwright.sources import blocks
from shardwright.sources.reading import read_table
from shardwright.sources.rows import read_rows, require_outlines

_MOST_ROWS_IN_A_BLOCK = 1 << 32


@dataclass
class SourceNotes:
    """The facts about a source that its layout knows only when it has read all rows."""

    warnings: list[Notice]
    splits_from: str


@dataclass
class SourceBlock:
    """Some rows that have yet to be parsed."""

    number: int
    columns: list[str]
    pickled_block: bytes
    first_index: int
    """If the rows before it have not been counted, this only sorts its rows after theirs."""
    notes: SourceNotes | None = None
    """The last block has them."""


@dataclass
class BlockKeys:
    """All that the deciding step gets of a block."""

    number: int
    keys: RowKeys
    notes: SourceNotes | None
    """Exactly one block of a job has them."""


@dataclass
class RowBlock(BlockKeys):
    packed: PackedRows

    def without_rows(self) -> BlockKeys:
        return BlockKeys(self.number, self.keys, self.notes)


def cut(
    job: Job, scratch: str | None, origins: Iterator[Origin | None] | None = None
) -> Iterator[SourceBlock]:
    """Yields at least one block. For a large manifest, this only finds where the rows end.

    If the source is made of datasets, `origins` has what their ledgers know of each record.
    """
    table = read_table(job.layout, job.source, job.recipe, scratch)
    rows = require_outlines(table.rows) if job.recipe.features.outlined else table.rows
    if origins:
        rows = (msgspec.structs.replace(row, origin=next(origins, None)) for row in rows)
    if job.recipe.source.range:  # It needs each row's true number while the row is parsed.
        rows = iter(rows)
    stride = _MOST_ROWS_IN_A_BLOCK if isinstance(rows, blocks.Cuttable) else blocks.PARSED_ROWS
    last = SourceBlock(0, table.columns, pickle.dumps(list), 0)
    for number, block in enumerate(blocks.of(rows)):
        progress.of(job.run_id).advance(0)
        if number:
            yield last
        last = SourceBlock(number, table.columns, pickle.dumps(block, 5), number * stride)
    last.notes = SourceNotes(table.warnings, table.splits_from)
    yield last


def parse(job: Job, block: SourceBlock) -> RowBlock:
    executor = job.executor(reads_files=bool(job.recipe.features.splitter))
    return executor.call(functools.partial(_parse, job), block)


def _parse(job: Job, block: SourceBlock) -> RowBlock:
    written = list(pickle.loads(block.pickled_block)())
    rows = list(
        read_rows(written, block.columns, job.recipe, block.first_index, all_cells=job.all_cells)
    )
    if not job.review:  # With one, a row's labels are known only once its picture is.
        relabelling.refuse_edits_in_exclude(job, rows)
    elif not job.output:
        reviewing.apply_as_stored(job, rows)
    if job.recipe.features.splitter:
        each = parallel.fetch if job.resources.slow_files else map
        for row, count in zip(rows, each(functools.partial(count_units, job), rows), strict=True):
            row.unit_count = count
    packed = PackedRows.of(map(Row.pack, rows))
    return RowBlock(block.number, keys_of(rows, job), block.notes, packed)


def count_units(job: Job, row: Row, *, only_first: bool = False) -> UnitCount:
    """Returns how many samples a row gives, and which of them are made together."""
    features = job.recipe.features
    if features.splitter and not row.problem:
        count = features.splitter.count_first if only_first else features.splitter.count
        # If the row is at fault, the worker that encodes it will say why.
        with contextlib.suppress(
            Reject, storage.Missing, storage.MissingOrDenied, storage.TooLarge
        ):
            found = count(features, row, job.paths(row))
            return found._replace(total=max(found.total, 1), together=max(found.together, 1))
    return UnitCount(1, 1)

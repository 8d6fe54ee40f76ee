"""The samples that a reader was given, numbered from 0 through all of their shards."""

import dataclasses
import functools
import os
from typing import Any

import numpy as np

from shardwright.containers.fields import Fields
from shardwright.dataset import record_index, selection
from shardwright.dataset.selection import Choice, ShardSlice
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord
from shardwright.readers import shard_records
from shardwright.readers.mixing import MixedDataset
from shardwright.readers.parts import Part, is_remote
from shardwright.readers.shard_records import AsAWhole, ShardRecords
from shardwright.runtime import parallel
from shardwright.runtime.dtypes import Array


@dataclasses.dataclass(frozen=True)
class Piece:
    """Consecutive samples of one shard."""

    part: int
    shard: StoredShard
    start: int
    length: int
    reader: type[ShardRecords]
    samples_per_record: int
    records_per_block: int
    """A block is the records that are fetched together: all of a shard that is read as a whole."""

    @property
    def block_bytes(self) -> float:
        return self.records_per_block * self.samples_per_record * self.shard.sample_bytes


class Chosen:
    def __init__(
        self, dataset: StoredDataset, parts: list[Part], split: Choice, *, streaming: bool
    ) -> None:
        self.dataset, self.parts = dataset, list(parts)
        self.slices = selection.choose(dataset, split)
        self.pieces: list[Piece] = []
        for at, part in enumerate(parts):
            own = selection.of_member(dataset, part.dataset, split)
            self.pieces += _pieces(at, part, own, streaming)
        self.starts = np.cumsum([0, *(piece.length for piece in self.pieces)])
        self.is_remote = any(is_remote(piece.shard) for piece in self.pieces)
        self._readers: dict[tuple[int, int], ShardRecords] = {}

    def __getstate__(self) -> dict[str, Any]:
        """Leaves out the places of the records, which each process finds when it needs them."""
        return {key: value for key, value in vars(self).items() if key != "_layout"} | {
            "_readers": {}
        }

    def __len__(self) -> int:
        return int(self.starts[-1])

    def numbers_of(self, part: int) -> range:
        own = [at for at, piece in enumerate(self.pieces) if piece.part == part]
        return range(self.starts[own[0]], self.starts[own[-1] + 1]) if own else range(0)

    def locate(self, numbers: Array) -> tuple[Array, Array, Array]:
        """Returns for each sample its piece, its record in that shard, and its place in that."""
        pieces = np.searchsorted(self.starts, numbers, "right") - 1
        first, per_record, _, _ = self._layout
        in_shard = numbers - self.starts[pieces] + first[pieces]
        return pieces, in_shard // per_record[pieces], in_shard % per_record[pieces]

    def blocks_of(self, numbers: Array) -> Array:
        """Returns a number for each sample's block."""
        pieces, records, _ = self.locate(numbers)
        _, _, per_block, first_block = self._layout
        blocks: Array = first_block[pieces] + records // per_block[pieces]
        return blocks

    def records(self, piece: int) -> ShardRecords:
        # A lock that another thread held when this process was forked would never be freed.
        key, own = (os.getpid(), piece), self.pieces[piece]
        return self._readers.get(key) or self._readers.setdefault(
            key, own.reader(self.parts[own.part], own.shard)
        )

    def samples_in(self, piece: int, record: int, payload: bytes) -> list[Fields]:
        own = self.pieces[piece]
        try:
            samples = list(self.parts[own.part].dataset.unpack(own.shard.container.parse(payload)))
        except BadRecord as error:
            raise BadRecord(f"{own.shard.path}: record {record}: {error}", error.reason) from error
        if isinstance(self.dataset, MixedDataset):
            return [self.dataset.adapted(own.part, fields) for fields in samples]
        return samples

    def indexed_classes(self, part: int) -> Array | None:
        """Returns the class of each of a part's samples, if `records.index` tells them all."""
        pieces = [piece for piece in self.pieces if piece.part == part]
        indexes = parallel.fetch(
            lambda one: shard_records.index_of(self.parts[part], one.shard), pieces
        )
        classes = []
        for piece, index in zip(pieces, indexes, strict=True):
            if not index or record_index.OTHER_LABELS in index.classes:
                return None
            classes.append(index.classes[piece.start : piece.start + piece.length])
        return np.concatenate(classes)

    @functools.cached_property
    def _layout(self) -> Array:
        """Four arrays by piece: first sample, samples a record, records a block, first block."""
        rows, blocks = [], 0
        for piece in self.pieces:
            rows.append((piece.start, piece.samples_per_record, piece.records_per_block, blocks))
            blocks += (piece.start + piece.length) // (
                piece.samples_per_record * piece.records_per_block
            ) + 1
        return np.array(rows, np.int64).reshape(-1, 4).T


def _pieces(at: int, part: Part, slices: list[ShardSlice], streaming: bool) -> list[Piece]:
    readers: dict[str, type[ShardRecords]] = {}
    per_record, pieces = part.dataset.batch or 1, []
    counts = part.dataset.count([one.shard for one in slices])
    for (shard, start, stop), count in zip(slices, counts, strict=True):
        if not (length := (stop or count) - start):
            continue
        kind = shard.index_path if shard.entry else shard.path  # One dataset's shards are alike.
        if kind not in readers:
            readers[kind] = shard_records.reader_for(part, shard, streaming=streaming)
        records = -(-count // per_record)
        per_block = (
            records if readers[kind] is AsAWhole else shard_records.block_length(shard, records)
        )
        pieces.append(
            Piece(at, shard, start, length, readers[kind], per_record, min(per_block, records))
        )
    return pieces

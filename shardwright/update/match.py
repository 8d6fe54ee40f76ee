"""Lets each row meet what the previous versions know of it: by its id, and then by its content.

For each of the two, rows and ledger entries are sorted into buckets, so no step holds them all.
"""

import collections
import functools
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from shardwright.dataset.digests import pair
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.planning.blocks import RowBlock, SourceNotes
from shardwright.planning.keys import RowKeys, keys_of, label_set
from shardwright.planning.packed import ByteStrings, PackedRows
from shardwright.runtime import progress, temporary
from shardwright.sources import blocks
from shardwright.storage import spill
from shardwright.update import recognise_files, versions
from shardwright.update.cache import Match, can_cache
from shardwright.update.recognise_files import MatchedRow
from shardwright.web import urls
from shardwright.workspace import ledger
from shardwright.workspace.ledger import LedgerEntry

T = TypeVar("T")
U = TypeVar("U")

_LEAST_BUCKETS, _ROWS_IN_A_BUCKET = 4, 20_000


@dataclass
class Piece:
    """The rows and entries that one step sends to one bucket, packed for passing on."""

    packed: PackedRows
    entries: bytes
    notes: SourceNotes | None = None
    """The source's notes travel with the first bucket."""


Pieces = list[tuple[int, Piece]]


def by_id(job: Job, block: RowBlock) -> Iterator[tuple[int, Piece]]:
    """Sorts a block's rows, and its share of the previous versions' entries, into buckets."""
    yield from _call(job, _rows_by_id, block.packed.rows)
    for shard in _share_of_shards(job, block):
        yield from _call(job, _entries_by_id, shard)
    yield from _with_notes(block.notes)


def match_ids(job: Job, pieces: Iterable[Piece]) -> Pieces:
    """Pairs a bucket's rows and entries by id, and sorts both into buckets by their content."""
    return _call(job, _match_ids, list(pieces))


def match_contents(job: Job, number: int, pieces: Iterable[Piece]) -> RowBlock:
    """Pairs the rest of a bucket by content, and finds the images that need not be decoded."""
    return _call(job, _match_contents, (number, list(pieces)))


def in_process(job: Job, parsed: Iterable[RowBlock]) -> Iterator[RowBlock]:
    """Runs the steps without Beam. The buckets wait on disk."""

    def grouped(pieces: Iterable[tuple[int, Piece]]) -> Iterator[tuple[int, Iterable[Piece]]]:
        buckets = collections.defaultdict(list)
        for number, piece in pieces:
            buckets[number].append(spill.pack(piece, folder.path))
        return ((number, map(spill.unpack, packed)) for number, packed in buckets.items())

    with temporary.Folder() as folder:
        with_ids = (piece for block in parsed for piece in by_id(job, block))
        with_contents = (
            piece for _, bucket in grouped(with_ids) for piece in match_ids(job, bucket)
        )
        for number, bucket in grouped(with_contents):
            yield match_contents(job, number, bucket)


def _call(job: Job, step: Callable[[Job, T], U], given: T) -> U:
    progress.of(job.run_id).advance(0)
    # Without a ledger, a step decodes pictures to compare them.
    executor = job.executor(reads_files=True, decodes_files=job.previous[0].run is None)
    return executor.call(functools.partial(step, job), given)


def _share_of_shards(job: Job, block: RowBlock) -> Iterator[tuple[int, int]]:
    """Yields the shards whose entries a block reads: a block's worth, and for the last the rest."""
    rows_before = 0
    for version, previous in enumerate(job.previous):
        for number, shard in enumerate(previous.open().shards):
            reader = rows_before // blocks.ROWS
            if reader == block.number or (block.notes and reader > block.number):
                yield version, number
            rows_before += shard.entry.samples if shard.entry else 0


def _rows_by_id(job: Job, packed_rows: ByteStrings) -> Pieces:
    rows = [MatchedRow(packed, Row.unpack(packed), Match()) for packed in packed_rows]
    return _into_buckets(job, ((_stable_id(one.row.id), one) for one in rows))


def _entries_by_id(job: Job, shard: tuple[int, int]) -> Pieces:
    entries = versions.entries_of(job, *shard)
    return _into_buckets(job, ((_stable_id(entry.sample.id), entry) for entry in entries))


def _match_ids(job: Job, pieces: list[Piece]) -> Pieces:
    rows, entries = _unpack(pieces)
    has_ledger = job.previous[0].run is not None
    if has_ledger:
        recognise_files.find_sources(job, rows, entries)
    followed = [entry for entry in entries if entry.version == 0 and not entry.failure]
    if has_ledger:  # Each range of a row's units has an entry. The first stands for the row.
        firsts = {entry.row: entry for entry in reversed(followed)}
        for entry in followed:
            entry.paired = entry is not firsts[entry.row]
    # A link whose token was renewed is the same row, unless tokens are what tells rows apart.
    renewed = urls.sole_links(one.row.id for one in rows)
    pairs, _, new_rows = pair(
        [entry for entry in followed if not entry.paired],
        rows,
        (
            lambda entry: (entry.sample.id, entry.source and entry.source.etags),
            lambda one: (one.row.id, one.match.source and one.match.source.etags),
        ),
        (
            lambda entry: (entry.sample.id, entry.source and entry.source.pictures),
            lambda one: (one.row.id, one.match.source and one.match.source.pictures),
        ),
        (
            lambda entry: (entry.sample.id, entry.sample.split),
            lambda one: (one.row.id, one.row.split),
        ),
        (lambda entry: entry.sample.id, lambda one: one.row.id),
        (
            lambda entry: urls.without_credentials(entry.sample.id),
            lambda one: renewed.get(one.row.id),
        ),
    )
    for entry, one in pairs:
        one.match.previous, entry.paired = entry.sample, True
    if not has_ledger:
        recognise_files.encode_for_comparing(job, new_rows)
    of_rows = ((_content(one) or b"%d" % one.row.index, one) for one in rows)
    of_entries = ((_content(entry), entry) for entry in entries if _content(entry))
    return _into_buckets(job, itertools.chain(of_rows, of_entries)) + _with_notes(_notes_in(pieces))


def _match_contents(job: Job, bucket: tuple[int, list[Piece]]) -> RowBlock:
    rows, entries = _unpack(bucket[1])
    followed = [entry for entry in entries if entry.version == 0]
    pairs, _, _ = pair(
        [entry for entry in followed if not entry.paired],
        [one for one in rows if not one.match.previous and _content(one)],
        (
            lambda entry: (_content(entry), entry.sample.id.rpartition("/")[2]),
            lambda one: (_content(one), one.row.id.rpartition("/")[2]),
        ),
        (
            lambda entry: (_content(entry), entry.sample.split),
            lambda one: (_content(one), one.row.split),
        ),
        (_content, _content),
    )
    for entry, one in pairs:
        one.match.previous = entry.sample
    _find_same_pictures(rows, followed)
    if can_cache(job.recipe.features):
        _find_cached_images(job, rows, entries)
    return RowBlock(bucket[0], _keys_of(job, rows), _notes_in(bucket[1]), _packed(rows))


def _find_same_pictures(rows: list[MatchedRow], entries: list[LedgerEntry]) -> None:
    splits = collections.defaultdict[bytes, dict[str, None]](dict)
    for entry in entries:
        splits[_content(entry)][entry.sample.split] = None
    for one in rows:
        held, previous = splits.get(_content(one)), one.match.previous
        if held and not (previous and previous.split in held):
            one.match.split_of_same_picture = next(iter(held))


def _find_cached_images(job: Job, rows: list[MatchedRow], entries: list[LedgerEntry]) -> None:
    may_reuse = [versions.may_reuse(job, version) for version in job.previous]
    by_files = collections.defaultdict[tuple[bytes, bytes], dict[object, LedgerEntry]](dict)
    for entry in entries:
        if entry.source and may_reuse[entry.version]:
            by_files[entry.source.pictures, entry.source.others].setdefault(entry.units, entry)
    for one in rows:
        if (source := one.match.source) and not one.match.entries:
            one.match.entries = list(by_files.get((source.pictures, source.others), {}).values())


def _keys_of(job: Job, rows: list[MatchedRow]) -> RowKeys:
    keys, splits = keys_of([one.row for one in rows], job), []
    numbers = {name: at for at, name in enumerate(job.previous[0].open().splits)}
    for _, row, match in rows:
        # A new copy of a known picture joins it, unless the source says where it belongs.
        split = match.split_of_same_picture if job.recipe.splits.shares else ""
        if match.previous:
            split = match.previous.split
            if match.split_of_same_picture not in ("", split):
                keys.ids_with_moved_pictures += 1
            if not row.problem:
                keys.label_pairs.add((match.previous.labels, label_set(row.labels)))
        splits.append(numbers.get(split, -1))
    keys.previous_split = np.array(splits, np.int16)
    return keys


def _bucket_count(job: Job) -> int:
    rows = max(job.resources.source_rows, sum(version.rows for version in job.previous))
    return _LEAST_BUCKETS + rows // _ROWS_IN_A_BUCKET


def _with_notes(notes: SourceNotes | None) -> Pieces:
    return [(0, Piece(PackedRows.of([]), ledger.pack([]), notes))] if notes else []


def _notes_in(pieces: list[Piece]) -> SourceNotes | None:
    return next((piece.notes for piece in pieces if piece.notes), None)


def _into_buckets(job: Job, keyed: Iterable[tuple[bytes, MatchedRow | LedgerEntry]]) -> Pieces:
    count, buckets = _bucket_count(job), collections.defaultdict(list)
    for key, item in keyed:
        buckets[zlib.crc32(key) % count].append(item)
    return [(number, _pack(items)) for number, items in buckets.items()]


def _pack(items: list[MatchedRow | LedgerEntry]) -> Piece:
    rows = [item for item in items if isinstance(item, MatchedRow)]
    entries = ledger.pack(item for item in items if isinstance(item, LedgerEntry))
    return Piece(_packed(rows), entries)


def _packed(rows: list[MatchedRow]) -> PackedRows:
    return PackedRows.of((one.packed for one in rows), (one.match.pack() for one in rows))


def _unpack(pieces: list[Piece]) -> tuple[list[MatchedRow], list[LedgerEntry]]:
    """Returns the rows and the entries, each in an order that no runner changes."""
    rows = [
        MatchedRow(packed, Row.unpack(packed), Match.unpack(match))
        for piece in pieces
        for packed, match in zip(piece.packed.rows, piece.packed.matches, strict=True)
    ]
    entries = [entry for piece in pieces for entry in ledger.unpack(piece.entries) if entry]
    rows.sort(key=lambda one: one.row.index)
    entries.sort(key=lambda entry: (entry.shard, entry.first))
    return rows, entries


def _stable_id(name: str) -> bytes:
    return urls.without_credentials(name).encode()


def _content(item: MatchedRow | LedgerEntry) -> bytes:
    """Returns the digest of its source's picture or, without a ledger, of the stored one."""
    if isinstance(item, LedgerEntry):
        return item.source.pictures if item.source else item.sample.picture
    return item.match.source.pictures if item.match.source else b""

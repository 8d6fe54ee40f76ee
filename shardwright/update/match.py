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

from shardwright.dataset.traces import pair
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.planning.blocks import RowBlock, SourceNotes
from shardwright.planning.keys import RowKeys, keys_of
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


Pieces = list[tuple[int, Piece]]


def by_id(job: Job, block: RowBlock) -> Iterator[tuple[int, Piece]]:
    """Sorts a block's rows, and its share of the previous versions' entries, into buckets."""
    yield from _call(job, _rows_by_id, block.packed.rows)
    for shard in _share_of_shards(job, block):
        yield from _call(job, _entries_by_id, shard)


def match_ids(job: Job, pieces: Iterable[Piece]) -> Pieces:
    """Pairs a bucket's rows and entries by id, and sorts both into buckets by their content."""
    return _call(job, _match_ids, list(pieces))


def match_contents(job: Job, number: int, pieces: Iterable[Piece]) -> RowBlock:
    """Pairs the rest of a bucket by content, and finds the images that need not be decoded."""
    return _call(job, _match_contents, (number, list(pieces)))


def notes_block(job: Job, notes: SourceNotes) -> RowBlock:
    """Returns a block without rows, which carries the source's notes past the buckets."""
    return RowBlock(_bucket_count(job), _keys_of(job, []), notes, PackedRows.of([]))


def in_process(job: Job, parsed: Iterable[RowBlock]) -> Iterator[RowBlock]:
    """Runs the steps without Beam. The buckets wait on disk."""

    def grouped(pieces: Iterable[tuple[int, Piece]]) -> Iterator[tuple[int, Iterable[Piece]]]:
        buckets = collections.defaultdict(list)
        for number, piece in pieces:
            buckets[number].append(spill.pack(piece, folder.path))
        return ((number, map(spill.unpack, packed)) for number, packed in buckets.items())

    def with_ids() -> Iterator[tuple[int, Piece]]:
        for block in parsed:
            notes.extend(filter(None, [block.notes]))
            yield from by_id(job, block)

    notes: list[SourceNotes] = []
    with temporary.Folder() as folder:
        with_contents = (one for _, bucket in grouped(with_ids()) for one in match_ids(job, bucket))
        for number, bucket in grouped(with_contents):
            yield match_contents(job, number, bucket)
    yield notes_block(job, *notes)


def _call(job: Job, step: Callable[[Job, T], U], given: T) -> U:
    progress.of(job.token).advance(0)
    # Without a ledger, pictures are decoded to compare them, and a child could not isolate that.
    can_move = job.is_portable and job.resources.plain_files and job.previous[0].run is not None
    return job.resources.executor(job.token, portable=can_move).call(
        functools.partial(step, job), given
    )


def _share_of_shards(job: Job, block: RowBlock) -> Iterator[tuple[int, int]]:
    """Each block reads about as many entries as a block has rows. The last reads the rest."""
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
    followed = [entry for entry in entries if not (entry.shard[0] or entry.failure)]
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
    return _into_buckets(job, itertools.chain(of_rows, of_entries))


def _match_contents(job: Job, bucket: tuple[int, list[Piece]]) -> RowBlock:
    rows, entries = _unpack(bucket[1])
    followed = [entry for entry in entries if not entry.shard[0]]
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
    _find_twins(rows, followed)
    if can_cache(job.recipe.features):
        _find_cached_images(job, rows, entries)
    return RowBlock(bucket[0], _keys_of(job, rows), None, _packed(rows))


def _find_twins(rows: list[MatchedRow], entries: list[LedgerEntry]) -> None:
    splits = collections.defaultdict[bytes, dict[str, None]](dict)
    for entry in entries:
        splits[_content(entry)][entry.sample.split] = None
    for one in rows:
        held, previous = splits.get(_content(one)), one.match.previous
        if held and not (previous and previous.split in held):
            one.match.twin_split = next(iter(held))


def _find_cached_images(job: Job, rows: list[MatchedRow], entries: list[LedgerEntry]) -> None:
    may_reuse = [versions.may_reuse(job, version) for version in job.previous]
    by_files = collections.defaultdict[tuple[bytes, bytes], dict[object, LedgerEntry]](dict)
    for entry in entries:
        if entry.source and may_reuse[entry.shard[0]]:
            by_files[entry.source.pictures, entry.source.others].setdefault(entry.units, entry)
    for one in rows:
        if (source := one.match.source) and not one.match.entries:
            one.match.entries = list(by_files.get((source.pictures, source.others), {}).values())


def _keys_of(job: Job, rows: list[MatchedRow]) -> RowKeys:
    keys, splits = keys_of([one.row for one in rows], job), []
    numbers = {name: at for at, name in enumerate(job.previous[0].open().splits)}
    for _, row, match in rows:
        # A new copy of a known picture joins it, unless the source says where it belongs.
        split = match.twin_split if job.recipe.splits.shares else ""
        if match.previous:
            split = match.previous.split
            if match.twin_split not in ("", split):
                keys.crossed += 1
            if not row.problem:
                keys.label_pairs.add((match.previous.labels, row.labels))
        splits.append(numbers.get(split, -1))
    keys.previous_split = np.array(splits, np.int16)
    return keys


def _bucket_count(job: Job) -> int:
    return _LEAST_BUCKETS + sum(version.rows for version in job.previous) // _ROWS_IN_A_BUCKET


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

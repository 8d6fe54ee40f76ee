"""Lets each row meet what the previous versions know of it: by its id, and then by its content.

For each of the two, rows and ledger entries are sorted into buckets, so no step holds them all.
"""

import collections
import functools
import itertools
import zlib
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from shardwright.dataset.digests import SampleDigest, pair
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.planning import relabelling, reviewing
from shardwright.planning.blocks import RowBlock, SourceNotes
from shardwright.planning.history import IDENTITY, picture_key
from shardwright.planning.keys import RowKeys, keys_of, label_set
from shardwright.planning.packed import ByteStrings, PackedRows
from shardwright.planning.removals import place_of
from shardwright.runtime import progress, temporary
from shardwright.runtime.dtypes import Array
from shardwright.sources import blocks
from shardwright.storage import spill
from shardwright.update import appending, identities, recognise_files, versions
from shardwright.update.cache import Match, can_cache
from shardwright.update.recognise_files import MatchedRow
from shardwright.web import urls
from shardwright.workspace import ledger
from shardwright.workspace.ledger import LedgerEntry

T = TypeVar("T")
U = TypeVar("U")
Key = Callable[[T], Hashable]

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
    executor = job.executor(reads_files=True, decodes_files=_lacks_ledger(job))
    return executor.call(functools.partial(step, job), given)


def _lacks_ledger(job: Job) -> bool:
    return bool(job.followed and job.followed.run is None)


def is_needed(job: Job) -> bool:
    """A pipeline of the user's own has no second pass, so it compares its files beforehand."""
    makes_splits = len(job.recipe.splits.shares) > 1 and job.recipe.source.duplicates != "keep"
    needs_pictures = job.output and (job.review or (job.output.own_steps and makes_splits))
    return bool(job.previous or needs_pictures)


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
    recognise_files.find_sources(job, rows, entries)
    followed = [entry for entry in _followed(job, entries) if not entry.failure]
    if not _lacks_ledger(job):  # Each range of a row's units has an entry. The first is the row's.
        firsts = {entry.row: entry for entry in reversed(followed)}
        for entry in followed:
            entry.paired = entry is not firsts[entry.row]
    else:
        _compare_without_ledger(job, rows, entries)
    # A row that cannot be written replaces none of a dataset that is appended to.
    candidates = [one for one in rows if not (job.appends and one.row.problem)]
    # A link whose token was renewed is the same row, unless tokens are what tells rows apart.
    renewed = urls.sole_links(one.row.id for one in rows)
    pairs, unpaired, _ = pair(
        [entry for entry in followed if not entry.paired],
        candidates,
        (
            lambda entry: (entry.sample.id, entry.source and entry.source.etags),
            lambda one: one.match.source and (one.row.id, one.match.source.etags),
        ),
        (
            lambda entry: (entry.sample.id, _content(entry)),
            lambda one: (one.row.id, _row_content(job, one)),
        ),
        (
            lambda entry: (entry.sample.id, entry.sample.split),
            lambda one: not one.row.is_numbered and (one.row.id, one.row.split),
        ),
        (lambda entry: entry.sample.id, lambda one: not one.row.is_numbered and one.row.id),
        (
            lambda entry: urls.without_credentials(entry.sample.id),
            lambda one: not one.row.is_numbered and renewed.get(one.row.id),
        ),
    )
    for entry, one in pairs:
        one.match.previous, entry.paired = entry.sample, True
        one.match.has_same_picture = _row_content(job, one) in (b"", _content(entry))
    if job.appends:
        rows += appending.carry(job, unpaired, followed)
    named = {row.index for row in reviewing.find_lines(job, (one.row for one in rows))}
    rows = [one.repacked() if one.row.index in named else one for one in rows]
    of_rows = ((_row_content(job, one) or b"%d" % one.row.index, one) for one in rows)
    of_entries = ((_content(entry), entry) for entry in entries if _content(entry))
    return _into_buckets(job, itertools.chain(of_rows, of_entries)) + _with_notes(_notes_in(pieces))


def _compare_without_ledger(job: Job, rows: list[MatchedRow], entries: list[LedgerEntry]) -> None:
    """These rows will be sorted by their stored pictures, away from the entries of their files."""
    assert job.followed
    _learn_from(job, rows, entries)
    # With the same settings, the commit will see if a known id has got another known picture.
    ids = {e.sample.id for e in _followed(job, entries)} if job.followed.has_same_pixels else ()
    doubtful = [one for one in rows if one.row.is_numbered or one.row.id not in ids]
    recognise_files.encode_for_comparing(job, doubtful)


def _match_contents(job: Job, bucket: tuple[int, list[Piece]]) -> RowBlock:
    rows, entries = _unpack(bucket[1])
    followed = _followed(job, entries)

    def by(*parts: Callable[[SampleDigest | Row], str]) -> tuple[Key[LedgerEntry], Key[MatchedRow]]:
        return (
            lambda entry: (_content(entry), *(part(entry.sample) for part in parts)),
            lambda one: (_row_content(job, one), *(part(one.row) for part in parts)),
        )

    def name(one: SampleDigest | Row) -> str:
        return one.id.rpartition("/")[2]

    def split(one: SampleDigest | Row) -> str:
        return one.split

    pairs, vanished, _ = pair(
        [entry for entry in followed if not entry.paired],
        [one for one in rows if not one.match.previous and _row_content(job, one)],
        by(split, name), by(split), by(name), by(),
    )  # fmt: skip
    for entry, one in pairs:
        one.match.previous, one.match.has_same_picture = entry.sample, True
    _learn_from(job, rows, entries)
    if not job.recipe.splits.shares:
        rows = _with_copies(job, rows, entries)
    rows, reviewed = _reviewed(job, rows)
    keys = _keys_of(job, rows)
    keys.reviewed = reviewed
    keys.vanished.update(place_of(one.sample.id, one.sample.labels) for one in vanished)
    if job.followed and not job.followed.history:
        keys.previous_keys = _by_split(followed)
    return RowBlock(bucket[0], keys, _notes_in(bucket[1]), _packed(rows))


def _reviewed(job: Job, rows: list[MatchedRow]) -> tuple[list[MatchedRow], reviewing.Outcome]:
    outcome = reviewing.Outcome()
    if job.review:
        outcome = reviewing.apply(job, map(_as_candidate, rows))
        named = {verdict.id for verdict in outcome.verdicts} | {name for _, name in outcome.named}
        rows = [one.repacked() if one.row.id in named else one for one in rows]
    if job.review or job.appends:  # Parsing has not seen these labels.
        relabelling.refuse_edits_in_exclude(job, (one.row for one in rows))
    return rows, outcome


def _as_candidate(one: MatchedRow) -> reviewing.Candidate:
    picture = one.match.source.identity[:8].hex() if one.match.source else ""
    return reviewing.Candidate(one.row, picture, is_held=bool(one.match.previous))


def _followed(job: Job, entries: list[LedgerEntry]) -> list[LedgerEntry]:
    return [entry for entry in entries if entry.version == 0] if job.followed else []


def _learn_from(job: Job, rows: list[MatchedRow], entries: list[LedgerEntry]) -> None:
    """Tells each row what any version has made of the same picture."""
    if can_cache(job):
        _find_cached_images(job, rows, entries)
    alike = collections.defaultdict[bytes, list[LedgerEntry]](list)
    for entry in entries:
        if entry.source and not entry.failure:
            same = alike[entry.source.identity]
            # The last version stands for all. Of its entries, one that is not blank does.
            if not (same and same[0].version == entry.version and not same[0].is_blank):
                same[:] = [entry]
    for _, _, match in rows:
        cached = [entry for entry in match.entries if entry.samples]
        if same := cached or alike.get(match.source.identity if match.source else b"", []):
            match.stored = same[0].sample.picture
            match.is_blank = all(entry.is_blank for entry in same)


def _with_copies(job: Job, rows: list[MatchedRow], entries: list[LedgerEntry]) -> list[MatchedRow]:
    """Tells a row which ids its picture has in other splits, in case it is left out for that."""
    held = collections.defaultdict[bytes, dict[str, str]](dict)
    for entry in entries:
        held[_content(entry)].setdefault(entry.sample.split, entry.sample.id)

    def told(one: MatchedRow) -> MatchedRow:
        own = held.get(_row_content(job, one), {})
        if one.match.previous or not own.keys() - {one.row.split or "train"}:
            return one
        one.row.copies = own
        return one.repacked()

    return list(map(told, rows))


def _by_split(entries: list[LedgerEntry]) -> list[tuple[str, Array]]:
    found = collections.defaultdict(list)
    for entry in entries:
        found[entry.sample.split].append(identities.of_entry(entry))
    return [(split, np.array(keys, IDENTITY)) for split, keys in found.items()]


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
    keys, followed = keys_of([one.row for one in rows], job), job.followed
    numbers = {name: at for at, name in enumerate(followed.open().splits if followed else ())}
    splits, identity = [], []
    for _, row, match in rows:
        splits.append(numbers[match.previous.split] if match.previous else -1)
        if match.previous and row.problem:
            keys.vanished[place_of(row.path or row.id, match.previous.labels)] += (
                row.problem.kind == "rejected"
            )
        elif match.previous and match.has_same_picture:
            keys.label_pairs.add((match.previous.labels, label_set(row.labels)))
        file = match.source.identity if match.source else b""
        if match.as_previous and followed and not followed.history:
            file = match.as_previous  # Nothing is known of the files themselves.
        pictures = (0, 0) if match.is_blank else (picture_key(file), picture_key(match.stored))
        identity.append((*identities.names_of(row), *pictures))
    keys.previous_split, keys.identity = np.array(splits, np.int16), np.array(identity, IDENTITY)
    keys.has_same_picture = np.array([one.match.has_same_picture for one in rows], bool)
    keys.is_carried = np.array([bool(one.row.carried) for one in rows], bool)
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


def _content(entry: LedgerEntry) -> bytes:
    """Returns the digest of its source's picture or, without a ledger, of the stored one."""
    return entry.source.identity if entry.source else entry.sample.picture


def _row_content(job: Job, one: MatchedRow) -> bytes:
    if _lacks_ledger(job):
        return one.match.as_previous
    return one.match.source.identity if one.match.source else b""

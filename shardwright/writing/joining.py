"""Lets each row meet what earlier versions know of it: by its id, and then by its content.

Rows and entries are dealt into buckets for each of the two, so that no step holds them all.
"""

import collections
import contextlib
import dataclasses
import itertools
import zlib
from collections.abc import Callable, Iterable, Iterator

from shardwright import storage
from shardwright.containers import CONTAINERS
from shardwright.dataset.traces import Tracer, pair
from shardwright.errors import Reject
from shardwright.features.collection import Features
from shardwright.imaging.rasters import Raster
from shardwright.manifest.rows import Row, Rows
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning import spread
from shardwright.planning.earlier import Earlier, Entry, KnownRow, Origin
from shardwright.planning.job import Job
from shardwright.planning.keeping import opened
from shardwright.planning.plan import Plan
from shardwright.planning.planner import Planner
from shardwright.runtime import parallel, processes, progress
from shardwright.sources.table import Table
from shardwright.storage import spill
from shardwright.storage.spill import ASIDE, Packed
from shardwright.web import urls
from shardwright.writing import downloads, ledger, pool, versions
from shardwright.writing.samples import encode_row, stamps_of
from shardwright.writing.whole_shards import has_small_files

Item = KnownRow | Entry
Bucket = tuple[int, list[Item]]
_LEAST_BUCKETS, _ROWS_PER_BUCKET, _ROWS_DEALT = 8, 5_000, 5_000


def read_source(job: Job, scratch: str | None) -> Iterator[tuple[int, list[Item] | Table]]:
    table = job.open(scratch)
    yield from _deal(job, ((_lasting_id(row.id), KnownRow.of(row)) for row in table.rows))
    yield ASIDE, table.without_rows()


def earlier_shards(job: Job) -> list[tuple[int, int]]:
    return [(n, at) for n, one in enumerate(job.earlier) for at in range(len(opened(one).shards))]


def read_entries(job: Job, shard: tuple[int, int]) -> Iterator[Bucket]:
    return _deal(
        job, ((_lasting_id(one.trace.id), one) for one in versions.entries_of(job, *shard))
    )


def by_id(job: Job, items: Iterable[Item]) -> Iterator[Bucket]:
    """Files are read here only if their stamps are new."""
    rows, entries = _apart(items)
    _find_origins(job, rows, entries)
    followed = [entry for entry in entries if not (entry.shard[0] or entry.verdict)]
    if job.recipe.features.tiling and job.earlier[0].run is not None:
        # Each run of a row's tiles has an entry. One stands for the row.
        firsts = {entry.row: entry for entry in reversed(followed)}
        for entry in followed:
            entry.paired = entry is not firsts[entry.row]
        followed = [entry for entry in followed if not entry.paired]
    # A link whose token was renewed is the same row, unless tokens are what tells rows apart.
    renewed = urls.sole_links(row.id for row in rows)
    pairs, _, new = pair(
        followed,
        rows,
        (
            lambda e: (e.trace.id, e.origin and e.origin.stamps),
            lambda r: (r.id, r.origin and r.origin.stamps),
        ),
        (
            lambda e: (e.trace.id, e.origin and e.origin.pictures),
            lambda r: (r.id, r.origin and r.origin.pictures),
        ),
        (lambda e: (e.trace.id, e.trace.split), lambda r: (r.id, r.split)),
        (lambda e: e.trace.id, lambda r: r.id),
        (lambda e: urls.without_credentials(e.trace.id), lambda r: renewed.get(r.id)),
    )
    for entry, row in pairs:
        row.was, entry.paired = entry.trace, True
    if job.earlier[0].run is None:
        _encode_for_comparing(job, new)
    of_rows = ((_content(row) or b"%d" % row.index, row) for row in rows)
    of_entries = ((key, entry) for entry in entries if (key := _content(entry)))
    return _deal(job, itertools.chain(of_rows, of_entries))


def by_content(job: Job, items: Iterable[Item]) -> list[KnownRow]:
    rows, entries = _apart(items)
    followed = [entry for entry in entries if not entry.shard[0]]
    pairs, _, _ = pair(
        [entry for entry in followed if not entry.paired],
        [row for row in rows if not row.was and _content(row)],
        (
            lambda e: (_content(e), e.trace.id.rpartition("/")[2]),
            lambda r: (_content(r), r.id.rpartition("/")[2]),
        ),
        (lambda e: (_content(e), e.trace.split), lambda r: (_content(r), r.split)),
        (_content, _content),
    )
    for entry, row in pairs:
        row.was = entry.trace
    splits: dict[bytes, dict[str, None]] = collections.defaultdict(dict)
    for entry in followed:
        splits[_content(entry)][entry.trace.split] = None
    lends = [_may_lend(job, one) for one in job.earlier]
    lent = collections.defaultdict[tuple[bytes, bytes], list[Entry]](list)
    for entry in entries if ledger.can_copy(job) else ():
        if entry.origin and lends[entry.shard[0]]:
            lent[entry.origin.pictures, entry.origin.others].append(entry)
    for row in rows:
        if (held := splits.get(_content(row))) and not (row.was and row.was.split in held):
            row.twin_split = next(iter(held))
        if (
            row.origin
            and not row.copy
            and (same := lent.get((row.origin.pictures, row.origin.others)))
        ):
            if job.recipe.features.tiling:
                row.runs = [*{entry.tiles: entry for entry in reversed(same)}.values()]
            else:
                row.copy = same[0]
    return rows


def match_ids(job: Job, bucket: list[Packed]) -> Iterator[Bucket]:
    return by_id(job, itertools.chain.from_iterable(map(spill.unpack, bucket)))


def match_contents(job: Job, number: int, bucket: list[Packed]) -> list[tuple[int, Rows]]:
    return [
        (number, Rows(by_content(job, itertools.chain.from_iterable(map(spill.unpack, bucket)))))
    ]


def packed(
    job: Job, folder: str | None, step: Callable[..., Iterable[tuple[int, object]]], *given: object
) -> list[tuple[int, Packed]]:
    """What a step gives, ready for a shuffle."""
    rows = sum(one.rows for one in job.earlier)
    if job.in_processes and rows >= 2 * processes.LEAST_ROWS and has_small_files(job):
        here = dataclasses.replace(job, in_processes=False)
        return processes.call(job.token, parallel.on_one_thread, packed, here, folder, step, *given)
    return list(spill.pack(step(job, *given), folder))


def planner_of(job: Job, pieces: Iterable[list[KnownRow] | Table]) -> Planner:
    def rows() -> Iterator[Row]:
        for piece in pieces:
            if isinstance(piece, Table):
                table.warnings += piece.warnings
                table.splits_from = piece.splits_from
            else:
                yield from piece

    table = Table([], rows(), "")
    return Planner(job, known=table)


def plan_here(job: Job) -> Plan:
    """For a dry run: all steps in this process. Only a base changes the plan."""
    if not job.base:
        job = dataclasses.replace(job, earlier=())
        return spread.plan_here(job) if job.is_spread else Planner(job).plan()
    *rows, (_, table) = read_source(job, None)
    buckets = itertools.chain(rows, *(read_entries(job, shard) for shard in earlier_shards(job)))
    joined = by_id(job, (item for _, items in buckets if isinstance(items, list) for item in items))
    assert isinstance(table, Table)
    return planner_of(
        job, [by_content(job, (item for _, items in joined for item in items)), table]
    ).plan()


def _deal(job: Job, keyed: Iterable[tuple[bytes, Item]]) -> Iterator[Bucket]:
    count = _LEAST_BUCKETS + sum(one.rows for one in job.earlier) // _ROWS_PER_BUCKET
    for chunk in parallel.chunked(keyed, min(200_000, max(_ROWS_DEALT, 50 * count))):
        progress.of(job.token).advance(0)
        buckets = collections.defaultdict(list)
        for key, item in chunk:
            buckets[zlib.crc32(key) % count].append(item)
        yield from buckets.items()


def _lasting_id(name: str) -> bytes:
    return urls.without_credentials(name).encode()


def _may_lend(job: Job, earlier: Earlier) -> bool:
    """True if what that version made of a row's files may be taken as it is."""
    assert job.output
    return earlier.alike and (
        earlier.is_draft or (job.reuses_finished_rows and not job.output.fresh)
    )


def _apart(items: Iterable[Item]) -> tuple[list[KnownRow], list[Entry]]:
    """Each in an order that no runner changes."""
    listed = list(items)
    rows = sorted((one for one in listed if isinstance(one, KnownRow)), key=lambda row: row.index)
    entries = (one for one in listed if isinstance(one, Entry))
    return rows, sorted(entries, key=lambda entry: (entry.shard, entry.first))


def _content(item: Item) -> bytes:
    if item.origin:
        return item.origin.pictures
    return item.trace.picture if isinstance(item, Entry) else b""


def _find_origins(job: Job, rows: list[KnownRow], entries: list[Entry]) -> None:
    assert job.output
    scribe, limit = ledger.Scribe(job), job.recipe.source.max_file_mb << 20
    trusted = [one.is_draft or not job.output.fresh for one in job.earlier]
    known = {e.origin.stamps: e for e in entries if e.origin and trusted[e.shard[0]]}
    if job.earlier[0].run is None:
        return
    is_tiled = bool(job.recipe.features.tiling)

    def find(row: KnownRow) -> None:
        # The row's own worker will say what is wrong.
        with contextlib.suppress(
            Reject, storage.Missing, storage.MissingOrDenied, storage.TooLarge
        ):
            paths = job.paths(row)
            row.stamps = stamps_of(paths)
            entry = known.get(scribe.stamps(row, paths, row.stamps))
            if entry and entry.verdict:
                holds = entry.verdict[0] == scribe.case(row)
                row.copy = entry if holds and _may_lend(job, job.earlier[entry.shard[0]]) else None
            elif entry:
                row.origin = entry.origin
                return
            progress.of(job.token).advance(0)
            whole = (
                n
                for n, p in paths.items()
                if not (storage.is_url(p) or (is_tiled and Raster.open(p)))
            )
            read = {name: storage.at(paths[name]).read(paths[name], limit) for name in whole}
            row.stamps = [
                read[name][1] if name in read else stamp
                for name, stamp in zip(paths, row.stamps, strict=True)
            ]
            stored = CONTAINERS[row.record.format].find(row.record) if row.record else {}
            files = {name: data for name, (data, _) in read.items()}
            row.origin = scribe.origin(row, paths, row.stamps, files, stored)

    sound = (row for row in rows if not row.problem)
    each: Iterable[None] = (
        parallel.fetch(find, sound, pool.reads_ahead(job)) if job.slow_files else map(find, sound)
    )
    collections.deque(each, maxlen=0)


def _encode_for_comparing(job: Job, rows: list[KnownRow]) -> None:
    """A version without a ledger knows only its stored pictures, so new ids are made into such."""
    rows = [row for row in rows if not row.problem]
    if not job.earlier[0].alike or job.recipe.features.tiling or downloads.has_urls(job, rows):
        return
    features = job.recipe.features
    pictures = Features({key: features[key] for key in features.in_role("picture")})
    own, tracer = (
        dataclasses.replace(job, recipe=job.recipe.replace(features=pictures)),
        Tracer(pictures),
    )
    for row, encoded in zip(
        rows, pool.for_each_row(own, rows, Vocabulary(), encode_row), strict=True
    ):
        if encoded.samples:
            row.origin = Origin(b"", tracer.trace("", "", (), encoded.samples).picture, b"")

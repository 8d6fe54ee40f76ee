"""Reads the samples that ledger entries point at, in few requests and little memory."""

import contextlib
import functools
import io
import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from shardwright import storage
from shardwright.containers import DEFAULT_FORMAT
from shardwright.containers.base import index_file
from shardwright.containers.fields import Fields
from shardwright.containers.tfrecord import example, framing, places
from shardwright.dataset.stored import StoredShard
from shardwright.errors import BadRecord
from shardwright.features.collection import Features
from shardwright.runtime import parallel
from shardwright.workspace.ledger import LedgerEntry

_REQUEST_BYTES = 2 << 20
_REQUESTS_AHEAD = 16


class ReadableShard(NamedTuple):
    """An earlier shard, with what it takes to read it."""

    shard: StoredShard
    features: Features
    batch: int | None


Locate = Callable[[LedgerEntry], ReadableShard]


class _Span(NamedTuple):
    path: str
    start: int
    end: int


def read(
    entries: Iterable[LedgerEntry], locate: Locate, scratch: str, *, slow: bool
) -> Iterator[list[Fields]]:
    """Yields for each entry its samples, or none if they are damaged or gone."""
    starts = functools.cache(places.of)

    def span(entry: LedgerEntry) -> _Span:
        shard, _, batch = held = locate(entry)
        if (shard.format, shard.compression, batch) == (
            DEFAULT_FORMAT,
            "none",
            None,
        ) and entry.length:
            return _Span(shard.path, entry.offset, entry.offset + entry.length)
        assert shard.entry
        path = f"{scratch}/earlier-{shard.entry.size}-{shard.entry.crc32c}"
        with _lock(path):
            if path not in unpacked and not storage.exists(path):
                _unpack(held, path)
        unpacked.add(path)
        found, last = starts(path), entry.first + entry.samples
        return (
            _Span(path, found[entry.first], found[last]) if last < len(found) else _Span(path, 0, 0)
        )

    unpacked: set[str] = set()
    requests = _coalesced(map(span, entries))
    return itertools.chain.from_iterable(
        parallel.fetch(_read, requests, _REQUESTS_AHEAD) if slow else map(_read, requests)
    )


def _coalesced(spans: Iterable[_Span]) -> Iterator[list[_Span]]:
    """Old and new records are in one order, so most neighbours were neighbours before."""
    run: list[_Span] = []
    for span in spans:
        if run and not (
            span.path == run[0].path
            and 0 <= span.start - run[-1].end < _REQUEST_BYTES // 8
            and span.end - run[0].start < _REQUEST_BYTES
        ):
            yield run
            run = []
        run.append(span)
    if run:
        yield run


def _read(spans: Sequence[_Span]) -> list[list[Fields]]:
    (path, first, _), data = spans[0], b""
    with contextlib.suppress(storage.Missing):
        data = (
            storage.at(path).read_range(path, first, spans[-1].end - first)
            if spans[-1].end
            else b""
        )
    return [_parse(data[start - first : end - first]) for _, start, end in spans]


def _parse(data: bytes) -> list[Fields]:
    try:
        return [example.parse(record.payload) for record in framing.read_stream(io.BytesIO(data))]
    except BadRecord:
        return []


def _unpack(held: ReadableShard, path: str) -> None:
    """Writes a copy with a plain record for each sample, once for all shards that need it."""
    lengths = []
    with storage.writable(path).draft(path) as draft:
        with contextlib.suppress(BadRecord, storage.Missing):
            parsed = (held.shard.container.parse(r.payload) for r in held.shard.read(verify=False))
            for fields in (
                one for f in parsed for one in (held.features.unbatch(f) if held.batch else [f])
            ):
                lengths.append(draft.file.write(framing.frame(example.serialize(fields.items()))))
        storage.write(f"{path}.idx", index_file(lengths))
        draft.publish(path, None)


@functools.lru_cache(1024)
def _lock(_path: str) -> threading.Lock:
    return threading.Lock()

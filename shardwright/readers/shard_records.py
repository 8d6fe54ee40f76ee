"""Reads a shard's records by their numbers, in the cheapest way that the shard allows."""

import abc
import array
import contextlib
import io
import itertools
import mmap
import tempfile
import threading
from collections.abc import Collection, Sequence
from typing import IO, Any

import google_crc32c

from shardwright import storage
from shardwright.containers.tfrecord.framing import HEADER_BYTES
from shardwright.dataset import metadata, record_index
from shardwright.dataset.record_index import ShardIndex
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord, DataError
from shardwright.readers.parts import Part, is_remote
from shardwright.storage.base import disk_errors, size_and_crc

BLOCK_BYTES = 1 << 20
"""About how much is fetched in one request, and cached as one piece."""
_READS = 4
_BYTES_VERIFIED = 2 << 30


def block_length(shard: StoredShard, records: int) -> int:
    """Returns how many of a shard's records make a block."""
    size = shard.entry.size if shard.entry else records * shard.sample_bytes
    return max(1, int(BLOCK_BYTES * records // max(1, size)))


def index_of(part: Part, shard: StoredShard) -> ShardIndex | None:
    """Returns the shard's part of `records.index`, if that is there and is of this very shard."""
    if not (shard.entry and shard.index_section):
        return None
    if part.cache and is_remote(shard):
        name = f"{part.key_of(shard)}.index"
        with part.cache.open(name, lambda: io.BytesIO(shard.read_index())) as file:
            if found := record_index.unpack(file.read(), shard.entry):
                return found
        part.cache.discard(name)
    return record_index.unpack(shard.read_index(), shard.entry) or _moved_index(shard)


def _moved_index(shard: StoredShard) -> ShardIndex | None:
    """An update that leaves a shard as it is may still move its section of the index."""
    folder = shard.path.removesuffix(f"/{shard.name}")
    with contextlib.suppress(DataError):
        for now in StoredDataset.described_by(folder, metadata.load(folder)).shards:
            if now.entry and now.entry == shard.entry:
                return record_index.unpack(now.read_index(), now.entry)
    return None


class ShardRecords(abc.ABC):
    def __init__(self, part: Part, shard: StoredShard) -> None:
        self._part, self._shard = part, shard
        self._is_remote, self._lock = is_remote(shard), threading.Lock()
        self._cache = part.cache if self._is_remote else None

    @abc.abstractmethod
    def read(self, numbers: Sequence[int], *, streaming: bool) -> Sequence[bytes]:
        """Returns the checked payloads of some records of one block, given in rising order.

        With `streaming`, the block's other records will be wanted soon, if not by this process.
        """

    def _require_count(self, found: int) -> None:
        shard = self._shard
        expected = shard.entry.records if shard.entry else self._part.dataset.count([shard])[0]
        if found != expected:
            message = f"{shard.path} holds {found:,} records, not {expected:,}."
            raise BadRecord(f"{message} Run `shardwright validate`.", "record_count")


class ByIndex(ShardRecords):
    """Holds each record against `records.index`, so the shard need never be read as a whole."""

    _found: ShardIndex | None = None

    def read(self, numbers: Sequence[int], *, streaming: bool) -> Sequence[bytes]:
        first, last = numbers[0], numbers[-1]
        if payloads := self._cache and self._from_cache(numbers, streaming):
            return payloads
        if (streaming and self._is_remote) or 2 * len(numbers) > last - first:
            payloads = self._run(first, last + 1)[1]
            return [payloads[number - first] for number in numbers]
        return [self._run(number, number + 1)[1][0] for number in numbers]

    @property
    def _index(self) -> ShardIndex:
        with self._lock:
            self._found = self._found or index_of(self._part, self._shard)
        if not self._found:
            raise self._damage(f"{self._shard.index_path} is damaged or missing")
        return self._found

    def _run(self, start: int, stop: int) -> tuple[bytes, list[bytes]]:
        """Returns the bytes of consecutive records, and their payloads."""
        index, path = self._index, self._shard.path
        offsets, checksums = (
            index.starts[start : stop + 1].tolist(),
            index.checksums[start:stop].tolist(),
        )
        base = offsets[0]
        for _ in range(_READS if self._is_remote else 1):  # A ranged read has no checksum.
            try:
                data = storage.at(path).read_range(path, base, offsets[-1] - base)
            except storage.Missing:
                break
            spans = itertools.pairwise(offsets)
            payloads = [data[at - base + HEADER_BYTES : end - base - 4] for at, end in spans]
            if [*map(google_crc32c.value, payloads)] == checksums:
                return data, payloads
        raise self._damage(f"{path}: a record at or after offset {base} is damaged")

    def _from_cache(self, numbers: Sequence[int], streaming: bool) -> list[bytes] | None:
        assert self._cache
        starts, checksums, _ = self._index
        length = block_length(self._shard, len(checksums))
        start = numbers[0] // length * length
        stop, name = (
            min(start + length, len(checksums)),
            f"{self._part.key_of(self._shard)}.{start}",
        )
        file = self._cache.find(name)
        if not file and (streaming or self._cache.would_keep(int(starts[stop] - starts[start]))):
            file = self._cache.open(name, lambda: io.BytesIO(self._run(start, stop)[0]))
        if not file:
            return None
        payloads = []
        with disk_errors(str(self._cache.folder)), file:
            for number in numbers:
                file.seek(starts[number] - starts[start] + HEADER_BYTES)
                payloads.append(file.read(starts[number + 1] - starts[number] - HEADER_BYTES - 4))
        if [*map(google_crc32c.value, payloads)] == checksums[list(numbers)].tolist():
            return payloads
        self._cache.discard(name)
        return None

    def _damage(self, what: str) -> BadRecord:
        self._part.dataset.require(self._shard, by_size=False)  # If it was replaced, this says so.
        return BadRecord(f"{what}. Run `shardwright validate`.", "corrupt")


class ByPlaces(ShardRecords):
    """Finds the records as their format does, such as from header to header."""

    _places: Sequence[int] | None = None
    _etag: str | None = None

    def read(self, numbers: Sequence[int], *, streaming: bool) -> Sequence[bytes]:
        shard, places = self._shard, self._found_places()
        try:
            return [shard.container.read_at(shard.path, places[n], places[n + 1]) for n in numbers]
        finally:
            self._require_same_file()

    def _found_places(self) -> Sequence[int]:
        shard, dataset = self._shard, self._part.dataset
        with self._lock:
            if self._places is None:
                self._etag = storage.at(shard.path).etag(shard.path)
                size = sum(one.entry.size for one in dataset.shards if one.entry)
                dataset.require(shard, by_size=size > _BYTES_VERIFIED)
                places = shard.container.places(shard.path)
                self._require_count(len(places) - 1)
                self._places = places
            return self._places

    def _require_same_file(self) -> None:
        """Records of one size lie at the same places in another version, so no CRC would tell."""
        shard = self._shard
        if (now := storage.at(shard.path).etag(shard.path)) != self._etag:
            if not shard.entry:
                self._places = None
                raise BadRecord(f"{shard.path} changed while it was being read. Open it again.")
            self._part.dataset.require(shard, by_size=False)
            self._etag = now


class AsAWhole(ShardRecords):
    """Reads a shard from its start, and puts the records into a temporary file."""

    _all: Sequence[bytes] | None = None

    def read(self, numbers: Sequence[int], *, streaming: bool) -> Sequence[bytes]:
        if streaming:
            return self._unpacked(set(numbers))
        with self._lock:
            if self._all is None:
                self._all = self._unpacked(None)
        return [self._all[number] for number in numbers]

    def _unpacked(self, wanted: Collection[int] | None) -> Sequence[bytes]:
        shard, count, ends = self._shard, 0, array.array("q", [0])
        with (
            self._opened() as file,
            disk_errors(tempfile.gettempdir()),
            tempfile.TemporaryFile() as copy,
        ):
            try:
                for count, record in enumerate(shard.container.read(file), 1):
                    if wanted is None or count - 1 in wanted:
                        ends.append(ends[-1] + copy.write(record.payload))
            except BadRecord as error:
                raise BadRecord(f"{shard.path}: {error}", error.reason) from error
            self._require_count(count)
            copy.write(b"\0")  # An empty file cannot be mapped.
            copy.flush()
            return _Payloads(mmap.mmap(copy.fileno(), 0, access=mmap.ACCESS_READ), ends)

    def _opened(self) -> IO[bytes]:
        if not self._cache:
            return self._downloaded()
        name, entry = f"{self._part.key_of(self._shard)}.whole", self._shard.entry
        file = self._cache.open(name, self._downloaded)
        if entry and size_and_crc(file) != entry.checksum:
            file.close()
            self._cache.discard(name)
            file = self._cache.open(name, self._downloaded)
        file.seek(0)
        return io.BufferedReader(file) if isinstance(file, io.RawIOBase) else file

    def _downloaded(self) -> IO[bytes]:
        shard, store = self._shard, storage.at(self._shard.path)
        try:
            file = store.open(shard.path)
        except storage.Missing:
            shard.require(None)
            raise
        if shard.entry:
            shard.require(size_and_crc(file))
        elif self._cache and store.etag(shard.path) != self._part.etags[shard.path]:
            raise BadRecord(f"{shard.path} changed while it was being read. Open it again.")
        file.seek(0)
        return file


class _Payloads(Sequence[bytes]):
    def __init__(self, data: mmap.mmap, ends: Sequence[int]) -> None:
        self._data, self._ends = data, ends

    def __len__(self) -> int:
        return len(self._ends) - 1

    def __getitem__(self, at: Any) -> Any:
        return self._data[self._ends[at] : self._ends[at + 1]]


def reader_for(part: Part, shard: StoredShard, *, streaming: bool) -> type[ShardRecords]:
    """Judges by one shard how all of its dataset's can be read."""
    is_indexed = record_index.has_places(shard.format, shard.compression) and index_of(part, shard)
    if not is_indexed and is_remote(shard) and (streaming or part.cache):
        return AsAWhole
    if not storage.at(shard.path).has_ranges(shard.path):
        return AsAWhole
    if is_indexed:
        return ByIndex
    return ByPlaces if shard.container.has_places(shard.path) else AsAWhole

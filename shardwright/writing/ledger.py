"""A shard's ledger: for each row, digests of its files and the place of its samples.

It lies in the working folder and is only ever a short cut. Nothing is copied on its word alone.
"""

import functools
import zlib
from collections.abc import Iterable, Mapping

import msgspec
import xxhash

from shardwright import storage
from shardwright.containers.fields import Fields
from shardwright.dataset.tables import features_table, recipe_table
from shardwright.dataset.traces import Trace, Tracer, digest_of
from shardwright.features.base import LoadedRow
from shardwright.features.protocols import Geometric
from shardwright.imaging.rasters import Raster
from shardwright.manifest.columns import columns_in, fill
from shardwright.manifest.rows import Row
from shardwright.planning.earlier import Entry, KnownRow, Origin
from shardwright.planning.job import Job
from shardwright.sources import objects
from shardwright.web import fetch, urls
from shardwright.writing.samples import TILE_LEFT_OUT, EncodedRow, encode_row
from shardwright.writing.settings import RULES, codec_versions, digest

Ledger = list[Entry | None]
"""In the order of the shard's rows. None for a row that was left out, and is tried again."""
_DIGEST_BYTES = 12


def dumps(ledger: Ledger) -> bytes:
    return zlib.compress(msgspec.msgpack.encode(ledger), 1)


def loads(data: bytes) -> Ledger:
    return msgspec.msgpack.decode(zlib.decompress(data), type=Ledger)


def pixel_settings(job: Job) -> str:
    """A digest of all that decides the keys made from files, other than the files."""
    features = job.recipe.features
    tables = features_table(features)
    own = {
        key: tables[key] | {"from": len(features[key].templates())} for key in features.from_files
    }
    shaping = [
        features.tiling and features.tiling[1],
        job.code and job.code.digest,
        features.is_annotated,
    ]
    return digest([own, job.recipe.source.max_file_mb, codec_versions(), shaping, RULES])[:24]


def can_copy(job: Job) -> bool:
    features = job.recipe.features
    if (
        features.tiling
        and features.tiling[1].skip_empty
        and any(f.needs_geometry and key not in features.from_files for key, f in features.items())
    ):
        return False  # Other boxes may leave other tiles out.
    if features.tiling and not all(
        key in features.having(Geometric) for key in features.in_role("picture")
    ):
        return False
    return bool(features.from_files) and all(
        features[key].from_files_alone for key in features.from_files
    )


class Scribe:
    """Makes the entries of one job."""

    def __init__(self, job: Job) -> None:
        features = job.recipe.features
        self._job, self._tracer = job, Tracer(features)
        self._pictures = features.in_role("picture")
        self._shaping = [
            *filter(None, [job.recipe.source.sha256]),
            *(t for f in features.values() for t in f.cells()),
        ]
        self._is_object = objects.are_wanted(job.recipe)
        self._templates = [
            [
                t
                for key in features.from_files
                if (key in self._pictures) == is_picture
                for t in features[key].templates()
            ]
            for is_picture in (True, False)
        ]

    def stamps(self, row: Row, paths: Mapping[str, str], stamps: list[str | None]) -> bytes:
        held = row.record and (row.record.length, row.record.crc)
        return _hash([[*map(_place, paths.values())], stamps, held, self._cells(row)])[:8]

    def origin(
        self,
        row: Row,
        paths: Mapping[str, str],
        stamps: list[str | None],
        files: Mapping[str, bytes],
        stored: Fields,
    ) -> Origin:
        """`files` need not hold those on the web, or those that are read by tiles."""

        def content(template: str) -> bytes | str:
            path = paths[name := next(iter(paths)) if len(paths) == 1 else fill(template, row)]
            if storage.is_url(path):
                return urls.identity(path)
            return xxhash.xxh3_128_digest(files[name]) if name in files else _large(path)

        quick = self.stamps(row, paths, stamps)
        if row.record:
            return Origin(quick, digest_of([stored], self._pictures), b"")
        pictures = [*map(content, self._templates[0])]
        others = [*map(content, self._templates[1]), *self._cells(row)]
        return Origin(quick, _hash(pictures), _hash(others) if others else b"")

    def encode(self, job: Job, loaded: LoadedRow) -> EncodedRow:
        """`encode_row`, with the row's entry."""
        encoded, row = encode_row(job, loaded), loaded.row
        if not encoded.samples:
            if fetch.STAMP in loaded.stamps:
                line, web = encoded.listed[0], self.stamps(row, job.paths(row), loaded.stamps)
                verdict = self.case(row), line.kind, line.reason, line.detail
                trace = Trace(row.id, "", (), b"", b"")
                encoded.entry = Entry(trace, Origin(web, b"", b""), verdict=verdict)
            return encoded
        names = {loaded.vocabulary.numbers.get(label): loaded.name(label) for label in row.labels}
        numbers = job.recipe.features.label_numbers
        stored = [names.get(n) or str(n) for sample in encoded.samples for n in numbers(sample)]
        trace = self._tracer.trace(row.id, row.split, stored, encoded.samples)
        if isinstance(row, KnownRow) and row.copy and loaded.kept:
            origin, check = row.origin, row.copy.check
        else:
            origin = self.origin(row, loaded.paths, loaded.stamps, loaded.files, loaded.stored)
            check = digest_of(encoded.samples, job.recipe.features.file_keys)
        encoded.entry = Entry(trace, origin, check, loaded.shapes, loaded.file_remarks, row.index)
        if loaded.tile_size and origin:  # Where a row is cut into runs is no change to it.
            labels = tuple(sorted({*names.values()}))
            cells = {name: row.cells.get(name) for name in self._columns}
            rest = _hash([origin.others, cells, _boxes(row)])[:8]
            encoded.entry.trace = Trace(
                row.id, row.split, labels, _hash([origin.pictures, self._pixels])[:8], rest
            )
            if TILE_LEFT_OUT not in encoded.remarks:
                encoded.entry.tiles = row.first_tile, row.end_tile
        return encoded

    def case(self, row: Row) -> bytes:
        """All that a verdict on a download may rest on, other than the download."""
        files = {name for templates in self._templates for t in templates for name in columns_in(t)}
        return _hash(
            [self._recipe, {k: v for k, v in row.cells.items() if k not in files}, _boxes(row)]
        )[:8]

    @functools.cached_property
    def _recipe(self) -> str:
        return digest([recipe_table(self._job.recipe)["features"], pixel_settings(self._job)])

    @functools.cached_property
    def _pixels(self) -> str:
        return pixel_settings(self._job)

    @functools.cached_property
    def _columns(self) -> list[str]:
        features = self._job.recipe.features
        return [
            name
            for key in features.in_role("other")
            for t in features[key].templates()
            for name in columns_in(t)
        ]

    def _cells(self, row: Row) -> list[bytes | str]:
        """Those that the pixels depend on."""
        cells: list[bytes | str] = [fill(template, row) for template in self._shaping]
        if self._job.all_cells:
            cells.append(_hash([row.id, row.path, row.cells]))
        if self._is_object and row.annotation:
            cells.append(_hash([row.annotation.boxes[0].corners, *row.annotation[1:]]))
        return cells


def _place(path: str) -> str:
    return urls.identity(path) if storage.is_url(path) else path


def _boxes(row: Row) -> object:
    return row.annotation and [box._replace(place="") for box in row.annotation.boxes]


def _large(path: str) -> str:
    raster = Raster.open(path)
    return raster.sha256() if raster else path


def place(entries: Iterable[tuple[Entry | None, int]], lengths: list[int]) -> Ledger:
    """Takes each row's entry and its number of samples, and the lengths of unbatched records."""
    ledger, first, offset = [], 0, 0
    for entry, samples in entries:
        length = sum(lengths[first : first + samples])
        if entry and samples:
            entry.first, entry.samples, entry.offset, entry.length = first, samples, offset, length
        ledger.append(entry)
        first, offset = first + samples, offset + length
    return ledger


def _hash(value: object) -> bytes:
    return xxhash.xxh3_128_digest(msgspec.msgpack.encode(value))[:_DIGEST_BYTES]

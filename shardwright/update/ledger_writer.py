"""Makes the ledger's entries: digests of a row's files, and of the samples that came of them."""

import functools
from collections.abc import Mapping

import msgspec
import xxhash

from shardwright import storage
from shardwright.containers.fields import Fields
from shardwright.dataset.digests import SampleDigest, SampleDigester, digest_of
from shardwright.dataset.tables import features_table, recipe_table
from shardwright.encoding.samples import EncodedRow
from shardwright.features.base import LoadedRow, Observed
from shardwright.features.image import ImageFeature
from shardwright.imaging.rasters import Raster
from shardwright.job.model import Job
from shardwright.manifest.columns import columns_in, fill
from shardwright.manifest.rows import CARRIED, Row
from shardwright.sources import objects
from shardwright.update.identities import group_key_of
from shardwright.web import fetch, urls
from shardwright.workspace import ledger
from shardwright.workspace.ledger import FailedDownload, LedgerEntry, SourceDigest
from shardwright.workspace.settings import RULES, codec_versions, digest

_DIGEST_BYTES = 12


def pixel_settings(job: Job) -> str:
    """Returns a digest of all that decides the cacheable keys, other than the files."""
    features = job.recipe.features
    tables = features_table(features)
    own = {key: tables[key] | {"from": len(f.templates())} for key, f in features.cacheable}
    code = job.code and job.code.digest
    limit = job.recipe.source.max_file_mb
    return digest([own, limit, codec_versions(), code, features.is_annotated, RULES])[:24]


class LedgerWriter:
    def __init__(self, job: Job) -> None:
        self._job, self._features = job, job.recipe.features
        features, self._pictures = self._features, self._features.in_role("picture")
        self._picture_files, self._other_files = list[str](), list[str]()
        for key in features.from_files:
            files = self._picture_files if key in self._pictures else self._other_files
            files += features[key].templates()
        self._shaping_cells = [
            *filter(None, [job.recipe.source.sha256]),
            *(template for feature in features.values() for template in feature.cells()),
            *(
                t
                for _, feature in features.cacheable
                if not feature.suffixes
                for t in feature.templates()
            ),
        ]
        self._is_object = objects.are_wanted(job.recipe)
        crops = () if self._is_object else features.having(ImageFeature).values()
        self._crop_cells = [column for image in crops for column in image.cells()]
        self._digester = SampleDigester(features)

    def etags_digest(self, row: Row, paths: Mapping[str, str], etags: list[str | None]) -> bytes:
        held = row.record and (row.record.length, row.record.crc)
        return _hash([[*map(_identity, paths.values())], etags, held, self._cells(row)])[:8]

    def source_digest(self, loaded: LoadedRow) -> SourceDigest:
        """`loaded.files` need not hold those on the web, or those that are read by tiles."""
        row, paths = loaded.row, loaded.paths

        def content(template: str) -> bytes | str:
            name = next(iter(paths)) if len(paths) == 1 else fill(template, row)
            if not (path := paths.get(name, "")):
                return path
            if storage.is_url(path):
                return urls.identity(path)
            if video := loaded.video(name):
                return str(video.checksum())
            if name in loaded.files:
                return xxhash.xxh3_128_digest(loaded.files[name])
            raster = Raster.open(path)
            return raster.sha256() if raster else path

        etags = self.etags_digest(row, paths, loaded.etags)
        if loaded.cached:
            return SourceDigest(etags, *loaded.cached.content)
        if row.record:
            original = row.origin.picture if row.origin else b""
            return SourceDigest(etags, digest_of([loaded.stored], self._pictures), b"", original)
        pictures = [*map(content, self._picture_files)]
        others = [*map(content, self._other_files), *self._cells(row)]
        # Rows that name their own parts of one file are no copies of each other.
        crop = [fill(template, row) for template in self._crop_cells]
        part = _hash([pictures, crop]) if crop else b""
        return SourceDigest(etags, _hash(pictures), _hash(others) if others else b"", part)

    def entry(self, loaded: LoadedRow, encoded: EncodedRow) -> LedgerEntry | None:
        """Returns None for a row that is left out, unless a failed download is to be remembered."""
        row, samples = loaded.row, encoded.samples
        if not samples:
            return self._failure(loaded, encoded) if fetch.ETAG in loaded.etags else None
        if row.carried:
            return self._carried(loaded, samples)
        source, observed = self.source_digest(loaded), loaded.file_observed or Observed()
        return LedgerEntry(
            sample=self._sample_digest(loaded, samples, source),
            source=source,
            cached_keys=digest_of(samples, self._features.cacheable_keys),
            shapes=list(loaded.shapes.values()),
            warning_codes=tuple(sorted(observed.warning_codes)),
            row=row.index,
            samples=len(samples),
            units=(row.first_unit, row.end_unit),
            mask_values=tuple(sorted(observed.mask_values)),
            boxes=observed.boxes,
            units_left_out=observed.units_left_out,
            is_blank=all(map(self._features.is_blank, samples)),
            group_key=group_key_of(row),
            losses=observed.losses,
        )

    def _carried(self, loaded: LoadedRow, samples: list[Fields]) -> LedgerEntry:
        row, (entry,) = loaded.row, ledger.unpack(loaded.row.carried)
        assert entry
        names = {label.removeprefix(CARRIED): loaded.name(label) for label in row.labels}
        labels = {names.get(label, label) for label in entry.sample.labels}
        entry.sample.labels, entry.sample.split = tuple(sorted(labels)), row.split
        entry.row, entry.samples = row.index, len(samples)
        entry.cached_keys = digest_of(samples, self._features.cacheable_keys)
        entry.is_blank = all(map(self._features.is_blank, samples))
        if row.is_partial:
            entry.units = None
        return entry

    def failure_inputs(self, row: Row) -> bytes:
        """Returns a digest of all else that a download's failure may rest on."""
        files = {name for t in (*self._picture_files, *self._other_files) for name in columns_in(t)}
        cells = {name: cell for name, cell in row.cells.items() if name not in files}
        return _hash([self._recipe_digest, cells, _boxes(row)])[:8]

    def _failure(self, loaded: LoadedRow, encoded: EncodedRow) -> LedgerEntry:
        row, issue = loaded.row, encoded.issues[0]
        return LedgerEntry(
            sample=SampleDigest(row.id, "", (), b"", b""),
            source=SourceDigest(self.etags_digest(row, loaded.paths, loaded.etags), b"", b""),
            failure=FailedDownload(
                self.failure_inputs(row), issue.kind, issue.reason, issue.detail
            ),
        )

    def _sample_digest(
        self, loaded: LoadedRow, samples: list[Fields], source: SourceDigest
    ) -> SampleDigest:
        row, features = loaded.row, self._features
        names = {loaded.vocabulary.numbers.get(label): loaded.name(label) for label in row.labels}
        if not features.splitter:
            numbers = (number for sample in samples for number in features.label_numbers(sample))
            labels = [names.get(number) or str(number) for number in numbers]
            return self._digester.digest(row.id, row.split, labels, samples)
        # It is made from the source, so that every range of the row's units has the same.
        cells = {name: row.cells.get(name) for name in self._other_columns}
        picture = _hash([source.pictures, self._pixel_settings])[:8]
        rest = _hash([source.others, cells, _boxes(row)])[:8]
        return SampleDigest(row.id, row.split, tuple(sorted({*names.values()})), picture, rest)

    @functools.cached_property
    def _recipe_digest(self) -> str:
        return digest([recipe_table(self._job.recipe)["features"], self._pixel_settings])

    @functools.cached_property
    def _pixel_settings(self) -> str:
        return pixel_settings(self._job)

    @functools.cached_property
    def _other_columns(self) -> list[str]:
        templates = (self._features[key].templates() for key in self._features.in_role("other"))
        return [name for own in templates for template in own for name in columns_in(template)]

    def _cells(self, row: Row) -> list[bytes | str]:
        """Returns the cells that the cacheable keys depend on."""
        cells: list[bytes | str] = [fill(template, row) for template in self._shaping_cells]
        if self._job.all_cells:
            cells.append(_hash([row.id, row.path, row.cells]))
        if self._is_object and row.annotation:
            cells.append(_hash([row.annotation.boxes[0].corners, *row.annotation[1:]]))
        return cells


def _identity(path: str) -> str:
    return urls.identity(path) if storage.is_url(path) else path


def _boxes(row: Row) -> object:
    return row.annotation and [box._replace(place="") for box in row.annotation.boxes]


def _hash(value: object) -> bytes:
    return xxhash.xxh3_128_digest(msgspec.msgpack.encode(value))[:_DIGEST_BYTES]

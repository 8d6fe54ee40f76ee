"""Finds the digests of rows' files, by which a renamed or unchanged picture is known."""

import collections
import contextlib
import dataclasses
from typing import NamedTuple

from shardwright import storage
from shardwright.containers import CONTAINERS
from shardwright.dataset.digests import SampleDigester
from shardwright.encoding.downloads import is_download
from shardwright.encoding.load import etags_of, reads_ahead
from shardwright.encoding.rows import for_each_row
from shardwright.encoding.samples import encode_row
from shardwright.errors import Reject
from shardwright.features.base import LoadedRow
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.imaging.frames.video_file import Video
from shardwright.imaging.rasters import Raster
from shardwright.job.model import Job
from shardwright.manifest.rows import Row
from shardwright.runtime import parallel, progress
from shardwright.update import versions
from shardwright.update.cache import Match
from shardwright.update.ledger_writer import LedgerWriter
from shardwright.workspace.ledger import LedgerEntry


class MatchedRow(NamedTuple):
    packed: bytes
    row: Row
    match: Match

    def repacked(self) -> "MatchedRow":
        """Returns it with the changes that were made to `row`."""
        return self._replace(packed=self.row.pack())


def find_sources(job: Job, rows: list[MatchedRow], entries: list[LedgerEntry]) -> None:
    """Fills in each match's etags and source. A file is read only if its etag is new."""
    assert job.output
    writer = LedgerWriter(job)
    is_trusted = [version.is_first_pass or not job.output.fresh for version in job.previous]
    known = {e.source.etags: e for e in entries if e.source and is_trusted[e.version]}

    def find(one: MatchedRow) -> None:
        row, match = one.row, one.match
        # If the row is at fault, the worker that encodes it will say why.
        with contextlib.suppress(
            Reject, storage.Missing, storage.MissingOrDenied, storage.TooLarge
        ):
            paths = job.paths(row)
            match.etags = etags_of(paths)
            entry = known.get(writer.etags_digest(row, paths, match.etags))
            if entry and not entry.failure:
                match.source = entry.source
                return
            still_fails = (
                entry and entry.failure and entry.failure.inputs == writer.failure_inputs(row)
            )
            if entry and still_fails and versions.may_reuse(job, job.previous[entry.version]):
                match.entries = [entry]
            progress.of(job.run_id).advance(0)
            loaded = _read_local_files(job, row, paths, match.etags)
            match.etags, match.source = loaded.etags, writer.source_digest(loaded)

    valid = (one for one in rows if not (one.row.problem or one.row.carried))
    is_slow = job.resources.slow_files
    collections.deque(
        parallel.fetch(find, valid, reads_ahead(job)) if is_slow else map(find, valid), 0
    )


def _read_local_files(
    job: Job, row: Row, paths: dict[str, str], etags: list[str | None]
) -> LoadedRow:
    """Reads no download, and no file that is read a part at a time."""
    features = job.recipe.features
    loaded = LoadedRow(row, paths=paths, etags=list(etags), reads_videos=features.reads_videos)
    for at, (name, path) in enumerate(paths.items()):
        if video := Video.at(path):
            loaded.videos[name] = video
        elif not (storage.is_url(path) or (features.tiles and Raster.open(path))):
            limit = job.recipe.source.max_file_mb << 20
            loaded.files[name], loaded.etags[at] = storage.at(path).read(path, limit)
    if row.record:
        loaded.stored = CONTAINERS[row.record.format].find(row.record)
    return loaded


def encode_for_comparing(job: Job, rows: list[MatchedRow]) -> None:
    """A version without a ledger knows only its stored pictures, so these rows' are made alike."""
    rows, features = [one for one in rows if not one.row.problem], job.recipe.features
    if not job.followed or features.splitter or any(is_download(job, one.row) for one in rows):
        return
    before, pictures = job.followed.metadata.recipe.features, Features()
    for key in features.in_role("picture"):
        now, then = features[key], before.get(key)
        was_made_from_files = then and then.templates() and not job.transcodes
        if was_made_from_files and isinstance(now, ImageFeature) and isinstance(then, ImageFeature):
            now = then.replace(source=now.source, crop=now.crop, transform=now.transform)
        pictures[key] = now
    if not pictures:
        return
    only_pictures = dataclasses.replace(job, recipe=job.recipe.replace(features=pictures))
    digester = SampleDigester(pictures)
    results = for_each_row(only_pictures, (one.row for one in rows), encode_row)
    for one, encoded in zip(rows, results, strict=True):
        if encoded.samples:
            one.match.as_previous = digester.digest("", "", (), encoded.samples).picture
            one.match.is_blank = all(map(pictures.is_blank, encoded.samples))

"""Reads a row's files, from a disk, a bucket, an archive or the web."""

import contextlib
import hashlib

from shardwright import storage
from shardwright.containers import CONTAINERS
from shardwright.errors import Reject
from shardwright.features.base import LoadedRow
from shardwright.imaging import rasters, video_names
from shardwright.imaging.frames.video_file import Video
from shardwright.imaging.rasters import Raster
from shardwright.job.model import Job
from shardwright.manifest.columns import fill
from shardwright.manifest.privacy import public_name
from shardwright.manifest.rows import Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.runtime import limits, parallel
from shardwright.web import fetch, urls

NO_LABELS = Vocabulary()
_PREFETCH_BYTES = 64 << 20


def without_files(job: Job, row: Row, vocabulary: Vocabulary = NO_LABELS) -> LoadedRow:
    features = job.recipe.features
    return LoadedRow(
        row,
        vocabulary=vocabulary,
        problem=row.problem,
        max_bytes=job.recipe.source.max_file_mb << 20,
        max_pixels=features.max_pixels,
        tile_size=features.tiles.size if features.tiles else 0,
        code=job.code,
        is_annotated=features.is_annotated or bool(features.pair),
        reads_videos=features.reads_videos,
    )


def name_of(job: Job, loaded: LoadedRow) -> str:
    """Returns what a message calls the row's files."""
    names = " or ".join(map(urls.shown, loaded.paths.values()))
    return names or f"{job.source.location}, row {loaded.row.place}"


def reads_ahead(job: Job) -> int:
    """Returns how many rows' files may be under way from a bucket at once."""
    fitting = _PREFETCH_BYTES // max(job.resources.source_bytes, 1)
    return max(4, min(parallel.CONCURRENT_READS, fitting))


def load_row(job: Job, row: Row, vocabulary: Vocabulary = NO_LABELS) -> LoadedRow:
    """Reads the files. A missing one is the row's `problem`. A failing disk or service raises."""
    loaded = without_files(job, row, vocabulary)
    limit, own_limit = loaded.max_bytes, job.recipe.source.max_file_mb != limits.FILE_MB
    if row.record and not row.problem:
        loaded.stored = CONTAINERS[row.record.format].find(row.record)
    try:
        paths = {} if row.problem else job.paths(row)
    except Reject as reject:
        paths, loaded.problem = {}, reject
    loaded.paths = paths
    for name, path in paths.items():
        etag = None
        try:
            if storage.is_url(path):
                etag, most = fetch.ETAG, limit if own_limit else limits.DOWNLOAD_MB << 20
                loaded.files[name] = fetch.download(
                    path, most, allow_private=job.source.allow_private_hosts
                )
            elif loaded.tile_size and (raster := Raster.open(path)):
                loaded.rasters[name], etag = raster, raster.etag
            elif loaded.reads_videos and (video := Video.at(path)):
                loaded.videos[name], etag = video, video.etag
            elif video_names.is_named_so(path) and not loaded.reads_videos:
                etag = storage.at(path).etag(path)
                raise video_names.needs_frames() if etag else storage.Missing(f"{path} is missing")
            else:
                loaded.files[name], etag = storage.at(path).read(path, limit)
        except Reject as reject:
            loaded.problem = loaded.problem or type(reject)(reject.reason, reject.detail)
        except storage.Unreadable as error:
            loaded.problem = loaded.problem or Reject(
                "unreadable_member", _message(error, path, name)
            )
        except (storage.Missing, storage.MissingOrDenied) as error:
            detail = f"{_message(error, path, name)}. Check the path."
            detail = detail if name else "The path is empty. Fill it in."
            loaded.problem = loaded.problem or Reject("missing_file", detail)
        except storage.TooLarge as error:
            etag = storage.at(path).etag(path)
            detail = f"{_message(error, path, name)}. Raise the limit with --max-file-mb."
            loaded.problem = Reject("too_large", detail)
        loaded.etags.append(etag)
    if (column := job.recipe.source.sha256) and paths and not loaded.problem:
        stated, found = fill(column, row), _sha256(loaded, next(iter(paths)))
        if stated.lower() != found:
            detail = f"The file's SHA-256 is {found}, and the row says {stated!r}. Has it changed?"
            loaded.problem = Reject("wrong_sha256", detail)
    return loaded


def _message(error: Exception, path: str, name: str) -> str:
    """Returns a store's message with the file named as its row names it."""
    return str(error.args[0]).replace(path, public_name(name))


def _sha256(loaded: LoadedRow, name: str) -> str:
    if name in loaded.files:
        return hashlib.sha256(loaded.files[name]).hexdigest()
    return rasters.sha256_of(loaded.paths[name], (loaded.rasters | loaded.videos)[name].etag)


def current_etags(job: Job, row: Row) -> list[str | None]:
    """Returns the etags that `load_row` would report now, without reading the files."""
    with contextlib.suppress(Reject):
        return etags_of(job.paths(row))
    return []


def etags_of(paths: dict[str, str]) -> list[str | None]:
    return [fetch.ETAG if storage.is_url(path) else _etag(path) for path in paths.values()]


def _etag(path: str) -> str | None:
    try:
        return storage.at(path).etag(path)
    except storage.MissingOrDenied:
        return None

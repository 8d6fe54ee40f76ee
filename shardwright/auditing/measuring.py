"""Decodes each image of a dataset or a source once, and small."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardwright import storage
from shardwright.auditing import looks
from shardwright.auditing.looks import Looks
from shardwright.checking.shards import Checker
from shardwright.containers.fields import Fields
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord, DataError, Filtered, Reject
from shardwright.features.base import LoadedRow
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.features.protocols import Drawn, Geometric, Rendered
from shardwright.features.tiles import TileFeature
from shardwright.imaging.geometry import turned
from shardwright.imaging.picture import Picture
from shardwright.imaging.tile import Tile
from shardwright.manifest.rows import ListedRow
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.earlier import Entry
from shardwright.planning.job import Job
from shardwright.planning.plan import Shard
from shardwright.runtime import parallel
from shardwright.web import urls
from shardwright.writing import versions
from shardwright.writing.pool import for_each_row
from shardwright.writing.samples import with_enough_memory


class Seen(NamedTuple):
    id: str
    split: str
    labels: tuple[str, ...]
    looks: Looks | str
    """Or why it cannot be seen."""
    row: int | None = None
    place: tuple[int, int] | None = None


Measured = tuple[Seen, bytes]


def picture_of(features: Features, fields: Fields) -> Picture:
    """The sample's first. An array counts as the picture that a preview draws of it."""
    key = features.in_role("picture")[0]
    if (image := features.having(Rendered).get(key)) and (
        found := image.stored_picture(key, fields)
    ):
        return found
    tile = Tile(Vocabulary())
    if drawn := features.having(Drawn).get(key):
        drawn.draw(key, features[key].decode(key, fields), tile)
    if tile.picture is None:
        raise BadRecord(f"{key} is no picture", "bad_image")
    return Picture.from_pixels(np.asarray(tile.picture))


def of_shard(checker: Checker, number: int) -> Iterator[Measured]:
    dataset = checker.dataset
    shard, features = dataset.shards[number], dataset.features
    padded = any(image.is_padded for image in features.having(Rendered).values())

    is_whole = not (
        features.having(TileFeature)
        or any(image.crop for image in features.having(ImageFeature).values())
    )

    def measure(item: tuple[int, tuple[str, Fields], Entry | None]) -> Measured:
        at, (name, fields), entry = item
        name, labels, row = (
            name or f"{shard.name}:{at}",
            tuple[str, ...](),
            entry.row if entry else None,
        )
        try:
            features.check_schema(fields)
            name, labels = dataset.with_place(name, fields), tuple(dataset.label_names(fields))
            found, hashed = looks.of(picture_of(features, fields), padded=padded)
        except (BadRecord, Reject) as error:
            why = error.detail if isinstance(error, Reject) else str(error)
            return Seen(name, shard.split, labels, why, row, (number, at)), b""
        if entry and entry.shapes and entry.samples == 1 and is_whole:
            width, height, turn = entry.shapes[0]
            found = found._replace(size=turned((width, height), turn))
        return Seen(name, shard.split, labels, found, row, (number, at)), hashed

    samples = versions.with_ids(dataset, shard, required=False, verify=True)
    items = zip(itertools.count(), samples, _entries(dataset, shard), strict=False)
    size = shard.entry.size / max(1, shard.entry.samples) if shard.entry else 50_000
    try:
        yield from parallel.compute(measure, items, checker.workers, size)
    except (BadRecord, storage.Missing) as error:
        raise DataError(f"Only an intact dataset can be audited. {error}") from error


def _entries(dataset: StoredDataset, shard: StoredShard) -> Iterator[Entry | None]:
    """Yields, for each sample, what the ledger knows of its source."""
    for entry in filter(None, versions.ledger_of(dataset, shard)):
        yield from [entry] * entry.samples
    yield from itertools.repeat(None)


def of_rows(job: Job, shard: Shard) -> Iterator[Measured]:
    rows = shard.rows.values()
    return filter(None, for_each_row(job, rows, shard.vocabulary, _of_row))


def of_listed(line: ListedRow) -> Measured:
    return Seen(line.id or f"row {line.row}", "", (), line.detail, line.index), b""


def _of_row(job: Job, loaded: LoadedRow) -> Measured | None:
    row = loaded.row
    # An audit is not stored with a dataset, so it names a file by the path that finds it.
    name = row.id if urls.is_address(row.id) else row.private_id or row.id
    seen = functools.partial(
        Seen, name, row.split, tuple(dict.fromkeys(map(loaded.name, row.labels))), row=row.index
    )
    try:
        found, hashed = with_enough_memory(lambda: looks.of(source_picture(job, loaded)), loaded)
    except Filtered:
        return None
    except Reject as reject:
        return seen(reject.detail), b""
    except BadRecord as error:
        return seen(str(error)), b""
    finally:
        loaded.forget_pixels()
    return seen(found), hashed


def source_picture(job: Job, loaded: LoadedRow) -> Picture:
    if loaded.problem:
        raise loaded.problem
    features = job.recipe.features
    key = features.in_role("picture")[0]
    if loaded.stored:
        return picture_of(features, loaded.stored)
    if isinstance(own := features[key], ImageFeature):
        return own.part(key, loaded)
    if image := features.having(Geometric).get(key):
        image.plan(key, loaded)
        return loaded.pictures[key]
    return picture_of(features, features[key].encode(key, loaded, None))

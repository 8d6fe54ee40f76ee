"""Decodes each image of a dataset or a source once, and small."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from shardwright import storage
from shardwright.auditing import image_metrics
from shardwright.auditing.by_model import views
from shardwright.auditing.by_model.views import LabelledBox, View
from shardwright.auditing.image_metrics import ImageMetrics
from shardwright.auditing.report import Member
from shardwright.checking.shards import Checker
from shardwright.containers.fields import Fields
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.encoding.rows import for_each_row
from shardwright.encoding.samples import with_enough_memory
from shardwright.errors import BadRecord, DataError, Filtered, Reject
from shardwright.features.base import LoadedRow
from shardwright.features.boxes import BoxesFeature
from shardwright.features.caption import CaptionFeature
from shardwright.features.collection import Features
from shardwright.features.image import ImageFeature
from shardwright.features.protocols import Drawn
from shardwright.features.splitter import Splitter
from shardwright.imaging.geometry import turned
from shardwright.imaging.picture import Picture
from shardwright.imaging.tile import Tile
from shardwright.job.model import Job
from shardwright.manifest.rows import RowIssue
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.planning.tasks import ShardTask
from shardwright.web import urls
from shardwright.workspace import finished
from shardwright.workspace.ledger import LedgerEntry


class Seen(NamedTuple):
    id: str
    split: str
    labels: tuple[str, ...]
    metrics: ImageMetrics | str
    """The image's metrics, or the reason why it cannot be decoded."""
    row: int | None = None
    place: tuple[int, int] | None = None
    captions: tuple[str, ...] | None = None
    """None where the recipe has no captions."""
    views: tuple[View, ...] = ()
    """The whole picture and then its boxes, if the audit has a model."""

    def as_member(self, *, keep: bool) -> Member:
        size = self.metrics.size if isinstance(self.metrics, ImageMetrics) else None
        return Member(self.id, self.split, self.labels, keep, size, self.row, self.place)


Measured = tuple[Seen, bytes]


def picture_of(features: Features, fields: Fields) -> Picture:
    """Returns the sample's first picture. For an array, that is what a preview draws of it."""
    key = features.in_role("picture")[0]
    if (image := features.having(ImageFeature).get(key)) and (
        found := image.stored_picture(key, fields)
    ):
        return found
    tile = Tile(Vocabulary())
    if drawn := features.having(Drawn).get(key):
        drawn.draw(key, features[key].decode(key, fields), tile)
    if tile.picture is None:
        raise BadRecord(f"{key} is no picture", "bad_image")
    return Picture.from_pixels(np.asarray(tile.picture))


def of_shard(checker: Checker, number: int, side: int) -> Iterator[Measured]:
    """`side` is that of the squares that the model is shown, or 0 if there is no model."""
    dataset, shard = checker.dataset, checker.dataset.shards[number]
    samples = finished.with_ids(dataset, shard, required=False, verify=True)
    items = zip(itertools.count(), samples, _entries(dataset, shard), strict=False)
    measure = functools.partial(_of_sample, checker, number, side)
    try:
        yield from checker.executor().map_items(measure, items, shard.sample_bytes)
    except (BadRecord, storage.Missing) as error:
        raise DataError(f"Only an intact dataset can be audited. {error}") from error


def _of_sample(
    checker: Checker,
    number: int,
    side: int,
    item: tuple[int, tuple[str, Fields], LedgerEntry | None],
) -> Measured:
    dataset, (at, (name, fields), entry) = checker.dataset, item
    shard, features = dataset.shards[number], dataset.features
    images = features.having(ImageFeature).values()
    name, labels, row = (
        name or f"{shard.name}:{at}",
        tuple[str, ...](),
        entry.row if entry else None,
    )
    try:
        features.check_schema(fields)
        name, labels = dataset.with_place(name, fields), tuple(dataset.label_names(fields))
        is_padded = any(image.is_padded for image in images)
        picture = picture_of(features, fields)
        found, hashed = image_metrics.of(picture, padded=is_padded)
        boxes = views.boxes_in(features, fields, dataset.vocabulary.name) if side else []
        shown = tuple(views.of(picture, boxes, side)) if side else ()
    except (BadRecord, Reject) as error:
        why = error.detail if isinstance(error, Reject) else str(error)
        return Seen(name, shard.split, labels, why, row, (number, at)), b""
    is_whole = not (features.having(Splitter) or any(image.crop for image in images))
    if entry and entry.shapes and entry.samples == 1 and is_whole:
        width, height, turn = entry.shapes[0]
        found = found._replace(size=turned((width, height), turn))
    captions = tuple(features.captions(fields)) if features.having(CaptionFeature) else None
    return Seen(name, shard.split, labels, found, row, (number, at), captions, shown), hashed


def _entries(dataset: StoredDataset, shard: StoredShard) -> Iterator[LedgerEntry | None]:
    """Yields, for each sample, what the ledger knows of its source."""
    for entry in filter(None, finished.ledger_of(dataset, shard)):
        yield from [entry] * entry.samples
    yield from itertools.repeat(None)


def of_rows(job: Job, task: ShardTask, side: int) -> Iterator[Measured]:
    measure = functools.partial(_of_row, side)
    return filter(None, for_each_row(job, task.rows(), measure, task.vocabulary))


def of_issue(issue: RowIssue) -> Measured:
    return Seen(issue.id or f"row {issue.row}", "", (), issue.detail, issue.index), b""


def _of_row(side: int, job: Job, loaded: LoadedRow) -> Measured | None:
    row = loaded.row
    # An audit is not stored with a dataset, so it names a file by the path that finds it.
    name = row.id if urls.is_address(row.id) else row.private_id or row.id
    seen = functools.partial(
        Seen, name, row.split, tuple(dict.fromkeys(map(loaded.name, row.labels))), row=row.index
    )
    try:
        captions = _captions_of(job.recipe.features, loaded)
        found, hashed = with_enough_memory(
            lambda: image_metrics.of(source_picture(job, loaded)), loaded
        )
        boxes = _boxes_of(job, loaded) if side else []
        shown = tuple(views.of(source_picture(job, loaded), boxes, side)) if side else ()
    except Filtered:
        return None
    except Reject as reject:
        return seen(reject.detail), b""
    except BadRecord as error:
        return seen(str(error)), b""
    finally:
        loaded.forget_pixels()
    return seen(found, captions=captions, views=shown), hashed


def _boxes_of(job: Job, loaded: LoadedRow) -> list[LabelledBox]:
    features, fields = job.recipe.features, dict(loaded.stored)
    if fields:  # A record has its own numbers, in the order of the row's labels.
        names = dict(
            zip(features.label_numbers(fields), dict.fromkeys(loaded.row.labels), strict=False)
        )
        return views.boxes_in(features, fields, lambda number: loaded.name(names[number]))
    for key, boxes in features.having(BoxesFeature).items():
        image_key, image = next(iter(features.having(ImageFeature).items()))
        unresized = image.replace(resize=None).plan(image_key, loaded)
        fields |= boxes.encode(key, loaded, unresized)
    names = {loaded.number(label): loaded.name(label) for label in loaded.row.labels}
    return views.boxes_in(features, fields, names.__getitem__)


def _captions_of(features: Features, loaded: LoadedRow) -> tuple[str, ...] | None:
    fields = dict(loaded.stored)
    for key, feature in () if fields else features.having(CaptionFeature).items():
        fields |= feature.encode(key, loaded, None)
    return tuple(features.captions(fields)) if features.having(CaptionFeature) else None


def source_picture(job: Job, loaded: LoadedRow) -> Picture:
    if loaded.problem:
        raise loaded.problem
    features = job.recipe.features
    key = features.in_role("picture")[0]
    if loaded.stored:
        return picture_of(features, loaded.stored)
    image = features.having(ImageFeature).get(key)
    if image and not image.is_deep:
        return image.part(key, loaded)
    geometry = image.plan(key, loaded) if image else None
    return picture_of(features, features[key].encode(key, loaded, geometry))

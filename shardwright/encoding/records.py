"""Encodes a row that is a stored record, which changes only where the recipe asks for it."""

from shardwright.containers.fields import Fields
from shardwright.errors import BadRecord, Reject
from shardwright.features.base import LoadedRow
from shardwright.features.category import CategoryFeature
from shardwright.features.image import ImageFeature
from shardwright.job.model import Job
from shardwright.manifest.rows import CARRIED, NEW_CLASSES
from shardwright.manifest.vocabulary import is_integer


def transcode(job: Job, loaded: LoadedRow) -> Fields:
    features, fields, key = job.recipe.features, dict(loaded.stored), ""
    try:
        plans = {}
        for key, image in features.having(ImageFeature).items():
            plans[key] = image.plan(key, loaded)
        first = next(filter(None, plans.values()), None)
        if features.bucketed and (bucket := plans[features.bucketed]):
            loaded.observed.cropped = (bucket.share_cropped,)
        for key, feature in features.pictures_first:
            if geometry := plans.get(key, first):
                fields |= feature.transcode(key, loaded, geometry)
            elif isinstance(feature, ImageFeature):
                fields |= feature.without_metadata(key, fields)
    except BadRecord as error:
        raise Reject(error.reason, f"{key}: {error}.") from error
    return fields


def renumber(job: Job, loaded: LoadedRow) -> None:
    """Gives a record's labels the numbers that their names have in this job."""
    features, stored, numbers = job.recipe.features, loaded.stored, loaded.vocabulary.numbers
    labels = dict(
        zip(
            dict.fromkeys(features.label_numbers(stored)),
            dict.fromkeys(loaded.row.labels),
            strict=False,
        )
    )
    renamed = any(not is_integer(name) for name in loaded.vocabulary.aliases)
    one_hot = job.vocabulary and any(
        spec.meaning == "one-hot label" for spec in features.schema.values()
    )
    is_shifted = any(numbers.get(name, n) != n for n, name in labels.items())
    is_reviewed = loaded.row.labels_in_source is not None
    if renamed or one_hot or is_shifted or is_reviewed or NEW_CLASSES in loaded.row.cells:
        for key, feature in features.items():
            stored |= feature.renumber(key, loaded, labels)
    for key in features.having(CategoryFeature):
        stored |= features[key].encode(key, loaded, None)
    if not stored.keys() >= features.schema.keys():
        _fill(job, stored)


def carry(job: Job, loaded: LoadedRow) -> list[Fields]:
    """Returns the samples of a row that the dataset keeps while another source is appended."""
    assert job.followed and loaded.cached
    before, samples = job.followed.metadata, loaded.cached.samples
    for fields in samples:
        numbers = before.features.label_numbers(fields)
        labels = {
            number: CARRIED + job.followed.open().vocabulary.name(number) for number in numbers
        }
        loaded.stored = fields
        for key, feature in job.recipe.features.items():
            fields |= feature.renumber(key, loaded, labels)
        _fill(job, fields)
    return samples


def _fill(job: Job, fields: Fields) -> None:
    for key, feature in job.recipe.features.items():
        fields |= feature.empty_values(key, fields)

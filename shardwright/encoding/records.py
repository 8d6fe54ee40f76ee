"""Encodes a row that is a stored record, which changes only where the recipe asks for it."""

from shardwright.containers.fields import Fields
from shardwright.errors import BadRecord, Reject
from shardwright.features.base import LoadedRow
from shardwright.features.category import CategoryFeature
from shardwright.features.image import ImageFeature
from shardwright.job.model import Job
from shardwright.manifest.vocabulary import is_integer


def transcode(job: Job, loaded: LoadedRow) -> Fields:
    features, fields, key = job.recipe.features, dict(loaded.stored), ""
    try:
        plans = {}
        for key, image in features.having(ImageFeature).items():
            plans[key] = image.plan(key, loaded)
        first = next(filter(None, plans.values()), None)
        for key, feature in features.pictures_first:
            if geometry := plans.get(key, first):
                fields |= feature.transcode(key, loaded, geometry)
            elif isinstance(feature, ImageFeature):
                fields |= feature.without_metadata(key, fields)
    except BadRecord as error:
        raise Reject(error.kind, f"{key}: {error}.") from error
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
    if renamed or one_hot or any(numbers.get(name, n) != n for n, name in labels.items()):
        for key, feature in features.items():
            stored |= feature.renumber(key, loaded, labels)
    for key in features.having(CategoryFeature):
        stored |= features[key].encode(key, loaded, None)

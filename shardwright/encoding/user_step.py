"""A user's function over samples. Its results are checked, since the dataset vouches for them."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from shardwright.containers import CONTAINERS
from shardwright.containers.fields import Field, Fields
from shardwright.encoding.samples import EncodedRow
from shardwright.errors import BadRecord, DataError
from shardwright.features.base import Observed
from shardwright.job.model import Job
from shardwright.manifest.rows import RowIssue
from shardwright.manifest.vocabulary import Vocabulary

SampleFunction = Callable[[Fields], Iterable[Mapping[str, tuple[Any, Iterable[Any]]]]]


def apply_step(
    job: Job, function: SampleFunction, vocabulary: Vocabulary, row: EncodedRow
) -> EncodedRow:
    features = job.recipe.features.with_classes(vocabulary.classes)
    samples = []
    for before in row.samples:
        for result in function(_copy(before)):
            try:
                after = _copy(result)
                CONTAINERS[job.recipe.shards.format].serialize(after.items())
                if job.recipe.shards.batch and (added := after.keys() - before.keys()):
                    raise BadRecord(f"the new key {min(added)!r} cannot go into a batch")
                if gone := before.keys() - after.keys():
                    raise BadRecord(f"the key {min(gone)!r} is missing")
                if any(after.get(key) != before.get(key) for key in features.schema):
                    features.check(after, vocabulary)
            except (BadRecord, TypeError, ValueError, AttributeError) as error:
                raise DataError(
                    f"Row {row.row.place}: your step's result does not fit the recipe: {error}. "
                    "It must give a list of dicts from keys to (kind, values)."
                ) from error
            samples.append(after)
    if row.samples and not samples:
        left_out = RowIssue.on(row.row, "filtered", "own_step", "Your step gave no sample.")
        return EncodedRow(row.row, [], [left_out], row.etags, Observed())
    return dataclasses.replace(row, samples=samples)


def _copy(sample: Mapping[str, tuple[Any, Iterable[Any]]]) -> Fields:
    return {key: Field(kind, list(values)) for key, (kind, values) in sample.items()}

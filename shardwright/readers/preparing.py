"""Holds a reader's options against the rows that it was given."""

from shardwright.dataset.selection import Stretch
from shardwright.dataset.stored import StoredDataset
from shardwright.errors import UsageError
from shardwright.features.collection import Features
from shardwright.readers.changes import Changes, Options


def changes_for(
    dataset: StoredDataset, chosen: list[Stretch], options: Options, *, one_form: bool
) -> Changes:
    """With `one_form`, the label is in for all of these rows or for none."""
    features = dataset.features
    if one_form and (keys := features.in_role("label")):
        shards = [stretch.shard for stretch in chosen]
        labelled = {shard.labelled for shard in shards if shard.entry}
        for shard in {shard.split: shard for shard in shards if not shard.entry}.values():
            if record := next(shard.first_records(), None):
                labelled.add(shard.container.parse(record.payload).keys() >= {*keys})
        if len(labelled) > 1:
            raise UsageError(
                f"Only some splits have labels. Name one of: {', '.join(dataset.splits)}."
            )
        features = Features({k: f for k, f in features.items() if k not in keys or any(labelled)})
    return Changes(options, features, dataset.name_key, dataset.vocabulary.classes)

"""Makes a table with a row for each sample, of all that the records hold but pixels."""

from collections.abc import Iterator
from typing import Any

from shardwright.containers.fields import as_text
from shardwright.dataset import selection
from shardwright.dataset.stored import StoredDataset
from shardwright.features.category import CategoryFeature
from shardwright.features.protocols import Labelled

_LONGEST_TEXT = 1 << 16


def rows(dataset: StoredDataset, split: selection.Choice) -> Iterator[dict[str, Any]]:
    features, name_key = dataset.features, dataset.name_key
    labelled = features.having(Labelled)
    several = (
        any(
            key in features.in_role("boxes") or getattr(features[key], "separator", None)
            for key in labelled
        )
        or len(labelled) > 1
    )
    plain = {
        key: spec
        for name, own in features.schemas.items()
        for key, spec in own.items()
        if name not in labelled and not spec.encoding and key != name_key
    }
    for shard, fields in selection.samples(dataset, split):
        features.check_schema(fields)
        held = fields.get(name_key or "")
        row: dict[str, Any] = {"id": as_text(held.values[0]) if held and held.values else None}
        row["split"] = shard.split
        if labelled:
            numbers = features.label_numbers(fields)
            for column, values in (
                ("label", numbers),
                ("label_name", [*map(dataset.vocabulary.name, numbers)]),
            ):
                row[column] = values if several else next(iter(values), None)
        for key in (key for key in plain if key in fields):
            values = [_cell(value) for value in fields[key].values]
            row.setdefault(key, values[0] if plain[key].count == 1 else values)
        for key, feature in features.having(CategoryFeature).items():
            row.setdefault(f"{key}_name", feature.vocabulary.names.get(row[key]))
        yield row


def _cell(value: Any) -> Any:
    """Other people's records may hold anything in a key of bytes."""
    if not isinstance(value, bytes):
        return value
    return as_text(value) if len(value) <= _LONGEST_TEXT else None

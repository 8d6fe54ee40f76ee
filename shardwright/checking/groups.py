"""Finds the group of each stored sample, so that a group in several splits can be reported."""

from collections.abc import Iterable

from shardwright.containers.fields import Fields, as_text, values_of
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import Reject
from shardwright.features.column import ColumnFeature
from shardwright.manifest.columns import ID, PATH, columns_in, fill
from shardwright.planning.history import group_key
from shardwright.workspace import finished


def template_of(dataset: StoredDataset) -> str | None:
    return dataset.metadata.recipe.splits.group if dataset.metadata else None


def keys_in(dataset: StoredDataset, shard: StoredShard) -> list[int]:
    """Returns the key of each sample's group, as far as the shard's ledger tells."""
    entries = filter(None, finished.ledger_of(dataset, shard)) if template_of(dataset) else ()
    return [entry.group_key for entry in entries for _ in range(entry.samples)]


def stored_columns(dataset: StoredDataset) -> dict[str, str]:
    """Returns the key that holds each column of the group, or nothing if the records lack one."""
    if not (dataset.metadata and (template := template_of(dataset))):
        return {}
    recipe = dataset.metadata.recipe
    columns = recipe.features.having(ColumnFeature).items()
    keys = {one.source: key for key, one in columns if one.source and one.dtype == "text"}
    if ID in keys:
        paths: Iterable[str] = (
            () if recipe.source.id else (PATH, *recipe.features.path_templates[:1])
        )
        keys |= dict.fromkeys([recipe.source.id or ID, *paths], keys[ID])
    wanted = columns_in(template)
    return {name: keys[name] for name in wanted} if keys.keys() >= {*wanted} else {}


def key_of(dataset: StoredDataset, columns: dict[str, str], fields: Fields) -> int:
    """Returns the key of a sample's group from its own record, or 0."""
    if not columns:
        return 0
    cells = {name: "".join(map(as_text, values_of(fields, key))) for name, key in columns.items()}
    try:
        return group_key(fill(template_of(dataset) or "", cells))
    except Reject:
        return 0

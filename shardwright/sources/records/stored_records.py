"""Stored records as a source. A row points at its record, so that no pixels enter a shuffle."""

import dataclasses
from collections.abc import Iterator

import google_crc32c
import msgspec

from shardwright import storage
from shardwright.containers import CONTAINERS, DEFAULT_FORMAT, format_by_name
from shardwright.containers.base import Pointer
from shardwright.containers.fields import Fields, as_text
from shardwright.dataset import metadata
from shardwright.dataset.merged_features import empty_value_warnings
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import BadRecord, Reject, UsageError
from shardwright.features.base import Feature
from shardwright.features.category import CategoryFeature
from shardwright.features.collection import Features
from shardwright.manifest.columns import column_name
from shardwright.manifest.rows import NEW_CLASSES, Row
from shardwright.manifest.split_names import UNNAMED
from shardwright.recipe import loading
from shardwright.recipe.model import Recipe
from shardwright.sources import objects
from shardwright.sources.files import folder_of, subfolders, suffix_of
from shardwright.sources.records import merging
from shardwright.sources.table import Layout, Source, Table
from shardwright.sources.tables import typed_tables
from shardwright.storage import archives

_MANIFESTS = (".csv", ".tsv", ".txt", ".json", ".jsonl", ".ndjson", ".parquet", ".pq", ".xlsx")
_LONGEST_CELL = 1024


def recognises(source: Source, recipe: Recipe) -> bool:
    if merging.dataset_folders(source):
        return True
    if source.is_folder:
        named = any(
            map(format_by_name, storage.at(source.location).first_children(source.location))
        )
        if (named and not subfolders(source.location)) or metadata.is_dataset(source.location):
            return True
        return recipe.source.layout == "auto" and source.seen.has_records and not source.seen.images
    path = source.files()[0]
    if archives.is_named_so(path) or suffix_of(path) in _MANIFESTS + typed_tables.PICKLE_SUFFIXES:
        return False
    return any(not one.has_columns and one.recognises(path) for one in CONTAINERS.values())


def _features(source: Source) -> Features:
    features = merging.features_of(merging.parts_of(source))
    return features.changed(Feature, lambda _, feature: feature.as_source())


def _read(source: Source, recipe: Recipe, scratch: str | None) -> Table:
    """Gives a row for each record.

    Only plain TFRecord files are read by offset, so such copies of others go into `scratch`.
    """
    parts = merging.parts_of(source)
    if not parts[0].metadata:
        parts[0].features = recipe.features  # Inferring them again would fetch files again.
    if batched := next((part for part in parts if part.batch), None):
        raise UsageError(f"{batched.target} holds batches. Convert its sources again instead.")
    plain = [key for key, spec in recipe.features.schema.items() if spec.count == 1]
    shards = [(part, shard) for part in parts for shard in part.shards]
    vocabulary = merging.vocabulary_of(parts, rename := recipe.labels.rename)
    new_classes = {p.target: merging.new_mask_classes(p, vocabulary, rename) for p in parts}

    def rows() -> Iterator[Row]:
        common = len(storage.common_folder([part.target for part in parts]))
        for number, (dataset, shard) in enumerate(shards):
            path, container = shard.path, shard.container
            compressed = container.compression(path) != "none"
            compressed |= not (container.has_offsets and storage.at(path).has_ranges(path))
            if compressed and scratch:
                path, compressed = _inflate(shard, f"{scratch}/{number}"), False
                shard = dataclasses.replace(shard, format=DEFAULT_FORMAT)
                container = shard.container
            split = "train" if shard.split == UNNAMED and not dataset.metadata else shard.split
            name = shard.path[common:] if len(parts) > 1 else shard.name
            are_objects = dataset.metadata and objects.are_wanted(dataset.metadata.recipe)
            categories = dataset.features.having(CategoryFeature)
            for at, offset, payload in shard.read(path):
                place, crc = f"{name}:{at}", google_crc32c.value(payload)
                try:
                    row = _row(dataset, plain, fields := container.parse_strictly(payload), place)
                except BadRecord as error:
                    problem = Reject(error.reason, f"The record is unsound: {error}.")
                    yield Row(place, {}, problem, id=place)
                    continue
                row.record = Pointer(shard.format, path, at, offset, len(payload), crc, compressed)
                row.cells["split"] = split
                if changed := new_classes[dataset.target]:
                    row.cells[NEW_CLASSES] = msgspec.json.encode(changed).decode()
                row.group = row.id.rpartition("#")[0] if are_objects else ""
                for key, category in categories.items():
                    row.cells[column_name(key)] = category.vocabulary.names.get(
                        fields[key].values[0], ""
                    )
                yield row

    columns = list(dict.fromkeys([*map(column_name, plain), "split"]))
    table = Table(columns, rows(), parts[0].target, splits_from="the records' files")
    table.vocabulary = vocabulary if vocabulary.numbers else None
    if len(parts) > 1:
        table.warnings += empty_value_warnings(
            recipe.features, {p.target: p.features for p in parts}
        )
    table.files = [shard.path for _, shard in shards]
    beside = storage.children(folder_of(table.files[0])) if source.is_folder else []
    if not table.vocabulary and (maps := [name for name in beside if name.endswith(".pbtxt")]):
        table.unused_names = f"{folder_of(table.files[0])}/{maps[0]}"
    return table


def _row(dataset: StoredDataset, plain: list[str], fields: Fields, place: str) -> Row:
    dataset.features.check_schema(fields)
    single = ((key, fields[key].values[0]) for key in plain if key in fields)
    cells = {
        column_name(key): as_text(value)
        for key, value in single
        if not isinstance(value, bytes) or len(value) <= _LONGEST_CELL
    }
    labels = tuple(dataset.label_names(fields))
    row = Row(place, cells, id=dataset.id_of(fields) or place, labels=labels)
    row.is_numbered = row.id == place
    required = dataset.features.in_role("label")
    row.lacks_label = not all(dataset.features.is_labelled(key, fields) for key in required)
    return row


def _inflate(shard: StoredShard, copy: str) -> str:
    with storage.writable(copy).draft(copy) as draft:
        container, plain = shard.container, CONTAINERS[DEFAULT_FORMAT]
        writer = plain.writer(draft.file.write, "none")
        for _, _, payload in shard.read():
            writer.add(
                payload
                if container.holds_examples
                else plain.serialize(container.parse(payload).items())
            )
        writer.close()
        draft.publish(copy, None)
    return copy


LAYOUT = Layout(recognises, _read, _features)


def is_one_dataset(source: Source) -> bool:
    """True for a dataset or anybody's records. Several datasets are read as a merge is."""
    folder, _, name = source.location.rpartition("/")
    if name == metadata.FILE_NAME and metadata.is_dataset(folder):
        return True
    return recognises(source, loading.load("default")[0]) and not merging.dataset_folders(source)

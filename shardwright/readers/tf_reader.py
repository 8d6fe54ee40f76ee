"""A dataset as `tf.data`, in graph ops alone."""

import collections
import dataclasses
import functools
import os
import shutil
import tempfile
from typing import Any

import tensorflow as tf

from shardwright import storage
from shardwright.containers import DEFAULT_FORMAT
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import UsageError
from shardwright.features.base import FieldSpec, Values
from shardwright.features.collection import Features
from shardwright.features.protocols import DecodedInGraph
from shardwright.readers.tf_images import Changes
from shardwright.runtime import parallel

_DTYPES = {"bytes": tf.string, "int64": tf.int64, "float": tf.float32}
_SHUFFLE_BUFFER = 2048
_SHUFFLE_BYTES = 1 << 30
_BYTES_VERIFIED = 2 << 30


@dataclasses.dataclass(frozen=True)
class Order:
    cache: bool
    shuffle: bool | int
    seed: int | None
    repeat: bool | int
    batch: int | None
    drop_remainder: bool


def read(dataset: StoredDataset, split: str | None, order: Order, changes: Changes) -> Any:
    shards = dataset.select(split)
    features = _features(dataset, shards)
    schema = features.schema
    change = changes.on(features)

    def decode(item: Any, chance: Any = None) -> Any:
        parsed = item if dataset.batch else _parse(item, schema)
        values = dict(parsed)
        for key, feature in features.having(DecodedInGraph).items():
            values |= feature.decode_tf(key, parsed, tf)
        return change(values, chance)

    # Everything up to the decoding handles stored bytes, which are small.
    data = _records(dataset, shards, order)
    if dataset.batch:
        data = data.map(functools.partial(_parse_batch, schema=schema)).unbatch()
    data = data.apply(tf.data.experimental.assert_cardinality(sum(dataset.count(shards))))
    if order.cache:
        data = data.cache()
    if order.shuffle:
        data = data.shuffle(_buffer(order, shards), order.seed)
    if order.repeat:
        data = data.repeat(None if order.repeat is True else order.repeat)
    if changes.random_crop:  # A random op inside the parallel map would not be repeatable.
        data = tf.data.Dataset.zip(
            data, tf.data.Dataset.random(order.seed, rerandomize_each_iteration=True)
        )
    data = data.map(decode, num_parallel_calls=tf.data.AUTOTUNE)
    if order.batch:
        drop = order.drop_remainder or order.repeat is True
        if any(spec.count is None for spec in schema.values()):
            fill = tf.nest.map_structure(_padding, data.element_spec)
            data = data.padded_batch(order.batch, padding_values=fill, drop_remainder=drop)
        else:
            data = data.batch(order.batch, drop_remainder=drop)
    return data.prefetch(tf.data.AUTOTUNE)


def _padding(spec: Any) -> Any:
    """Lists of numbers are padded with -1, since 0 is a label."""
    if spec.shape.rank is None or (spec.shape.rank > 2 and not spec.shape[1:].is_fully_defined()):
        raise UsageError("These images may differ in size, so a batch of them needs `resize`.")
    return tf.constant(-1, tf.int64) if spec.dtype == tf.int64 else tf.zeros([], spec.dtype)


def _features(dataset: StoredDataset, shards: list[StoredShard]) -> Features:
    """A graph has one set of keys, so the label is in for all of these shards or for none."""
    features = dataset.features
    if dataset.metadata:
        labelled = {dataset.metadata.splits[shard.split].labelled for shard in shards}
    else:
        keys = features.in_role("label")
        firsts = (next(dataset.samples(s), None) for s in {s.split: s for s in shards}.values())
        labelled = {all(key in fields for key in keys) for fields in firsts if fields}
    if len(labelled) > 1:
        raise UsageError(f"Only some splits have labels. Name one of: {', '.join(dataset.splits)}.")
    return Features({k: f for k, f in features.items() if f.role != "label" or any(labelled)})


def _records(dataset: StoredDataset, shards: list[StoredShard], order: Order) -> Any:
    if other := {shard.format for shard in shards} - {DEFAULT_FORMAT}:
        raise UsageError(f"tf.data cannot read {min(other)} files. Use .records() or .torch().")
    _verify(dataset, shards)
    paths = [_readable(shard.path) for shard in shards]
    if dataset.metadata:
        kinds = [dataset.metadata.recipe.shards.compression] * len(paths)
    else:
        kinds = [shards[0].container.compression(path) for path in paths]
    types = ["" if kind == "none" else kind.upper() for kind in kinds]
    files = tf.data.Dataset.from_tensor_slices((paths, types))
    if not order.shuffle:
        return files.flat_map(tf.data.TFRecordDataset)
    return files.shuffle(len(paths), order.seed).interleave(
        tf.data.TFRecordDataset, 1 if dataset.batch else 4, num_parallel_calls=tf.data.AUTOTUNE
    )


def _verify(dataset: StoredDataset, shards: list[StoredShard]) -> None:
    """TensorFlow checks each record, but not that a file is the one that `dataset.json` lists."""
    sizes = collections.Counter(shard.entry.size for shard in dataset.shards if shard.entry)
    is_large = sum(shard.entry.size for shard in shards if shard.entry) > _BYTES_VERIFIED

    def verify(shard: StoredShard) -> None:
        store, entry = storage.at(shard.path), shard.entry
        if not entry:
            return
        # On a disk a checksum means reading the file. A size that no other shard has is quicker.
        if is_large and not store.slow and sizes[entry.size] == 1:
            with store.open(shard.path) as file:
                if file.seek(0, os.SEEK_END) == entry.size:
                    return
        shard.require(store.checksum(shard.path))

    list(parallel.fetch(verify, shards))


def _buffer(order: Order, shards: list[StoredShard]) -> int:
    if order.shuffle is not True:
        return order.shuffle
    entry = shards[0].entry
    sample_bytes = entry.size // entry.samples if entry and entry.samples else 1
    return max(2, min(_SHUFFLE_BUFFER, _SHUFFLE_BYTES // max(1, sample_bytes)))


def _readable(path: str) -> str:
    """TensorFlow's Cloud Storage client knows no emulator, and some builds lack it: copy then."""
    native = path.partition("://")[0] in tf.io.gfile.get_registered_schemes()
    if "://" not in path or (native and not os.environ.get("STORAGE_EMULATOR_HOST")):
        return path
    with (
        storage.at(path).open(path) as remote,
        tempfile.NamedTemporaryFile(dir=_copies().name, delete=False) as copy,
    ):
        shutil.copyfileobj(remote, copy)
    return copy.name


@functools.cache
def _copies() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="shardwright-")


def _any_length(spec: FieldSpec) -> Any:
    return tf.io.FixedLenSequenceFeature([], _DTYPES[spec.kind], allow_missing=True)


def _parse(record: Any, schema: dict[str, FieldSpec]) -> Values:
    def feature(spec: FieldSpec) -> Any:
        if spec.count is None:
            return _any_length(spec)
        return tf.io.FixedLenFeature([] if spec.count == 1 else [spec.count], _DTYPES[spec.kind])

    return dict(tf.io.parse_single_example(record, {key: feature(s) for key, s in schema.items()}))


def _parse_batch(record: Any, schema: dict[str, FieldSpec]) -> Values:
    def by_sample(values: Any, spec: FieldSpec) -> Any:
        if spec.joined:
            starts = tf.range(0, tf.strings.length(values[0]), spec.joined)
            return tf.map_fn(
                lambda at: tf.strings.substr(values[0], at, spec.joined),
                starts,
                fn_output_signature=tf.string,
            )
        return values if spec.count == 1 else tf.reshape(values, [-1, spec.count])

    parsed = tf.io.parse_single_example(record, {key: _any_length(s) for key, s in schema.items()})
    return {key: by_sample(parsed[key], spec) for key, spec in schema.items()}

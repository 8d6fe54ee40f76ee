"""A dataset as `tf.data`, in graph ops alone where it is stored as TFRecords."""

import dataclasses
import functools
import json
import os
import random
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from shardwright import storage
from shardwright.containers import DEFAULT_FORMAT
from shardwright.containers.tfrecord import example
from shardwright.dataset import metadata, selection
from shardwright.dataset.selection import Choice, ShardSlice
from shardwright.dataset.stored import StoredDataset, StoredShard
from shardwright.errors import UsageError
from shardwright.features.base import FieldSpec, Values
from shardwright.features.image import ImageFeature
from shardwright.readers import batch_plan, tf_images, tf_plan
from shardwright.readers.augmentation import MIXED_SIZES, Augmentation, Options
from shardwright.readers.plan import Plan
from shardwright.readers.preparing import changes_for
from shardwright.runtime import parallel, temporary
from shardwright.storage.archives.store import ArchiveStore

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


def read(
    dataset: StoredDataset, split: Choice, order: Order, options: Options, plan: Plan | None
) -> Any:
    """With a `plan`, that decides the samples and their order, and Python reads them."""
    if plan is not None and plan.draws and order.cache:
        raise UsageError("cache=True would repeat one draw in every epoch. Leave it out.")
    chosen = selection.choose(dataset, split) if plan is None else plan.chosen.slices
    is_parsed = bool(dataset.batch) and plan is None
    shards = [piece.shard for piece in chosen]
    changes = changes_for(dataset, chosen, options, one_form=True)
    features, workers = changes.features, _workers()
    schema = features.schema
    by_files = workers and len(shards) >= workers and not changes.is_random and plan is None
    in_buckets = bool(order.batch) and batch_plan.has_several_shapes(changes)
    by_files = by_files and not in_buckets  # Workers would get unequal numbers of batches.
    by_files = by_files and all(piece.stop is None for piece in chosen)
    # TensorFlow shares out files only where it finds its own op for reading them.
    by_files = by_files and all(shard.format == DEFAULT_FORMAT for shard in shards)
    if not by_files and order.seed is None:  # The workers must agree on one order to share it.
        order = dataclasses.replace(order, seed=0) if workers != 1 else order

    def decode(item: Any, chance: Any = None) -> Any:
        parsed = item if is_parsed else _parse(item, schema)
        values = dict(parsed)
        for key, feature in features.items():
            values |= feature.decode_tf(key, parsed, tf)
        return tf_images.changed(changes, values, chance)

    # Everything up to the decoding handles stored bytes, which are small.
    data = _samples(dataset, chosen, order, schema) if plan is None else tf_plan.examples(plan)
    if plan is not None or _can_count(chosen):
        total = sum(selection.lengths(dataset, chosen))
        data = data.apply(tf.data.experimental.assert_cardinality(total))
    if order.cache:
        data = data.cache()
    if order.shuffle and (plan is None or order.cache):
        data = data.shuffle(_buffer(order, shards), order.seed)
    if order.repeat:
        data = data.repeat(None if order.repeat is True else order.repeat)
    if changes.is_random:  # A random op inside the parallel map would not be repeatable.
        data = tf.data.Dataset.zip(
            data, tf.data.Dataset.random(order.seed, rerandomize_each_iteration=True)
        )
    if in_buckets:
        data = _by_bucket(data, is_parsed, order, changes, decode)
        if not (order.repeat or (plan is not None and plan.draws)):
            counts = np.bincount(batch_plan.shapes_of(chosen))
            batches = batch_plan.count_batches(counts, order.batch or 1, order.drop_remainder)
            data = data.apply(tf.data.experimental.assert_cardinality(batches))
    else:
        data = data.map(decode, num_parallel_calls=tf.data.AUTOTUNE)
        data = _batched(data, order, changes) if order.batch else data
    # Sharing by files fails with too few of them, and would share the random numbers as well.
    sharing = tf.data.Options()
    if workers == 1 or not by_files:
        sharing.experimental_distribute.auto_shard_policy = (
            tf.data.experimental.AutoShardPolicy.DATA
        )
    return data.prefetch(tf.data.AUTOTUNE).with_options(sharing)


def any_seed() -> int:
    """Returns a new seed, unless several workers must agree on one."""
    return random.SystemRandom().getrandbits(32) if _workers() == 1 else 0


def _workers() -> int | None:
    """Returns how many workers `tf.distribute` has, or None if that is not known.

    Its cluster is set up before any op runs.
    """
    if "/job:localhost" in (tf.constant(0).device or "/job:localhost"):
        return 1
    cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
    return len([*cluster.get("chief", ()), *cluster.get("worker", ())]) or None


def _can_count(chosen: list[ShardSlice]) -> bool:
    """A cardinality is not worth a request for each record."""
    unknown = (
        s.shard for s in chosen if not (s.shard.entry or s.stop) and storage.at(s.shard.path).slow
    )
    return all(parallel.fetch(lambda shard: shard.container.stated_count(shard.path), unknown))


def _by_bucket(data: Any, is_parsed: bool, order: Order, changes: Augmentation, decode: Any) -> Any:
    """Gathers batches of one shape. Samples wait for their batch as they are stored."""
    key, schema = changes.features.bucketed, changes.features.schema

    def shape_of(item: Any, _chance: Any = None) -> Any:
        parsed = item if is_parsed else _parse(item, schema)
        width, height = changes.features.having(ImageFeature)[key].stored_size_tf(key, parsed, tf)
        return width * 2**32 + height

    def batch_of(_shape: Any, waiting: Any) -> Any:
        samples = waiting.map(decode, num_parallel_calls=tf.data.AUTOTUNE)
        fill = tf.nest.map_structure(_filler, samples.element_spec)
        drop = order.drop_remainder or order.repeat is True
        return samples.padded_batch(order.batch, padding_values=fill, drop_remainder=drop)

    return data.group_by_window(shape_of, batch_of, order.batch)


def _batched(data: Any, order: Order, changes: Augmentation) -> Any:
    drop = order.drop_remainder or order.repeat is True
    specs = tf.nest.flatten(data.element_spec)
    if all(spec.shape.is_fully_defined() for spec in specs):
        return data.batch(order.batch, drop_remainder=drop)
    if any(spec.count is None for spec in changes.features.schema.values()):
        fill = tf.nest.map_structure(_padding, data.element_spec)
        return data.padded_batch(order.batch, padding_values=fill, drop_remainder=drop)
    if any(spec.shape.rank is None for spec in specs):
        return data.batch(order.batch, drop_remainder=drop)

    def with_shapes(*sample: Any) -> Any:
        shapes = tf.concat([tf.shape(value) for value in tf.nest.flatten(sample)], 0)
        return sample if len(sample) > 1 else sample[0], shapes

    def of_one_size(batch: Any, shapes: Any) -> Any:
        with tf.control_dependencies([tf.debugging.assert_equal(shapes, shapes[:1], MIXED_SIZES)]):
            return tf.nest.map_structure(tf.identity, batch)

    return data.map(with_shapes).padded_batch(order.batch, drop_remainder=drop).map(of_one_size)


def _padding(spec: Any) -> Any:
    if spec.shape.rank is None or (spec.shape.rank > 2 and not spec.shape[1:].is_fully_defined()):
        raise UsageError(MIXED_SIZES)
    return _filler(spec)


def _filler(spec: Any) -> Any:
    """Lists of numbers are padded with -1, since 0 is a label."""
    return tf.constant(-1, tf.int64) if spec.dtype == tf.int64 else tf.zeros([], spec.dtype)


def _samples(
    dataset: StoredDataset, chosen: list[ShardSlice], order: Order, schema: dict[str, FieldSpec]
) -> Any:
    shards = [piece.shard for piece in chosen]
    is_native = all(shard.format == DEFAULT_FORMAT for shard in shards)
    paths = [_readable(shard) if is_native else shard.path for shard in shards]
    # Each `dataset.json` is read before the shards are verified, so it vouches for those.
    is_watched = is_native and all(
        s.entry and s.path == p for s, p in zip(shards, paths, strict=True)
    )
    markers = [shard.path.removesuffix(shard.name) + metadata.FILE_NAME for shard in shards]
    known = {path: _fingerprint(path) if is_watched else "" for path in set(markers)}
    versions = tf.stack([known[path] for path in markers])
    _verify(dataset, shards)
    by_path = {shard.path.encode(): shard for shard in shards}
    kinds = (
        s.compression or s.container.compression(p) for s, p in zip(shards, paths, strict=True)
    )
    types = ["" if kind == "none" else kind.upper() for kind in kinds]
    spans = tf.constant(
        [[s.start, -1 if s.stop is None else s.stop - s.start] for s in chosen], tf.int64
    )
    is_sliced = any(piece.stop is not None for piece in chosen)

    def examples(path: bytes) -> Iterator[bytes]:
        """TensorFlow has no op for the other formats, so Python reads them."""
        container = by_path[path].container
        for _, _, payload in by_path[path].read():
            yield (
                payload
                if container.holds_examples
                else example.serialize(container.parse(payload).items())
            )

    def read_file(path: Any, kind: Any, span: Any, marker: Any, version: Any) -> Any:
        if is_native:
            data = tf.data.TFRecordDataset(path, kind)
            data = _of_one_version(data, marker, version) if is_watched else data
        else:
            data = tf.data.Dataset.from_generator(
                examples, args=[path], output_signature=tf.TensorSpec([], tf.string)
            )
        if dataset.batch:
            data = data.map(functools.partial(_parse_batch, schema=schema)).unbatch()
        return data.skip(span[0]).take(span[1]) if is_sliced else data

    files = tf.data.Dataset.from_tensor_slices((paths, types, spans, markers, versions))
    if not order.shuffle:
        return files.flat_map(read_file)
    return files.shuffle(len(paths), order.seed).interleave(
        read_file, 1 if dataset.batch else 4, num_parallel_calls=tf.data.AUTOTUNE
    )


def _fingerprint(path: Any) -> Any:
    return tf.fingerprint(tf.io.read_file(path)[None])[0]


def _of_one_version(records: Any, marker: Any, version: Any) -> Any:
    """Fails unless `dataset.json` is unchanged once the shard is open.

    An update removes that file before it replaces any shard. The zip asks for the first record
    before it asks for the check, so the file that is being read is the one that was verified.
    """

    def checked(path: Any) -> Any:
        message = "The dataset was replaced while it was being read. Open it again."
        with tf.control_dependencies(
            [tf.debugging.assert_equal(_fingerprint(path), version, message)]
        ):
            return tf.data.Dataset.from_tensors(tf.identity(True)).repeat()

    check = tf.data.Dataset.from_tensors(marker).flat_map(checked)
    return tf.data.Dataset.zip(records, check).map(lambda record, _: record)


def _verify(dataset: StoredDataset, shards: list[StoredShard]) -> None:
    """TensorFlow checks each record, but not that a file is the one that `dataset.json` lists."""
    is_large = sum(shard.entry.size for shard in shards if shard.entry) > _BYTES_VERIFIED
    list(parallel.fetch(functools.partial(dataset.require, by_size=is_large), shards))


def _buffer(order: Order, shards: list[StoredShard]) -> int:
    if order.shuffle is not True:
        return order.shuffle
    entry = shards[0].entry
    sample_bytes = entry.size // entry.samples if entry and entry.samples else 1
    return max(2, min(_SHUFFLE_BUFFER, _SHUFFLE_BYTES // max(1, sample_bytes)))


def _readable(shard: StoredShard) -> str:
    """TensorFlow's Cloud Storage client knows no emulator, and some builds lack it: copy then."""
    path = shard.path
    native = path.partition("://")[0] in tf.io.gfile.get_registered_schemes()
    is_plain = "://" not in path or (native and not os.environ.get("STORAGE_EMULATOR_HOST"))
    if is_plain and not isinstance(storage.at(path), ArchiveStore):
        return path
    return _copy_of(shard, storage.at(path).etag(path))


@functools.cache
def _copy_of(shard: StoredShard, _etag: str | None) -> str:
    """Copies a shard once for all the readers of this process."""
    with (
        storage.at(shard.path).open(shard.path) as remote,
        tempfile.NamedTemporaryFile(dir=_copies().path, delete=False) as copy,
    ):
        shutil.copyfileobj(remote, copy)
    shard.require(storage.checksum(copy.name))
    return copy.name


@functools.cache
def _copies() -> temporary.Folder:
    return temporary.Folder()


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

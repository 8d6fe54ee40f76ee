"""The lines of Python by which a card shows how to load its dataset's first split."""

from collections.abc import Callable, Iterator

from shardwright.dataset.exports import hugging_face
from shardwright.dataset.metadata import Metadata

_TF_TYPES = {"bytes": "string", "int64": "int64", "float": "float32"}


def with_shardwright(dataset: Metadata) -> str:
    return (
        'import shardwright\n\ndataset = shardwright.open(".")\n'
        f"sample = next(iter(dataset.records({_split(dataset)!r})))  # Or use .torch() or .tf()."
    )


def without_shardwright(dataset: Metadata) -> str:
    lines = _BY_FORMAT.get(dataset.recipe.shards.format)
    return "\n".join(lines(dataset)) if lines else ""


def _split(dataset: Metadata) -> str:
    filled = (name for name, split in dataset.splits.items() if split.samples)
    return next(filled)


def _by_datasets(dataset: Metadata) -> Iterator[str]:
    split = hugging_face.split_name(_split(dataset))
    yield from ("import os", "", "from datasets import load_dataset", "")
    yield f"dataset = load_dataset(os.getcwd(), split={split!r})"
    yield "sample = dataset[0]"


def _by_tensorflow(dataset: Metadata) -> Iterator[str]:
    compression = dataset.recipe.shards.compression
    packed = "" if compression == "none" else f", compression_type={compression.upper()!r}"
    yield from ("import json", "", "import tensorflow as tf", "", *_files_and_features(dataset))
    yield f"records = tf.data.TFRecordDataset(files{packed})"
    yield "dataset = records.map(lambda record: tf.io.parse_single_example(record, features))"
    yield "sample = next(iter(dataset))"


def _by_array_record(dataset: Metadata) -> Iterator[str]:
    yield from ("import json", "", "import tensorflow as tf")
    yield "from array_record.python.array_record_data_source import ArrayRecordDataSource"
    yield from ("", *_files_and_features(dataset))
    yield "sample = tf.io.parse_single_example(ArrayRecordDataSource(files)[0], features)"


def _files_and_features(dataset: Metadata) -> Iterator[str]:
    split, features = _split(dataset), dataset.features
    yield 'with open("dataset.json", encoding="utf-8") as file:'
    yield f'    shards = json.load(file)["splits"][{split!r}]["shards"]'
    yield 'files = [shard["name"] for shard in shards]'
    yield "features = {"
    for key, feature in features.items():
        may_be_absent = feature.role == "label" and not dataset.splits[split].labelled
        for name, spec in features.schemas[key].items():
            varies = spec.count is None or may_be_absent or dataset.recipe.shards.batch
            shape = [] if spec.count == 1 else [spec.count]
            start = "VarLenFeature(" if varies else f"FixedLenFeature({shape}, "
            yield f"    {name!r}: tf.io.{start}tf.{_TF_TYPES[spec.kind]}),"
    yield "}"


_BY_FORMAT: dict[str, Callable[[Metadata], Iterator[str]]] = {
    "tfrecord": _by_tensorflow,
    "arrayrecord": _by_array_record,
    "webdataset": _by_datasets,
    "parquet": _by_datasets,
}

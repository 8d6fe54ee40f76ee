"""The files with which `tfds.builder_from_directory` opens a dataset."""

import re
from collections.abc import Sequence
from typing import Any

from shardwright.dataset import metadata
from shardwright.dataset.columns import class_names
from shardwright.errors import UsageError
from shardwright.features.base import FieldSpec
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.recipe.model import Recipe
from shardwright.runtime import limits

FILE_NAMES: tuple[str, ...] = ("dataset_info.json", "features.json")
_FORMATS = {"tfrecord": "tfrecord", "arrayrecord": "array_record"}
_IMAGES = ("jpeg", "png")
_MODULE = "tensorflow_datasets.core.features"
_DTYPES = {"bytes": "string", "int64": "int64", "float": "float32"}


def _refuse(what: str) -> UsageError:
    return UsageError(f"TensorFlow Datasets cannot read {what}. Change that, or drop --name tfds.")


def wanted(recipe: Recipe) -> bool:
    return recipe.shards.name == "tfds"


def check(recipe: Recipe, labelled: dict[str, bool], vocabulary: Vocabulary) -> None:
    shards = recipe.shards
    if shards.compression != "none" or shards.batch or shards.first:
        raise _refuse("compressed or batched shards, or shards that do not count from 0")
    if shards.format not in _FORMATS:
        raise _refuse(f"{shards.format} files")
    for key, spec in recipe.features.schema.items():
        if spec.meaning == "image" and spec.encoding not in _IMAGES:
            raise _refuse(f"images stored as {spec.encoding}")
        if spec.encoding == "tensor":
            raise _refuse(f"{key} as a serialized tensor")
    for name in labelled:
        if name == "all" or not re.fullmatch(r"[\w-]+", name, re.ASCII):
            raise _refuse(f"a split named {name!r}")
    if len(set(labelled.values())) > 1:
        raise _refuse("an unlabelled split beside a labelled one")
    if min(vocabulary.names, default=0) < 0 or vocabulary.classes > limits.ONE_HOT_CLASSES:
        raise _refuse("negative or very large label numbers")
    if any(len(name.splitlines()) != 1 for name in vocabulary.numbers):
        raise _refuse("a label with a line break")


def files(dataset: metadata.Metadata) -> dict[str, bytes]:
    splits = [
        {
            "name": name,
            "shardLengths": [str(shard.records) for shard in split.shards],
            "numBytes": str(sum(shard.size for shard in split.shards)),
            "filepathTemplate": "{SPLIT}-{SHARD_X_OF_Y}.{FILEFORMAT}",
        }
        for name, split in dataset.splits.items()
    ]
    info = {
        "name": "dataset",
        "version": "1.0.0",
        "fileFormat": _FORMATS[dataset.recipe.shards.format],
        "splits": splits,
    }
    labels = dataset.labels
    labelled = any(split.labelled for split in dataset.splits.values())
    specs: dict[str, Any] = {}
    written = {"dataset_info.json": metadata.to_json(info)}
    for key, feature in dataset.features.items():
        if feature.role == "label" and not labelled:
            continue
        specs |= {k: _describe(spec, labels.classes) for k, spec in feature.schema(key).items()}
        if "classLabel" in specs.get(key, ()):
            names = (f"{name}\n" for name in class_names(labels))
            written[f"{key.replace('/', '.')}.labels.txt"] = "".join(names).encode()
    features = _spec("features_dict.FeaturesDict", featuresDict={"features": specs})
    return written | {"features.json": metadata.to_json(features)}


def _spec(name: str, **content: Any) -> dict[str, Any]:
    return {"pythonClassName": f"{_MODULE}.{name}", **content}


def _shaped(dtype: str | None, shape: Sequence[int]) -> dict[str, Any]:
    return {"shape": {"dimensions": [str(side) for side in shape]}, "dtype": dtype}


def _describe(spec: FieldSpec, classes: int) -> dict[str, Any]:
    if spec.encoding in _IMAGES:
        return _spec("image_feature.Image", image=_shaped(spec.dtype, spec.shape))
    if (spec.meaning, spec.kind, spec.count) == ("label", "int64", 1):
        return _spec("class_label_feature.ClassLabel", classLabel={"numClasses": str(classes)})
    if spec.encoding == "raw":
        tensor = _shaped(spec.dtype, spec.shape) | {"encoding": "bytes"}
    else:
        shape = [] if spec.count == 1 else [spec.count or -1]
        tensor = _shaped(_DTYPES[spec.kind], shape) | {"encoding": "none"}
    return _spec("tensor_feature.Tensor", tensor=tensor)

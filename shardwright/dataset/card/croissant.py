"""Describes a dataset in Croissant 1.0. Of our formats, its readers load only Parquet."""

import glob
import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

from shardwright.containers.base import Column
from shardwright.containers.parquet import dtype_of
from shardwright.dataset.columns import columns_of
from shardwright.dataset.metadata import Metadata

FILE_NAME = "croissant.json"
_TERMS = (
    "citeAs", "column", "equivalentProperty", "extract", "field", "fileObject", "fileProperty",
    "fileSet", "format", "includes", "isLiveDataset", "jsonPath", "key", "md5", "parentField",
    "path", "recordSet", "references", "regex", "repeated", "replace", "samplingRate", "separator",
    "source", "subField", "transform",
)  # fmt: skip
_CONTEXT = {
    "@language": "en",
    "@vocab": "https://schema.org/",
    "sc": "https://schema.org/",
    "cr": "http://mlcommons.org/croissant/",
    "rai": "http://mlcommons.org/croissant/RAI/",
    "dct": "http://purl.org/dc/terms/",
    "conformsTo": "dct:conformsTo",
    "data": {"@id": "cr:data", "@type": "@json"},
    "examples": {"@id": "cr:examples", "@type": "@json"},
    "dataType": {"@id": "cr:dataType", "@type": "@vocab"},
    **{term: f"cr:{term}" for term in _TERMS},
}
_MEDIA_TYPES = {"parquet": "application/x-parquet", "webdataset": "application/x-tar"}
_TYPES = {"int64": "sc:Integer", "float32": "sc:Float", "image": "sc:ImageObject"}
_LABELS = "label_names"


def new(name: str) -> bytes:
    start = {
        "@context": _CONTEXT,
        "@type": "sc:Dataset",
        "conformsTo": "http://mlcommons.org/croissant/1.0",
        "name": name,
        "description": "A dataset of images.",
    }
    return json.dumps(start).encode()


def updated(data: bytes, dataset: Metadata, about: Mapping[str, Any]) -> bytes:
    """Describes the files and records anew, sets the keys in `about`, and keeps all others."""
    found = json.loads(data)
    if not isinstance(found, dict):
        raise ValueError("it is not a JSON object")
    kind, ids = dataset.recipe.shards.format, _identifiers(dataset.splits, _LABELS)
    found = {key: value for key, value in (found | dict(about)).items() if value is not None}
    found["distribution"] = [
        {
            "@type": "cr:FileSet",
            "@id": f"{ids[name]}-files",
            "name": f"{ids[name]}-files",
            "description": f"The {split.samples:,} samples of the split {name}, as {kind} files.",
            "encodingFormat": _MEDIA_TYPES.get(kind, "application/octet-stream"),
            "includes": [glob.escape(shard.name) for shard in split.shards],
        }
        for name, split in dataset.splits.items()
    ]
    found["recordSet"] = _record_sets(dataset, ids) if kind == "parquet" else []
    return json.dumps(found, indent=1, ensure_ascii=False, default=str).encode() + b"\n"


def _record_sets(dataset: Metadata, ids: dict[str, str]) -> list[dict[str, Any]]:
    columns = columns_of(dataset.features, dataset.labels)
    keys = _identifiers(column.key for column in columns)
    sets = [
        {
            "@type": "cr:RecordSet",
            "@id": own,
            "name": own,
            "field": [_field(column, f"{own}/{keys[column.key]}", own) for column in columns],
        }
        for own in ids.values()
    ]
    return [*sets, _label_names(dataset)] if dataset.vocabulary else sets


def _field(column: Column, identifier: str, split: str) -> dict[str, Any]:
    source = {"fileSet": {"@id": f"{split}-files"}, "extract": {"column": column.key}}
    if (dtype := dtype_of(column)) == "image":
        source["transform"] = {"jsonPath": "bytes"}
    # mlcroissant can decode a single image, and gives each of a list as the bytes of its file.
    is_image_list = dtype == "image" and not column.is_single
    field = {
        "@type": "cr:Field",
        "@id": identifier,
        "name": identifier,
        "dataType": "sc:Text" if is_image_list else _TYPES.get(dtype, "sc:Text"),
        "source": source,
    }
    if column.holds == "label":
        field["description"] = f"The number of a label in {_LABELS}, or -1 for none."
    return field if column.is_single else {**field, "repeated": True}


def _label_names(dataset: Metadata) -> dict[str, Any]:
    number, name = f"{_LABELS}/number", f"{_LABELS}/name"
    return {
        "@type": "cr:RecordSet",
        "@id": _LABELS,
        "name": _LABELS,
        "key": {"@id": number},
        "field": [
            {"@type": "cr:Field", "@id": own, "name": own, "dataType": kind}
            for own, kind in ((number, "sc:Integer"), (name, "sc:Text"))
        ],
        "data": [{number: key, name: label} for key, label in dataset.labels.names.items()],
    }


def _identifiers(names: Iterable[str], *taken: str) -> dict[str, str]:
    """Gives each name an identifier of its own, of letters, digits and underscores."""
    found: dict[str, str] = {}
    for name in names:
        own = re.sub(r"\W", "_", name, flags=re.ASCII)[:100]
        while own in (*taken, *found.values()):
            own += "_"
        found[name] = own
    return found

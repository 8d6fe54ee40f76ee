"""Beside WebDataset shards: an index of each split for `wids`, and a card for Hugging Face."""

from typing import Any

from shardwright.containers.base import Column
from shardwright.containers.parquet import dtype_of
from shardwright.containers.webdataset import CAPTION, CHECK, KEYS, list_of_captions, members_of
from shardwright.dataset import metadata
from shardwright.dataset.columns import columns_of
from shardwright.dataset.exports import hugging_face
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.recipe import naming
from shardwright.recipe.model import Recipe

FILE_NAMES: tuple[str, ...] = (hugging_face.CARD,)


def wanted(recipe: Recipe) -> bool:
    return recipe.shards.format == "webdataset"


def check(recipe: Recipe, labelled: dict[str, bool], vocabulary: Vocabulary) -> None:
    hugging_face.check(labelled)


def files(dataset: metadata.Metadata) -> dict[str, bytes]:
    written = {hugging_face.CARD: _card(dataset)}
    for name, split in dataset.splits.items():
        shards = [{"url": s.name, "nsamples": s.records, "filesize": s.size} for s in split.shards]
        index = {
            "__kind__": "wids-shard-index-v1",
            "wids_version": 1,
            "name": name,
            "shardlist": shards,
        }
        written[f"{naming.safe(name)}.wids.json"] = metadata.to_json(index)
    return written


def _card(dataset: metadata.Metadata) -> bytes:
    """Returns the card, which declares the features.

    Without them, an unlabelled last split would cost every split its labels.
    """
    columns = columns_of(dataset.features, dataset.labels)
    members = members_of(columns)
    others = [
        _feature(column.key, column, "string") for column in columns if column.key not in members
    ]
    others += [
        {"name": KEYS, "struct": [{"name": c.key, "dtype": "string"} for c in columns]},
        {"name": CHECK, "dtype": "int64"},
    ]
    features = [_feature(members[c.key], c, dtype_of(c)) for c in columns if c.key in members]
    features += [{"name": CAPTION, "dtype": "string"}] if list_of_captions(columns) else []
    features += [
        {"name": "json", "struct": others},
        *({"name": n, "dtype": "string"} for n in ("__key__", "__url__")),
    ]
    # An array whose number of axes is not known cannot be declared. The last split then decides.
    is_declared = all(
        column.dtype for column in columns if members.get(column.key, "").endswith("npy")
    )
    ordered = sorted(dataset.splits.items(), key=lambda item: not is_declared and item[1].labelled)
    if not is_declared:
        return hugging_face.card(hugging_face.shards_of(ordered))
    return hugging_face.card(hugging_face.shards_of(ordered), dataset_info={"features": features})


def _feature(name: str, column: Column, of_bytes: str) -> dict[str, Any]:
    """`datasets` 3 can fail on an array that is declared as a `list`, so it is a `sequence`."""
    dtype: Any = of_bytes if column.kind == "bytes" else dtype_of(column)
    if column.encoding in ("raw", "tensor"):
        nested: Any = {"dtype": column.dtype}
        for _ in column.shape:
            nested = {"sequence": nested.get("dtype", nested)}
        return {"name": name, **nested}
    if column.names:
        dtype = {
            "class_label": {
                "names": dict(zip(map(str, range(len(column.names))), column.names, strict=True))
            }
        }
    return {"name": name, "dtype" if column.is_single else "sequence": dtype}

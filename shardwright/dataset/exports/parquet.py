"""Beside Parquet shards: a card for Hugging Face, where their names alone would mislead it."""

import re

from shardwright.dataset.exports import hugging_face
from shardwright.dataset.metadata import Metadata
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.recipe.model import Recipe

# Most datasets need no card, and their folder may hold a README of the user's own.
FILE_NAMES: tuple[str, ...] = ()


def wanted(recipe: Recipe) -> bool:
    return recipe.shards.format == "parquet"


def check(recipe: Recipe, labelled: dict[str, bool], vocabulary: Vocabulary) -> None:
    hugging_face.check(labelled)


def files(dataset: Metadata) -> dict[str, bytes]:
    names = ((name, shard.name) for name, split in dataset.splits.items() for shard in split.shards)
    if all(_tells_its_split(file, split) for split, file in names):
        return {}
    return {hugging_face.CARD: hugging_face.card(hugging_face.shards_of(dataset.splits.items()))}


def _tells_its_split(file: str, split: str) -> bool:
    pattern = rf"data/{re.escape(split)}-\d{{5}}-of-\d{{5}}\.parquet"
    return hugging_face.split_name(split) == split and bool(re.fullmatch(pattern, file))

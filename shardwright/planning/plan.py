"""What planning gives: shards with their rows, and a plan of the whole dataset."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

import msgspec

from shardwright.containers import CONTAINERS, DEFAULT_FORMAT
from shardwright.features.protocols import Geometric
from shardwright.manifest.rows import ListedRow, Row
from shardwright.manifest.vocabulary import Vocabulary
from shardwright.recipe import naming
from shardwright.recipe.model import Recipe


class ShardId(msgspec.Struct, frozen=True):
    """A shard's place in the dataset."""

    split: str
    index: int
    total: int

    @property
    def key(self) -> str:
        return f"{naming.safe(self.split)}-{self.index}-of-{self.total}"

    def file_name(self, recipe: Recipe, count: int) -> str:
        shards, images = recipe.shards, recipe.features.having(Geometric).values()
        size = next((image.size_name() for image in images), "full")
        name, container = shards.name, CONTAINERS[shards.format]
        if shards.format != DEFAULT_FORMAT:
            name = container.folder * (name == naming.DEFAULT) + naming.STYLES.get(name, name)
            name = (
                re.sub(r"\.tfrec\w*$", "", name).removesuffix(container.suffix) + container.suffix
            )
        return naming.shard_name(
            name, self.split, self.index + shards.first, self.total, count, size
        )


@dataclass
class Shard:
    """Rows by their position, with just the part of the vocabulary that they need."""

    id: ShardId
    rows: dict[int, Row]
    vocabulary: Vocabulary

    @classmethod
    def join(cls, pieces: Iterable["Shard"]) -> "Shard":
        parts = list(pieces)
        rows = sorted((item for part in parts for item in part.rows.items()), key=lambda i: i[0])
        numbers = sorted(item for part in parts for item in part.vocabulary.numbers.items())
        aliases = sorted(item for part in parts for item in part.vocabulary.aliases.items())
        classes = parts[0].vocabulary.classes
        return cls(parts[0].id, dict(rows), Vocabulary(dict(numbers), classes, dict(aliases)))


class Plan(msgspec.Struct):
    rows: int
    vocabulary: dict[str, int]
    shards: list[ShardId] = []
    sizes: list[int] = []
    labelled: dict[str, bool] = {}
    listed: list[ListedRow] = []
    warnings: list[str] = []
    splits_from: str = ""
    earlier_vocabulary: dict[str, int] = {}
    renamed: dict[str, str] = {}
    """The classes of the earlier version that have new names."""
    kept_splits: bool = False

    @property
    def kept(self) -> int:
        """Rows. `sizes` count the samples, of which a row may give several."""
        return self.rows - len(self.listed)

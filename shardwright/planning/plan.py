"""What planning gives: shards with their rows, and a plan of the whole dataset."""

import bisect
import collections
import itertools
import operator
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import msgspec

from shardwright.containers import CONTAINERS, DEFAULT_FORMAT
from shardwright.features.protocols import Geometric
from shardwright.manifest.rows import ListedRow, Row, Rows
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
            folder = container.folder if name == naming.DEFAULT else ""
            name = folder + naming.STYLES.get(name, name)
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
    later: tuple[int, ...] = ()
    """Where it also carries the shards that follow, the position at which each of those starts."""

    def __getstate__(self) -> tuple[Any, ...]:
        return self.id, list(self.rows), Rows(self.rows.values()), self.vocabulary, self.later

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        self.id, positions, rows, self.vocabulary, self.later = state
        self.rows = dict(zip(positions, rows, strict=True))

    @classmethod
    def join(cls, pieces: Iterable["Shard"]) -> "Shard":
        parts = list(pieces)
        rows = sorted(
            (item for part in parts for item in part.rows.items()), key=operator.itemgetter(0)
        )
        numbers = sorted({item for part in parts for item in part.vocabulary.numbers.items()})
        aliases = sorted(item for part in parts for item in part.vocabulary.aliases.items())
        classes = parts[0].vocabulary.classes
        vocabulary = Vocabulary(dict(numbers), classes, dict(aliases))
        return cls(parts[0].id, dict(rows), vocabulary, parts[0].later)

    def apart(self) -> Iterator["Shard"]:
        """The shards that a joined one carries."""
        if not self.later:
            yield self
            return
        by_shard = itertools.groupby(
            self.rows.items(), lambda item: bisect.bisect(self.later, item[0])
        )
        for step, items in by_shard:
            own, rows = ShardId(self.id.split, self.id.index + step, self.id.total), dict(items)
            labels = sorted({label for row in rows.values() for label in row.labels})
            yield Shard(own, rows, self.vocabulary.part(labels))


class LeftOut(msgspec.Struct):
    """A count of the rows that were left out or adjusted. Any two merge, in any order."""

    reasons: dict[str, dict[str, int]] = {}
    """By kind and reason."""
    first_rejected: ListedRow | None = None

    @classmethod
    def of(cls, lines: Sequence[ListedRow]) -> "LeftOut":
        rejected = (line for line in lines if line.kind == "rejected")
        counted = cls({}, min(rejected, key=lambda line: line.index, default=None))
        for (kind, reason), count in collections.Counter((n.kind, n.reason) for n in lines).items():
            counted.merge(cls({kind: {reason: count}}))
        return counted

    def merge(self, other: "LeftOut") -> None:
        for kind, counts in other.reasons.items():
            both = collections.Counter(self.reasons.get(kind)) + collections.Counter(counts)
            self.reasons = dict(sorted((self.reasons | {kind: dict(sorted(both.items()))}).items()))
        firsts = filter(None, (self.first_rejected, other.first_rejected))
        self.first_rejected = min(firsts, key=lambda line: line.index, default=None)

    def count(self, kind: str) -> int:
        return sum(self.reasons.get(kind, {}).values())


class Plan(msgspec.Struct):
    rows: int
    vocabulary: dict[str, int]
    shards: list[ShardId] = []
    sizes: list[int] = []
    labelled: dict[str, bool] = {}
    left_out: LeftOut = msgspec.field(default_factory=LeftOut)
    listed: list[ListedRow] = []
    """Those of them that are listed, unless they travel apart from the plan."""
    warnings: list[str] = []
    splits_from: str = ""
    earlier_vocabulary: dict[str, int] = {}
    renamed: dict[str, str] = {}
    """The classes of the earlier version that have new names."""
    kept_splits: bool = False

    @property
    def kept(self) -> int:
        """Rows. `sizes` count the samples, of which a row may give several."""
        return self.rows - self.left_out.count("rejected") - self.left_out.count("filtered")
